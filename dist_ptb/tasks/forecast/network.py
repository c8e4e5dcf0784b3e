"""The forecaster's network: at each time, the 10%, 50% and 90% points of each value up to the horizon."""

import numpy as np
import tensorflow as tf

from dist_ptb.nn.compiled import Weights, dense, fused, graph, wide
from dist_ptb.nn.dropout import Noise
from dist_ptb.nn.layers import Arrays, Shapes, Stack, drawn
from dist_ptb.tasks.forecast.series.windows import SeriesWindows
from dist_ptb.tasks.forecast.settings import ForecastSettings

QUANTILES = (0.1, 0.5, 0.9)
_FIRST_TRUST = (0.8, 0.5, 0.7)  # In the seasonal pattern, the trend and the last values
_ROWS = 256


class Network:
    """For each step ahead it says how far to trust three simple guides, what to add, and how wide to be.

    Its output starts at zero, so a short series that teaches it little still gets a sound forecast.
    """

    def __init__(self, name: str, settings: ForecastSettings) -> None:
        self.name, self.settings = name, settings
        self.stack = Stack(f"{name}/layer", settings)
        self._last = graph(lambda *arguments: self(*arguments)[-1])

    def shapes(self, features: int) -> Shapes:
        settings, outputs = self.settings, 6 * self.settings.horizon
        return {
            f"{self.name}/reader": (features, settings.width),
            **self.stack.shapes(settings.width),
            f"{self.name}/output": (settings.hidden_size, outputs),
            f"{self.name}/output_bias": (outputs,),
        }

    def initial_weights(self, random: np.random.Generator, features: int) -> Arrays:
        return drawn(random, self.shapes(features), zeros=[f"{self.name}/output"])

    def __call__(self, weights: Weights, inputs: tf.Tensor, guides: tf.Tensor, noise: Noise | None = None) -> tf.Tensor:
        """From a `View`'s inputs and guides to quantiles [time, rows, horizon, 3]."""
        reader = weights[f"{self.name}/reader"]
        read = tf.nn.relu(dense(tf.cast(tf.transpose(inputs, [1, 0, 2]), reader.dtype), reader))
        outputs, _ = self.stack(weights, read, self.stack.zero_state(inputs.shape[0]), noise)
        return _quantiles(dense(outputs, weights[f"{self.name}/output"]), weights[f"{self.name}/output_bias"], guides)

    def predict(self, weights: Weights, windows: SeriesWindows, seen: np.ndarray) -> np.ndarray:
        """[series, horizon, 3] in the series' own units, after `seen` values of each."""
        found = []
        rows = _ROWS if len(seen) > 8 else 8
        for start in range(0, len(seen), rows):
            series = np.arange(start, start + rows).clip(max=len(seen) - 1)
            view = windows.view(series, seen[series], seen[series])
            scaled = self._last(weights, view.inputs, view.guides).numpy()
            found.append(view.level[:, -1, None, None] + view.scale[:, -1, None, None] * scaled)
        histories = [windows.history(series, count) for series, count in enumerate(seen)]
        return floored(np.concatenate(found)[: len(seen)], histories)


def floored(quantiles: np.ndarray, histories: list[np.ndarray]) -> np.ndarray:
    """A series that has never been negative is not forecast to be."""
    floors = np.array([0 if np.nanmin(history) >= 0 else -np.inf for history in histories])
    return np.maximum(quantiles, floors[:, None, None])


@fused
def _quantiles(outputs: tf.Tensor, bias: tf.Tensor, guides: tf.Tensor) -> tf.Tensor:
    *trusts, extra, below, above = tf.split(wide(outputs) + bias, 6, axis=2)
    guides = tf.unstack(tf.transpose(guides, [1, 0, 2, 3]), axis=3)
    median = extra + sum(
        (first + trust) * guide for first, trust, guide in zip(_FIRST_TRUST, trusts, guides, strict=True)
    )
    return tf.stack([median - tf.nn.softplus(below), median, median + tf.nn.softplus(above)], 3)


@fused
def pinball_loss(quantiles: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Summed over the known targets [rows, time, horizon], and averaged over the quantiles."""
    targets = tf.transpose(targets, [1, 0, 2])[..., None]
    unknown = tf.math.is_nan(targets)
    errors = (tf.where(unknown, 0.0, targets) - quantiles) * wide(~unknown)
    return tf.reduce_sum(errors * (tf.constant(QUANTILES) - wide(errors < 0))) / len(QUANTILES)
