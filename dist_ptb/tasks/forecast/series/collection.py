"""The series of a file, and how a run stores them."""

import json
from dataclasses import asdict, dataclass, field

import numpy as np

from dist_ptb.tasks.forecast.series.calendar import DAY, WEEK, Calendar

# How format 1 stored Monday to Friday. Weeks are counted from 1970-01-01, a Thursday.
_WEEKDAYS = Calendar("open", cycle=WEEK, open=tuple(DAY * day for day in (0, 1, 4, 5, 6)))


@dataclass(frozen=True)
class Series:
    name: str
    last_tick: int
    values: np.ndarray  # NaN where unknown, which the first never is
    inputs: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # [periods, inputs], running on past `values`


@dataclass(frozen=True)
class Collection:
    calendar: Calendar
    series: list[Series]
    inputs: list[str] = field(default_factory=list)
    account: str = ""  # Of how the file was read

    def ticks(self, series: Series, start: int, stop: int) -> np.ndarray:
        """Of the periods from `start` to `stop`, where 0 is the series' first."""
        return series.last_tick + self.calendar.step * (np.arange(start, stop) + 1 - len(series.values))

    def to_bytes(self) -> bytes:
        entries = [
            [s.name, s.last_tick, [None if x != x else x for x in s.values.tolist()], s.inputs.tolist()]
            for s in self.series
        ]
        return json.dumps({"calendar": asdict(self.calendar), "series": entries, "inputs": self.inputs}).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Collection:
        record = json.loads(content)
        series = [Series(name, tick, *(np.array(a, float) for a in arrays)) for name, tick, *arrays in record["series"]]
        calendar = Calendar(**record["calendar"] | {"open": tuple(record["calendar"].get("open", ()))})
        return cls(_WEEKDAYS if calendar.unit == "weekday" else calendar, series, record.get("inputs", []))
