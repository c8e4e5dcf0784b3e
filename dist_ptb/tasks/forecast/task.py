"""Training a forecaster across all the series of a file.

Two networks train side by side and share nothing. `backtest` never sees each series' last values, and
is measured on them. `final` sees all the data, and makes the forecast.
"""

import hashlib
import json

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.compiled import Weights
from dist_ptb.nn.layers import Arrays, Shapes, count_weights
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.store.run import Run
from dist_ptb.tasks.base import Loss, Outcome, Shard, Sums, Task
from dist_ptb.tasks.forecast import backtest
from dist_ptb.tasks.forecast.model import Forecaster, as_csv, picture, table
from dist_ptb.tasks.forecast.network import Network, pinball_loss
from dist_ptb.tasks.forecast.series.reading import Collection, read_series
from dist_ptb.tasks.forecast.series.table import as_table
from dist_ptb.tasks.forecast.series.windows import SeriesWindows, feature_count, likely_season
from dist_ptb.tasks.forecast.settings import ForecastSettings

MIN_VALUES = 8
_NETWORKS = "backtest", "final"
_STEPS = 60, 1500  # The fewest and the most in an epoch
_VALUES_A_STEP = 100
_FULL_RATE_VALUES = 20_000


class ForecastTask(Task):
    Settings = ForecastSettings
    data_label = "corpus"
    unit = "values"
    allowed_worsening = 1.0  # It starts from a sound forecast, and validates on one noisy window of each series.

    def setup(self) -> None:
        settings = self.settings
        if self.data is None and not settings.data_path:
            raise UserError("--task=forecast needs --data_path: a CSV or TSV file.")
        source = as_table(settings.data_path if self.data is None else self.data)
        self.collection = read_series(source, settings)
        values = [series.values for series in self.collection.series]
        longest = max(int(np.isfinite(series).sum()) for series in values)
        if longest < MIN_VALUES:
            raise UserError(f"The longest series in {source} has {longest} values; it needs {MIN_VALUES}.")
        earlier = [series[: backtest.seen(len(series), settings.horizon)] for series in values]
        settings.season = settings.season or self.collection.calendar.season or likely_season(earlier)
        # With little data, the network should stay near the sound forecast that it starts from.
        shortage = min(1, sum(map(len, earlier)) / _FULL_RATE_VALUES)
        settings.default_to(learning_rate=settings.learning_rate * shortage**0.4)

        self.windows = SeriesWindows(values, settings.season, settings.horizon, settings.num_steps)
        lengths = self.windows.lengths
        self.limits = {"backtest": backtest.seen(lengths, settings.horizon), "final": lengths}
        self.networks = {name: Network(name, settings) for name in _NETWORKS}
        self._ends = {name: np.cumsum(limits) for name, limits in self.limits.items()}
        self.steps_per_epoch = int(np.clip(lengths.sum() // _VALUES_A_STEP, *_STEPS))

        gaps = sum(int(np.isnan(series).sum()) for series in values)
        self.model_description = f"{settings.model}: {self.networks['final'].stack.description}"
        self.data_description = (
            f"{source}: {len(values):,} series, {lengths.sum():,} values "
            f"({gaps:,} missing, filled with the one before), season {settings.season}"
        )

    def fingerprint(self) -> str:
        return hashlib.sha256(self.collection.to_bytes()).hexdigest()

    def footprint(self, rows: int) -> tuple[int, int]:
        settings = self.settings
        floats = len(_NETWORKS) * (self.networks["final"].stack.floats_per_position() + 20 * settings.horizon)
        batch_bytes = settings.batch_size * self.windows.bytes_per_position()  # Every worker makes the whole batch.
        return count_weights(_shapes(settings)), settings.num_steps * (4 * rows * floats + batch_bytes)

    def files(self) -> dict[str, bytes]:
        return {"series.json": self.collection.to_bytes()}

    def initial_weights(self) -> Arrays:
        weights: Arrays = {}
        for network in self.networks.values():
            weights |= network.initial_weights(self.random(), feature_count(self.settings.season))
        return weights

    def batch(self, step: int) -> Arrays:
        rows: Arrays = {}
        draws = self.random(step).random(self.settings.batch_size)
        for name, limits in self.limits.items():
            places = (draws * self._ends[name][-1]).astype(int)
            series = np.searchsorted(self._ends[name], places, side="right")
            # Windows may run past the end, so that the latest values are drawn as often as the rest.
            seen = places - self._ends[name][series] + limits[series] + self.settings.num_steps // 2
            view = self.windows.view(series, seen.clip(1, limits[series]), limits[series])
            rows |= {f"{name}/{part}": getattr(view, part) for part in ("inputs", "guides", "targets")}
        return rows

    def loss(self, weights: Weights, shard: Shard) -> Loss:
        rows, noise = shard.rows, shard.noise
        losses = [
            pinball_loss(
                network(weights, rows[f"{name}/inputs"], rows[f"{name}/guides"], noise), rows[f"{name}/targets"]
            )
            for name, network in self.networks.items()
        ]
        # A fixed count, so that neither network's steps depend on what the other sees.
        return Loss(tf.add_n(losses), len(losses) * rows["final/targets"].shape.num_elements())

    def validate(self, weights: Weights, worker: int, workers: int) -> Sums:
        """On the last windows that `backtest` trains on. The held-out values must choose nothing."""
        limits, rows = self.limits["backtest"], 256
        loss = count = 0.0
        for start in range(0, len(limits), rows)[worker::workers]:
            series = np.arange(start, min(start + rows, len(limits)))
            view = self.windows.view(series, limits[series], limits[series])
            loss += float(pinball_loss(self.networks["backtest"](weights, view.inputs, view.guides), view.targets))
            count += max(int(np.isfinite(view.targets).sum()), 1)
        return {"loss": loss, "count": count}

    def test(self, best: Checkpoint) -> Outcome:
        weights = {name: tf.constant(array) for name, array in best.weights.items()}
        quantiles = self.networks["backtest"].predict(weights, self.windows, self.limits["backtest"])
        measures, summary = backtest.measure(self.collection, self.windows, quantiles)
        forecaster = Forecaster(self.settings, self.collection, best, measures["interval_widening"])
        final = forecaster.quantiles(self.collection, self.settings.horizon)
        files = {
            "forecast.csv": as_csv(table(self.collection, final)).encode(),
            "forecast.png": picture(self.collection, final),
        }
        return Outcome(measures, summary, files)

    @classmethod
    def load(cls, run: Run, settings: ForecastSettings, best: Checkpoint) -> Forecaster:
        best.require_weights(_shapes(settings))
        collection = run.parse("series.json", lambda content: Collection.from_json(json.loads(content)))
        widening = (run.result() or {"interval_widening": 1.0}).get("interval_widening")
        if not isinstance(widening, int | float):
            raise run.damaged("result.json", "interval_widening is missing")
        return Forecaster(settings, collection, best, widening, run.path / "series.json")


def _shapes(settings: ForecastSettings) -> Shapes:
    backtest_shapes, final_shapes = (
        Network(name, settings).shapes(feature_count(settings.season)) for name in _NETWORKS
    )
    return backtest_shapes | final_shapes
