"""A trained forecaster, as users call it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from dist_ptb.errors import UserError
from dist_ptb.system.files import location, write_within
from dist_ptb.system.object_store import Url
from dist_ptb.system.streams import warn
from dist_ptb.tasks.forecast import output
from dist_ptb.tasks.forecast.backtest import Evaluation, evaluation
from dist_ptb.tasks.forecast.method import Method
from dist_ptb.tasks.forecast.series.collection import Collection
from dist_ptb.tasks.forecast.series.reading import read_series
from dist_ptb.tasks.forecast.series.table import as_table
from dist_ptb.tasks.forecast.settings import READING, ForecastSettings, quantile_levels


class Forecaster:
    """What `api.load` returns for a forecasting run."""

    def __init__(self, method: Method, collection: Collection, widening: float, source: Path | Url) -> None:
        """`source` is the run's copy of its series. What is written of them is no more readable than that."""
        self.settings, self.collection, self.widening = method.settings, collection, widening
        self._method, self._source = method, source

    def forecast(
        self,
        file: Any = None,
        horizon: int = 0,
        plot: str | Path = "",
        quantiles: str | Sequence[float] | None = None,
        series: str | list[str] = "",
        **reading: Any,
    ) -> pd.DataFrame:
        """Returns a DataFrame with the columns unique_id, ds, forecast, lo_80, hi_80 and mean.

        `file` is a path or a DataFrame, and defaults to the run's own series. `reading` takes the settings that
        describe it, where they are not the run's. `series` names those that `plot` is to show.
        """
        horizon = ForecastSettings(horizon=horizon or self.settings.horizon).horizon
        quantiles = self.settings.quantiles if quantiles is None else quantiles
        levels = quantile_levels(quantiles if isinstance(quantiles, str) else ",".join(map(str, quantiles)))
        if series and not plot:
            raise UserError("--series picks what is drawn, so it needs --plot=FILE.png.")
        collection, source = self._read(file, reading)
        shown = output.named(collection, series)
        if reason := missing_inputs(collection, horizon):
            raise UserError(reason)
        found = self._method.forecasts(collection, horizon, self._method.backtest(collection), self.widening)
        if plot:
            write_within(plot, output.picture(collection, found, shown), [source])
        return output.table(collection, found, levels)

    def evaluate(self, file: Any = None, predictions: str | Path = "", **reading: Any) -> Evaluation:
        """Returns the backtest's `Evaluation`. `predictions` names a CSV file in which to save those too."""
        collection, source = self._read(file, reading)
        found = evaluation(collection, self._method.backtest(collection), self.settings.season)
        if not found.overall:
            raise UserError("No held-out value is known. A series needs at least 3 values.")
        if predictions:
            write_within(predictions, output.as_csv(found.predictions).encode(), [source])
        return found

    def _read(self, file: Any, reading: dict[str, Any]) -> tuple[Collection, Path | Url]:
        if unknown := reading.keys() - set(READING):
            raise UserError(f"Unknown setting: {min(unknown)}.")
        if file is None:
            return self.collection, self._source
        file, stored = as_table(file), {name: getattr(self.settings, name) for name in (*READING, "inputs")}
        collection = read_series(file, ForecastSettings(**stored | reading))
        seasons = collection.calendar.season, self.collection.calendar.season
        if all(seasons) and seasons[0] != seasons[1]:
            raise UserError(f"{file} has {seasons[0]} values a season, but the run trained on {seasons[1]}.")
        warn(collection.account)
        return collection, location(str(file))


def missing_inputs(collection: Collection, horizon: int) -> str:
    """The reason why these series cannot be forecast so far, or nothing."""
    known, name = min((len(own.inputs) - len(own.values), own.name) for own in collection.series)
    if not collection.inputs or known >= horizon:
        return ""
    shorter = f", or give it --horizon={known}" if known else ""
    return (
        f"The inputs of {name!r} are known for {known} of the next {horizon} periods. "
        f"Give `dist-ptb forecast` a file with rows for them all, with their values left blank{shorter}."
    )
