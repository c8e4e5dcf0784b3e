"""A trained forecaster, as users call it."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.system import plots
from dist_ptb.system.files import local_path, mode_within
from dist_ptb.system.spreadsheets import as_text
from dist_ptb.tasks.forecast.network import Network, floored
from dist_ptb.tasks.forecast.series.reading import Collection, read_series
from dist_ptb.tasks.forecast.series.table import as_table
from dist_ptb.tasks.forecast.series.windows import SeriesWindows
from dist_ptb.tasks.forecast.settings import READING, ForecastSettings

_PLOTTED = 6


class Forecaster:
    def __init__(
        self,
        settings: ForecastSettings,
        collection: Collection,
        checkpoint: Checkpoint,
        widening: float,
        source: Path | None = None,
    ) -> None:
        """`source` is the run's copy of its series, which a picture of them is no more readable than."""
        self._source = source
        self.settings, self.collection, self.widening = settings, collection, widening
        self.network = Network("final", settings)
        self.weights = {name: tf.constant(array) for name, array in checkpoint.weights.items()}

    def forecast(self, file: Any = None, horizon: int = 0, plot: str | Path = "", **reading: Any) -> pd.DataFrame:
        """Columns unique_id, ds, forecast, lo_80 and hi_80. Default: the run's own series and horizon.

        `file` is a path or a DataFrame. `reading` takes `encoding`, `decimal` and the `*_column` settings, where they
        are not the run's.
        """
        if unknown := reading.keys() - set(READING):
            raise UserError(f"Unknown setting: {min(unknown)}.")
        stored = {name: getattr(self.settings, name) for name in READING}
        settings = ForecastSettings(**stored | reading, horizon=horizon or self.settings.horizon)
        file = None if file is None else as_table(file)
        collection = self.collection if file is None else read_series(file, settings)
        seasons = collection.calendar.season, self.collection.calendar.season
        if all(seasons) and seasons[0] != seasons[1]:
            raise UserError(f"{file} has {seasons[0]} values a season, but the run trained on {seasons[1]}.")
        quantiles = self.quantiles(collection, settings.horizon)
        if plot:
            path, source = local_path(plot), self._source if file is None else Path(str(file))
            try:
                mode = mode_within([source] if source else [], path.parent)
                with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as out:
                    out.write(picture(collection, quantiles))
            except OSError as error:
                raise UserError(f"Cannot write {plot}: {error.strerror}.") from None
        return table(collection, quantiles)

    def quantiles(self, collection: Collection, horizon: int) -> np.ndarray:
        """[series, horizon, 3]. Past the horizon that it trained for, the network reads its own forecasts."""
        settings, known = self.settings, [series.values for series in collection.series]
        found = np.zeros((len(known), 0, 3))
        while found.shape[1] < horizon:
            histories = [np.append(past, medians) for past, medians in zip(known, found[..., 1], strict=True)]
            windows = SeriesWindows(histories, settings.season, settings.horizon, settings.num_steps)
            found = np.concatenate([found, self.network.predict(self.weights, windows, windows.lengths)], 1)
        medians = found[:, :horizon, 1:2]
        # Its own forecasts look calmer than data, so later intervals grow from the last real one instead.
        ahead = np.arange(horizon)
        growth = np.sqrt(np.maximum((ahead + 1) / settings.horizon, 1))[:, None]
        reach = (found - found[..., 1:2])[:, ahead.clip(max=settings.horizon - 1)] * growth
        return floored(medians + self.widening * reach, known)


def table(collection: Collection, quantiles: np.ndarray) -> pd.DataFrame:
    calendar, horizon = collection.calendar, quantiles.shape[1]
    last_ticks = np.array([series.last_tick for series in collection.series])
    ticks = last_ticks[:, None] + calendar.step * np.arange(1, horizon + 1)
    low, median, high = quantiles.reshape(-1, 3).T
    names = np.repeat([series.name for series in collection.series], horizon)
    return pd.DataFrame(
        {"unique_id": names, "ds": calendar.labels(ticks.ravel()), "forecast": median, "lo_80": low, "hi_80": high}
    )


def as_csv(forecasts: pd.DataFrame) -> str:
    safe = forecasts.assign(unique_id=forecasts["unique_id"].map(as_text))
    return safe.to_csv(index=False, float_format="%.10g", lineterminator="\n")


def picture(collection: Collection, quantiles: np.ndarray) -> bytes:
    """The recent past and the forecast of the first few series."""
    shown, calendar = collection.series[:_PLOTTED], collection.calendar
    figure = plots.new_figure(8, 0.6 + 2.2 * len(shown))
    ahead = np.arange(1, quantiles.shape[1] + 1)
    for place, (series, (low, median, high)) in enumerate(zip(shown, quantiles.transpose(0, 2, 1), strict=False), 1):
        axes = figure.add_subplot(len(shown), 1, place)
        past = series.values[-max(6 * len(ahead), 48) :]
        axes.plot(np.arange(1 - len(past), 1), past, label="data")
        axes.plot(ahead, median, ".-", label="forecast")
        axes.fill_between(ahead, low, high, color="C1", alpha=0.2, label="80% interval")
        marks = np.linspace(1 - len(past), len(ahead), 5).round().astype(int)
        axes.set_xticks(marks, calendar.labels(series.last_tick + calendar.step * marks))
        axes.set_title(series.name[:80], parse_math=False)
    figure.axes[0].legend()
    return plots.png(figure)
