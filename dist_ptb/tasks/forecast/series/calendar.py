"""Evenly spaced times as whole numbers, and back."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

DAY, WEEK = 86_400, 7 * 86_400
_LEAST_ATTENDANCE = 0.9  # Of the open times. Sparser data may miss a weekday by chance.


@dataclass(frozen=True)
class Calendar:
    unit: str  # "month", "month end", "second", "open", "count", or "row" where there are no labels
    step: int = 1
    zone: str = ""  # As it is written after a time
    cycle: int = 0  # With "open", ticks count the times that are `open` seconds into each day or week.
    open: tuple[int, ...] = ()

    @property
    def season(self) -> int:
        """Values in a season, or 0 if the labels do not tell."""
        if self.unit == "open":
            days, clocks = (len(set(part)) for part in np.divmod(self.open, DAY))
            return clocks if clocks > 1 and days * clocks == len(self.open) else len(self.open)
        if self.unit == "second":
            cycle = DAY if self.step < DAY else WEEK if self.step == DAY else 52 * WEEK
            return cycle // self.step if cycle % self.step == 0 and cycle // self.step <= 400 else 1
        return max(12 // self.step, 1) if self.unit.startswith("month") else 0

    @property
    def is_daily(self) -> bool:
        return (self.unit, self.step) == ("second", DAY) or (self.cycle == WEEK and not any(np.mod(self.open, DAY)))

    @property
    def frequency(self) -> str:
        if self.unit == "open":
            days, clocks = (len(set(part)) for part in np.divmod(self.open, DAY))
            counts = {"times a day": clocks, "days a week": days}
            return " and ".join(f"{count} {what}" for what, count in counts.items() if count > 1)
        if self.unit == "second":
            units = {"week": WEEK, "day": DAY, "hour": 3600, "minute": 60, "second": 1}
        else:
            units = {"year": 12, "quarter": 3, "month": 1} if self.season else {self.unit: 1}
        name, size = next((name, size) for name, size in units.items() if self.step % size == 0)
        return f"every {name}" if self.step == size else f"every {self.step // size} {name}s"

    def times(self, ticks: np.ndarray) -> np.ndarray:
        if self.unit == "open":
            cycles, places = np.divmod(ticks, len(self.open))
            return (cycles * self.cycle + np.take(self.open, places)).astype("M8[s]")
        if self.unit == "second":
            return ticks.astype("M8[s]")
        is_end = int(self.unit == "month end")
        return ((ticks + is_end).astype("M8[M]").astype("M8[D]") - is_end).astype("M8[s]")

    def labels(self, ticks: np.ndarray) -> list[str]:
        if not self.season:
            return [str(tick) for tick in ticks]
        times = self.times(ticks)
        is_within_days = (self.unit == "second" and self.step % DAY) or any(np.mod(self.open, DAY))
        if not is_within_days and (times == times.astype("M8[D]")).all():
            return np.datetime_as_string(times, "D").tolist()
        return [label.replace("T", " ") + self.zone for label in np.datetime_as_string(times)]


def on_calendar(dates: pd.Series, series: np.ndarray, zone: str = "") -> tuple[Calendar, np.ndarray]:
    """The coarsest calendar that holds all the dates, and each date's tick in it."""
    seconds, months = (dates.to_numpy("M8[s]").astype(unit).astype(np.int64) for unit in ("M8[s]", "M8[M]"))
    gaps, days = steps_within(seconds, series), dates.dt.day
    is_month_end = days.min() >= 26
    is_monthly = is_month_end or days.max() - days.min() <= 4
    if not len(gaps) or (is_monthly and gaps.min() >= 26 * DAY and (len(gaps) < 3 or (gaps % WEEK).any())):
        return spaced("month end" if is_month_end else "month", months, series)
    step, distinct = int(np.gcd.reduce(gaps)), np.unique(seconds)
    calendar, ticks, best = Calendar("second", step, zone), seconds, _LEAST_ATTENDANCE
    for cycle in DAY, WEEK:
        open_times = np.unique(distinct % cycle)
        if cycle % step == 0 and 1 < len(open_times) < cycle // step and np.ptp(distinct) >= 2 * cycle:
            found = seconds // cycle * len(open_times) + open_times.searchsorted(seconds % cycle)
            if (attendance := len(distinct) / (np.ptp(found) + 1)) > best:
                calendar, ticks, best = Calendar("open", 1, zone, cycle, tuple(open_times.tolist())), found, attendance
    return calendar, ticks


def spaced(unit: str, ticks: np.ndarray, series: np.ndarray) -> tuple[Calendar, np.ndarray]:
    return Calendar(unit, int(np.gcd.reduce(steps_within(ticks, series))) or 1), ticks


def steps_within(ticks: np.ndarray, series: np.ndarray) -> np.ndarray:
    """The gaps between each series' distinct ticks."""
    order = np.lexsort((ticks, series))
    gaps = np.diff(ticks[order])[np.diff(series[order]) == 0]
    return gaps[gaps > 0]
