"""Evenly spaced times as whole numbers, and back."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_DAY = 86_400
_ORIGIN = np.datetime64("1970-01-01")


@dataclass(frozen=True)
class Calendar:
    unit: str  # "month", "month end", "weekday", "second", "count", or "row" where labels give only the order
    step: int = 1

    @property
    def season(self) -> int:
        """Values in a season, or 0 if the labels do not tell."""
        if self.unit in ("count", "row"):
            return 0
        if self.unit != "second":
            return 5 if self.unit == "weekday" else max(12 // self.step, 1)
        cycle = _DAY if self.step < _DAY else 7 * _DAY if self.step == _DAY else 364 * _DAY
        return cycle // self.step if cycle % self.step == 0 and cycle // self.step <= 400 else 1

    def labels(self, ticks: np.ndarray) -> list[str]:
        if self.unit in ("count", "row"):
            return [str(tick) for tick in ticks]
        if self.unit == "weekday":
            dates = np.busday_offset(_ORIGIN, ticks)
        elif self.unit == "second":
            dates = ticks.astype("M8[s]")
            dates = dates if self.step % _DAY or ticks[0] % _DAY else dates.astype("M8[D]")
        else:
            is_end = self.unit == "month end"
            dates = (ticks + is_end).astype("M8[M]").astype("M8[D]") - int(is_end)
        return [label.replace("T", " ") for label in np.datetime_as_string(dates)]


def on_calendar(dates: pd.Series, series: np.ndarray) -> tuple[Calendar, np.ndarray]:
    """The coarsest calendar that holds all the dates, and each date's tick in it."""
    seconds = dates.to_numpy("M8[s]")
    days, months = seconds.astype("M8[D]"), seconds.astype("M8[M]").astype(np.int64)
    gaps = steps_within(seconds.astype(np.int64), series)
    if not len(gaps) or (gaps.min() >= 26 * _DAY and (len(gaps) < 3 or (gaps % (7 * _DAY)).any())):
        return spaced("month end" if (dates.dt.day >= 26).all() else "month", months, series)
    if gaps.min() == _DAY and not (gaps % _DAY).any() and len(gaps) > 10 and np.is_busday(days).all():
        return spaced("weekday", np.busday_count(_ORIGIN, days), series)
    return spaced("second", seconds.astype(np.int64), series)


def spaced(unit: str, ticks: np.ndarray, series: np.ndarray) -> tuple[Calendar, np.ndarray]:
    return Calendar(unit, int(np.gcd.reduce(steps_within(ticks, series))) or 1), ticks


def steps_within(ticks: np.ndarray, series: np.ndarray) -> np.ndarray:
    """The gaps between each series' distinct ticks."""
    order = np.lexsort((ticks, series))
    gaps = np.diff(ticks[order])[np.diff(series[order]) == 0]
    return gaps[gaps > 0]
