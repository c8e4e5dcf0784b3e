"""A table's columns as series: one, several side by side, or the long form."""

import json
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from dist_ptb.errors import UserError
from dist_ptb.tasks.forecast.series.calendar import Calendar
from dist_ptb.tasks.forecast.series.dates import read_times
from dist_ptb.tasks.forecast.series.numbers import is_blank, is_number, read_numbers
from dist_ptb.tasks.forecast.series.table import Table, read_table
from dist_ptb.tasks.forecast.settings import ForecastSettings
from dist_ptb.text.reading import Source

_TIME_NAMES = ("ds", "date", "datetime", "timestamp", "time", "period", "month", "week", "day", "quarter", "year", "t")
_ID_NAMES = ("unique_id", "series", "series_id", "item_id", "id")
_TOTAL = r"(?i)\b(?:(?:sub)?totals?|sum|summe|gesamt\w*|totaal|totale|average|mean)\b"
_MAX_GAP_FACTOR = 4  # Periods for each value, in the whole file


@dataclass(frozen=True)
class Series:
    name: str
    last_tick: int
    values: np.ndarray  # NaN where a date is missing or a cell blank, but never first or last


@dataclass(frozen=True)
class Collection:
    calendar: Calendar
    series: list[Series]

    def to_bytes(self) -> bytes:
        entries = [[s.name, s.last_tick, [None if x != x else x for x in s.values.tolist()]] for s in self.series]
        return json.dumps({"calendar": asdict(self.calendar), "series": entries}).encode()

    @classmethod
    def from_json(cls, record: dict) -> "Collection":
        series = [Series(name, tick, np.array(values, float)) for name, tick, values in record["series"]]
        return cls(Calendar(**record["calendar"]), series)


def read_series(path: Source, settings: ForecastSettings) -> Collection:
    table = read_table(path, settings.encoding)
    cells = _with_whole_dates(table.cells)
    time, ids, value_columns = _roles(table.name, cells, settings)
    cells = _without_totals_and_notes(cells, time, value_columns)
    values = read_numbers(cells[value_columns], settings.decimal, table.separator, table.name)
    if not values.count().any():
        raise UserError(f"{table.name} has 0 values under {', '.join(value_columns)}.")
    for column in filter(None, (time, ids)):
        if (cells[column] == "").any():
            raise UserError(f"{table.name}, line {(cells[column] == '').idxmax()}: the cell under {column!r} is blank.")

    groups, names = pd.factorize(_names(cells, ids, time), sort=True) if ids else (np.zeros(len(cells), int), [""])
    calendar, ticks = read_times(cells[time] if time else pd.Series("", cells.index), groups, table.name)
    repeated = pd.DataFrame({"group": groups, "tick": ticks}, cells.index).duplicated()
    if repeated.any():
        line = repeated.idxmax()
        raise UserError(
            f"{table.name}, line {line}: {cells[time][line]!r} comes twice. Sum the rows, or pass --id_column."
        )

    order = np.lexsort((ticks, groups))
    found, numbers = [], values.to_numpy()
    room = _MAX_GAP_FACTOR * numbers.size + 100
    for name, rows in zip(names, np.split(order, np.flatnonzero(np.diff(groups[order])) + 1), strict=True):
        for place, column in enumerate(value_columns):
            filled_rows = rows[~np.isnan(numbers[rows, place])]
            if len(filled_rows):
                offsets = (ticks[filled_rows] - ticks[filled_rows[0]]) // calendar.step
                if (room := room - offsets[-1]) < 0:
                    raise _uneven(table, cells.index[filled_rows[np.diff(offsets).argmax() + 1]])
                filled = np.full(offsets[-1] + 1, np.nan)
                filled[offsets] = numbers[filled_rows, place]
                found.append(Series(name or column, int(ticks[filled_rows[-1]]), filled))
    return Collection(calendar, found)


def _names(cells: pd.DataFrame, ids: str, time: str) -> pd.Series:
    """Names that differ only in case or a full stop are one series, unless they share a date."""
    spellings = cells[ids].value_counts().index
    commonest: dict[str, str] = {}
    merged = cells[ids].map({name: commonest.setdefault(name.casefold().rstrip("."), name) for name in spellings})
    return merged if time and not cells.assign(**{ids: merged}).duplicated([ids, time]).any() else cells[ids]


