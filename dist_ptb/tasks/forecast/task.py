"""Training a forecaster across all the series of a file.

Two networks train side by side and share nothing. `backtest` never sees each series' last values, and
is measured on them. `final` sees all the data, and makes the forecast.
"""

import hashlib
from contextlib import suppress

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.compiled import Weights
from dist_ptb.nn.layers import Arrays, Shapes, count_weights
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.store.run import Run
from dist_ptb.tasks.base import Loss, Outcome, Shard, Sums, Task
from dist_ptb.tasks.forecast import backtest, output
from dist_ptb.tasks.forecast.effects import Adjusted
from dist_ptb.tasks.forecast.method import Method, seen
from dist_ptb.tasks.forecast.model import Forecaster, missing_inputs
from dist_ptb.tasks.forecast.network import Network, pinball_loss
from dist_ptb.tasks.forecast.series.collection import Collection
from dist_ptb.tasks.forecast.series.reading import read_series
from dist_ptb.tasks.forecast.series.table import as_table
from dist_ptb.tasks.forecast.series.windows import SeriesWindows, feature_count, likely_season
from dist_ptb.tasks.forecast.settings import ForecastSettings, quantile_levels
from dist_ptb.tasks.team import Team
from dist_ptb.text.reading import Source

MIN_VALUES = 8
_NETWORKS = "backtest", "final"
_STEPS = 60, 1500  # The fewest and the most in an epoch
_VALUES_A_STEP = 100
_FULL_RATE_VALUES = 20_000


class ForecastTask(Task):
    Settings = ForecastSettings
    reused_files = ("series.json",)
    unit = "values"
    allowed_worsening = 1.0  # It starts from a sound forecast, and validates on one noisy window of each series.

    def setup(self) -> None:
        settings = self.settings
        if self.data is None and not settings.data_path:
            raise UserError("--task=forecast needs --data_path: a CSV, TSV or Excel file.")
        source = as_table(settings.data_path if self.data is None else self.data)
        self.collection, self._stored = self._read(source)
        values = [series.values for series in self.collection.series]
        longest = max(int(np.isfinite(series).sum()) for series in values)
        if longest < MIN_VALUES:
            raise UserError(f"The longest series in {source} has {longest} values; it needs {MIN_VALUES}.")
        lengths = np.array([len(series) for series in values])
        self.limits = {"backtest": seen(lengths, settings.horizon), "final": lengths}
        earlier = [series[:count] for series, count in zip(values, self.limits["backtest"], strict=True)]
        settings.season = settings.season or self.collection.calendar.season or likely_season(earlier)
        # With little data, the network should stay near the sound forecast that it starts from.
        shortage = min(1, sum(map(len, earlier)) / _FULL_RATE_VALUES)
        settings.default_to(learning_rate=settings.learning_rate * shortage**0.4)

        self.windows = {}
        for name, limits in self.limits.items():
            adjusted = Adjusted(self.collection, limits, 1, settings)
            self.windows[name] = SeriesWindows(adjusted.values, settings.season, settings.horizon, settings.num_steps)
        self.networks = _networks(settings)
        self._ends = {name: np.cumsum(limits) for name, limits in self.limits.items()}
        self.steps_per_epoch = int(np.clip(lengths.sum() // _VALUES_A_STEP, *_STEPS))

        self.model_description = f"{settings.model}: {self.networks['final'].stack.description}"
        account = self.collection.account or f"the run's own copy of {len(values):,} series"
        self.data_description = "; ".join([account, f"season {settings.season}", *adjusted.common_effects])

    def _read(self, source: Source) -> tuple[Collection, bytes]:
        """The series, and what the run stores of them. A run of format 1 keeps them as it read them."""
        stored = (self.stored_files or {}).get("series.json", b"")
        if not stored or b'"inputs": [' in stored:
            collection = read_series(source, self.settings)
            return collection, collection.to_bytes()
        try:
            kept = Collection.from_bytes(stored)
        except ValueError, KeyError, TypeError:  # Format 1 has no checksums, so it may be damaged.
            raise UserError("The run's series.json is damaged. Restore it from a copy.") from None
        with suppress(UserError):  # Today's reader refuses some of what was guessed then.
            if _known_values(found := read_series(source, self.settings)) != _known_values(kept):
                return found, found.to_bytes()
        return kept, stored

    def fingerprint(self) -> str:
        return hashlib.sha256(self._stored).hexdigest()

    def footprint(self, rows: int) -> tuple[int, int]:
        settings = self.settings
        floats = len(_NETWORKS) * (self.networks["final"].stack.floats_per_position() + 20 * settings.horizon)
        # Every worker makes the whole batch.
        batch_bytes = settings.batch_size * self.windows["final"].bytes_per_position()
        return count_weights(_shapes(settings)), settings.num_steps * (4 * rows * floats + batch_bytes)

    def files(self) -> dict[str, bytes]:
        return {"series.json": self._stored}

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
            known = places - self._ends[name][series] + limits[series] + self.settings.num_steps // 2
            view = self.windows[name].view(series, known.clip(1, limits[series]), limits[series])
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
            view = self.windows["backtest"].view(series, limits[series], limits[series])
            loss += float(pinball_loss(self.networks["backtest"](weights, view.inputs, view.guides), view.targets))
            count += max(int(np.isfinite(view.targets).sum()), 1)
        return {"loss": loss, "count": count}

    def test_together(self, best: Checkpoint, team: Team) -> Outcome:
        settings, collection = self.settings, self.collection
        method = Method(settings, self.networks, best, team)
        tried = method.backtest(collection)
        found, widening = backtest.evaluation(collection, tried, settings.season), backtest.widening(tried)
        measures, summary = found.overall | {"interval_widening": widening}, backtest.summary(found)
        files = {"backtest.csv": output.as_csv(found.predictions).encode()}
        if reason := missing_inputs(collection, settings.horizon):
            return Outcome(measures, f"{summary} There is no forecast yet. {reason}", files)
        final = method.forecasts(collection, settings.horizon, tried, widening)
        if team.rank:
            return Outcome()
        forecasts = output.table(collection, final, quantile_levels(settings.quantiles))
        files["forecast.csv"] = output.as_csv(forecasts).encode()
        files["forecast.png"] = output.picture(collection, final, output.named(collection, []))
        return Outcome(measures, summary, files)

    @classmethod
    def load(cls, run: Run, settings: ForecastSettings, best: Checkpoint) -> Forecaster:
        best.require_weights(_shapes(settings))
        collection = run.parse("series.json", Collection.from_bytes)
        widening = (run.result() or {"interval_widening": 1.0}).get("interval_widening")
        if not isinstance(widening, int | float):
            raise run.damaged("result.json", "interval_widening is missing")
        return Forecaster(Method(settings, _networks(settings), best), collection, widening, run.path / "series.json")


def _networks(settings: ForecastSettings) -> dict[str, Network]:
    return {name: Network(name, settings) for name in _NETWORKS}


def _known_values(collection: Collection) -> list[float]:
    return sorted(x for series in collection.series for x in series.values.tolist() if x == x)


def _shapes(settings: ForecastSettings) -> Shapes:
    first, second = (network.shapes(feature_count(settings.season)) for network in _networks(settings).values())
    return first | second
