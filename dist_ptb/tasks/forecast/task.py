"""Training a forecaster across all the series of a file.

Two networks train side by side and share nothing. `backtest` never sees each series' last values, and
is measured on them. `final` sees all the data, and makes the forecast.
"""

import hashlib
from dataclasses import replace

import numpy as np
import tensorflow as tf

from dist_ptb.config import Config
from dist_ptb.data.series.reading import Collection, read_series
from dist_ptb.data.series.windows import SeriesWindows, likely_season
from dist_ptb.errors import UserError
from dist_ptb.nn.cells import State
from dist_ptb.nn.compiled import Weights
from dist_ptb.nn.layers import Arrays
from dist_ptb.presets import Settings
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.tasks.base import Batch, Lane, Outcome, Task
from dist_ptb.tasks.forecast import backtest
from dist_ptb.tasks.forecast.model import Forecaster, as_csv, picture, table
from dist_ptb.tasks.forecast.network import Network, pinball_loss

MIN_VALUES = 8
_STEPS = 60, 1500  # The fewest and the most in an epoch
_VALUES_A_STEP = 100
_FULL_RATE_VALUES = 20_000


def create(config: Config, given: Settings) -> "ForecastTask":
    if not config.data_path:
        raise UserError("--task=forecast needs --data_path: a CSV or TSV file.")
    collection = read_series(config.data_path, config)
    counts = [int(np.isfinite(series.values).sum()) for series in collection.series]
    if max(counts) < MIN_VALUES:
        raise UserError(f"The longest series in {config.data_path} has {max(counts)} values; it needs {MIN_VALUES}.")
    earlier = [series.values[: backtest.seen(len(series.values), config.horizon)] for series in collection.series]
    fitted = {
        "season": config.season or collection.calendar.season or likely_season(earlier),
        # With little data, the network should stay near the sound forecast that it starts from.
        "learning_rate": config.learning_rate * min(1, sum(map(len, earlier)) / _FULL_RATE_VALUES) ** 0.4,
    }
    return ForecastTask(replace(config, **fitted | {k: v for k, v in given.items() if k != "season"}), collection)


class ForecastTask(Task):
    unit = "values"
    measure = training_measure = "loss"

    def __init__(self, config: Config, collection: Collection) -> None:
        self.config, self.collection, self.facts = config, collection, {}
        values = [series.values for series in collection.series]
        self.windows = SeriesWindows(values, config.season, config.horizon, config.num_steps)
        lengths = self.windows.lengths
        self.limits = {"backtest": backtest.seen(lengths, config.horizon), "final": lengths}
        self.networks = {name: Network(name, config) for name in self.limits}
        self._ends = {name: np.cumsum(limits) for name, limits in self.limits.items()}
        self.steps_per_epoch = int(np.clip(lengths.sum() // _VALUES_A_STEP, *_STEPS))
        self.fingerprint = hashlib.sha256(collection.to_bytes()).hexdigest()
        gaps = sum(int(np.isnan(own).sum()) for own in values)
        self.description = (
            f"{config.data_path}: {len(values):,} series, {lengths.sum():,} values "
            f"({gaps:,} missing, filled with the one before), season {config.season}"
        )

    def measured(self, loss: float) -> float:
        return loss

    def files(self) -> dict[str, bytes]:
        return {"series.json": self.collection.to_bytes()}

    def initial_weights(self) -> Arrays:
        features = self.batch(1).rows["final/inputs"].shape[-1]
        return {k: v for net in self.networks.values() for k, v in net.initial_weights(self.random(), features).items()}

    def batch(self, step: int) -> Batch:
        rows: Arrays = {}
        draws = self.random(step).random(self.config.batch_size)
        for name, limits in self.limits.items():
            places = (draws * self._ends[name][-1]).astype(int)
            series = np.searchsorted(self._ends[name], places, side="right")
            # Windows may run past the end, so that the latest values are drawn as often as the rest.
            seen = places - self._ends[name][series] + limits[series] + self.config.num_steps // 2
            view = self.windows.view(series, seen.clip(1, limits[series]), limits[series])
            rows |= {f"{name}/{part}": getattr(view, part) for part in ("inputs", "guides", "targets")}
        # A fixed count, so that neither network's steps depend on what the other sees.
        return Batch(rows, len(self.limits) * view.targets.size, {})

    def loss(self, weights: Weights, lane: Lane) -> tuple[tf.Tensor, State]:
        rows, noise = lane.rows, lane.noise
        losses = [
            pinball_loss(
                network(weights, rows[f"{name}/inputs"], rows[f"{name}/guides"], noise), rows[f"{name}/targets"]
            )
            for name, network in self.networks.items()
        ]
        return tf.add_n(losses), ()

    def validate(self, weights: Weights, worker: int, workers: int) -> tuple[float, float]:
        """On the last windows that `backtest` trains on. The held-out values must choose nothing."""
        limits, rows = self.limits["backtest"], 256
        loss = count = 0.0
        for start in range(0, len(limits), rows)[worker::workers]:
            series = np.arange(start, min(start + rows, len(limits)))
            view = self.windows.view(series, limits[series], limits[series])
            loss += float(pinball_loss(self.networks["backtest"](weights, view.inputs, view.guides), view.targets))
            count += max(int(np.isfinite(view.targets).sum()), 1)
        return loss, count

    def finish(self, best: Checkpoint) -> Outcome:
        weights = {name: tf.constant(array) for name, array in best.weights.items()}
        quantiles = self.networks["backtest"].predict(weights, self.windows, self.limits["backtest"])
        measures, summary = backtest.measure(self.collection, self.windows, quantiles)
        forecaster = Forecaster(self.config, self.collection, best, measures["interval_widening"])
        final = forecaster.quantiles(self.collection, self.config.horizon)
        files = {
            "forecast.csv": as_csv(table(self.collection, final)).encode(),
            "forecast.png": picture(self.collection, final),
        }
        return Outcome(measures, summary, files)