def _uneven(table: Table, line: int) -> UserError:
    return UserError(f"{table.name}: the dates are not evenly spaced; the widest gap ends at line {line}.")


def _with_whole_dates(cells: pd.DataFrame) -> pd.DataFrame:
    """Joins columns such as Year and Month into one."""
    by_name = {column.lower(): column for column in cells.columns}
    parts = [by_name[name] for name in ("year", "quarter", "month", "day") if name in by_name]
    if "year" not in by_name or len(parts) < 2:
        return cells
    if not {"ds", "date"}.isdisjoint(by_name):
        return cells.drop(columns=parts)
    if "month" in by_name and "quarter" in by_name:
        cells = cells.drop(columns=parts.pop(1))
    others = [("q" + cells[part].str.lstrip("Qq")) if part.lower() == "quarter" else cells[part] for part in parts[1:]]
    return cells.drop(columns=parts).assign(date=cells[parts[0]].str.cat(others, sep="-").str.strip("-"))


def _roles(name: str, cells: pd.DataFrame, settings: ForecastSettings) -> tuple[str, str, list[str]]:
    """The columns of times and of series' names, each "" if there is none, and those of values."""
    by_name = {column.lower(): column for column in cells.columns}

    def named(flag: str, usual: tuple[str, ...]) -> str:
        wanted = getattr(settings, flag)
        if wanted and wanted.lower() not in by_name:
            raise UserError(f"{name} has no column {wanted!r} for --{flag}. It has: {', '.join(cells.columns[:20])}.")
        return next((by_name[label] for label in (wanted.lower(), *usual) if label in by_name), "")

    sample = cells.iloc[:: len(cells) // 500 + 1]
    numeric = [c for c in cells.columns if 2 * is_number(sample[c]).sum() >= (~is_blank(sample[c])).sum()]
    time, value = named("time_column", _TIME_NAMES if cells.shape[1] > 1 else ()), named("value_column", ("y",))
    ids = named("id_column", _ID_NAMES)
    words = [column for column in cells.columns if column not in (*numeric, time, ids, value)]
    if not time and words:  # Dates repeat less than names do.
        time = max(words, key=lambda c: (sample[c].str.contains(r"\d").mean() > 0.5, cells[c].nunique()))
        words.remove(time)
    if numeric[:1] == [cells.columns[0]] and len(numeric) > 1 and numeric[0] not in (time, value):
        steps = pd.to_numeric(cells[numeric[0]], errors="coerce").diff().abs()
        if (steps == 1).mean() > 0.8:  # Row numbers, years, or the like
            time, ids, numeric = time or numeric[0], "" if ids == numeric[0] else ids, numeric[1:]
    if not ids and time:
        repeats = [c for c in words if cells[c].nunique() > 1] if cells[time].duplicated().mean() > 0.2 else []
        if len(repeats) > 1:
            raise UserError(f"{name}: which of {', '.join(repeats)} names the series? Pass --id_column.")
        ids = repeats[0] if repeats else ""
    values = [value] if value else [column for column in numeric if column not in (time, ids)]
    if not values or (ids and len(values) > 1):
        raise UserError(
            f"{name}: which of {', '.join(values or cells.columns[:20])} holds the values? Pass --value_column."
        )
    return time, ids, values


def _without_totals_and_notes(cells: pd.DataFrame, time: str, values: list[str]) -> pd.DataFrame:
    label = cells[time or cells.columns[0]]
    undated = ~label.str.contains(r"\d")
    is_total = label.str.contains(_TOTAL)
    for column in cells.columns.difference(values):
        is_total |= undated & cells[column].str.contains(_TOTAL)
    if not time:  # The label may then be a series' own name, such as Average price.
        is_total &= ~label.duplicated(keep=False)
    # A last row with no date is a total too, and what follows the last number is a note.
    has_number = cells[values].tail(50).apply(is_number).any(axis=1) & ~is_total.tail(50) & (label.tail(50) != "")
    is_note = cells.index > has_number[::-1].idxmax() if has_number.any() else False
    is_note &= cells[values].apply(is_blank).all(axis=1) | undated
    return cells[~(is_total | is_note)]
