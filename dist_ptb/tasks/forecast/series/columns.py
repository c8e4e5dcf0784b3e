"""What each column of a table holds: times, the names of series, values, or inputs."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dist_ptb.errors import UserError
from dist_ptb.tasks.forecast.series.dates import CLOCK, MONTH, are_dates
from dist_ptb.tasks.forecast.series.numbers import is_blank, is_number
from dist_ptb.tasks.forecast.settings import ForecastSettings

_DATE_NAMES = ("ds", "date", "datetime", "timestamp")
_TIME_NAMES = (*_DATE_NAMES, "time", "period", "month", "week", "day", "quarter", "year", "t")
_DATE_PARTS = ("year", "month", "day"), ("year", "week"), ("year", "month"), ("year", "quarter")
_ID_NAMES = ("unique_id", "series", "series_id", "item_id", "id")
_TOTAL = r"(?i)\b(?:(?:grand )?(?:sub)?totals?|sum|summe|gesamt\w*|totaal|totale|average|mean)\b"
_LAST_ROWS = 50
_YEAR = r"(?:19|20)\d\d"


@dataclass(frozen=True)
class Layout:
    cells: pd.DataFrame  # The rows of data
    labels: pd.Series | None  # Each row's time, as it is written
    roles: dict[str, list[str]]  # The columns of "time", "series", "values" and "inputs", and those "unused"


def lay_out(cells: pd.DataFrame, name: str, settings: ForecastSettings) -> Layout:
    header, cells = cells.columns, _with_periods_down(cells)
    times, ids, values, inputs = (
        _named(cells, name, flag, getattr(settings, flag))
        for flag in ("time_column", "id_column", "value_column", "inputs")
    )
    if len({*times, *ids, *values, *inputs}) < len([*times, *ids, *values, *inputs]):
        raise UserError("--time_column, --id_column, --value_column and --inputs cannot share a column.")
    free = cells.drop(columns=[*times, *ids, *values, *inputs])
    values = values or _usual(free, ("y",))
    sample = free.drop(columns=values, errors="ignore").iloc[:: len(cells) // 500 + 1]
    numeric = [c for c in sample if 2 * is_number(sample[c], with_unit=True).sum() >= (~is_blank(sample[c])).sum()]
    if not settings.time_column and cells.shape[1] > 1:
        times = _time_columns(sample, numeric, name)
    words = [c for c in sample if c not in (*numeric, *times) and cells[c][cells[c] != ""].nunique() > 1]
    counter = [c for c in cells.columns[:1] if c in numeric and cells.shape[1] > 1 and _counts_rows(cells[c])]
    ids = ids or _usual(sample.drop(columns=[*times, *counter]), _ID_NAMES)
    values = values or [c for c in numeric if c not in (*times, *counter, *ids)]
    if not values:
        raise UserError(f"{name}: which of {', '.join(cells.columns[:20])} holds the values? Pass --value_column.")

    cells = _without_totals_and_notes(cells, times, values)
    words = [c for c in words if c not in ids and cells[c].nunique() > 1]
    if not ids and not settings.sum_per:
        ids = _series_names(cells, times, words)
        if len(cells) and cells.index.nunique() == 1:  # A lone row, with periods across the top, is named by its start.
            ids = [c for c in header[:1] if c in cells and c not in (*times, *values, *inputs) and cells[c].iloc[0]]
    if not times and not settings.time_column:
        _refuse_unread_labels(cells, name, [c for c in words if c not in ids], values)
        times = [] if ids else counter
    if ids and len(values) > 1 and not settings.value_column:
        raise UserError(f"{name}: which of {', '.join(values[:20])} holds the values? Pass --value_column.")
    for column in *times, *ids, *inputs:
        if (cells[column] == "").any():
            raise UserError(f"{name}, line {(cells[column] == '').idxmax()}: the cell under {column!r} is blank.")
    unused = [column for column in cells if column not in (*times, *ids, *values, *inputs)]
    for column in unused if settings.sum_per else ():  # A day's total would count twice.
        cells = cells[~cells[column].str.fullmatch(_TOTAL)]
    roles = {"time": times, "series": ids, "values": values, "inputs": inputs, "unused": unused}
    return Layout(cells, _labels(cells[times]) if times else None, roles)


def _named(cells: pd.DataFrame, name: str, flag: str, wanted: str) -> list[str]:
    by_name = {column.casefold(): column for column in cells}
    if not wanted or (flag, wanted.casefold()) == ("time_column", "none"):
        return []
    parts = [wanted] if wanted.casefold() in by_name else [part.strip() for part in wanted.split(",")]
    if absent := [part for part in parts if part.casefold() not in by_name]:
        raise UserError(f"{name} has no column {absent[0]!r} for --{flag}. It has: {', '.join(cells.columns[:20])}.")
    return [by_name[part.casefold()] for part in parts]


def _usual(cells: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    """The column that has the earliest of these names, if any has."""
    return [column for name in names for column in cells if column.casefold() == name][:1]


def _with_periods_down(cells: pd.DataFrame) -> pd.DataFrame:
    """Periods across the top become a column."""
    header = pd.Series(cells.columns)
    are_months = header.str.fullmatch(rf"(?i){MONTH}(?:[a-z]*(?:ary|ch|il|ust|ber)|[eyt])?\.?")
    are_periods = are_months | header.str.fullmatch(_YEAR) | are_dates(header)
    if are_periods.sum() < 3:
        return cells
    # What stands between the periods and is no total must be one too, though it cannot be read.
    are_periods |= are_periods.cummax() & are_periods[::-1].cummax()
    periods = [column for column in header[are_periods] if not re.search(_TOTAL, column)]
    kept = cells.loc[~cells.iloc[:, 0].str.fullmatch(_TOTAL), ~header.str.contains(_TOTAL).to_numpy()]
    kept = kept[kept[periods].ne("").any(axis=1)]
    others = [column for column in kept if column not in periods]
    label = "month" if are_months.any() else "date"
    label, value = (f"{name} across the top" if name in others else name for name in (label, "y"))
    return kept.melt(others, periods, label, value, ignore_index=False)


def _time_columns(sample: pd.DataFrame, numeric: list[str], name: str) -> list[str]:
    def is_dated(column: str) -> bool:
        if column not in numeric:
            return bool(are_dates(sample[column]).mean() > 0.5)
        is_likely = column == sample.columns[0] or re.search("(?i)date|week|month|period", column)
        return bool(is_likely and are_dates(sample[column]).mean() > 0.9)

    dated = [column for column in sample if is_dated(column)]
    if len(dated) > 1 and not (dated := _usual(sample[dated], _DATE_NAMES)):
        candidates = ", ".join(filter(is_dated, sample))
        raise UserError(f"{name}: which of {candidates} gives each row's time? Pass --time_column.")
    for parts in _DATE_PARTS:
        found = [column for part in parts for column in _usual(sample, (part,))]
        dated = dated or (found if len(found) == len(parts) else [])
    if dated and not sample[dated[0]].str.contains(r"\d:\d\d").any():
        clocks = [column for column in sample if sample[column].str.match(f"(?i){CLOCK}").mean() > 0.5]
        return dated + (clocks[:1] or _usual(sample, ("hour",)))
    first = [column for column in sample.columns[:1] if re.search("(?i)date$|^date", column)]
    return dated or _usual(sample, _TIME_NAMES) or first


def _counts_rows(column: pd.Series) -> bool:
    """Row numbers, years, or the like."""
    return bool((pd.to_numeric(column, errors="coerce").diff().abs() == 1).mean() > 0.8)


def _labels(columns: pd.DataFrame) -> pd.Series:
    labels = columns.iloc[:, 0]
    for name, part in list(columns.items())[1:]:
        if name.casefold() == "hour" or part.str.contains(":").any():
            labels = labels + " " + part.where(part.str.contains(":"), part + ":00")
        else:
            labels = labels + "-" + ("q" + part.str.lstrip("Qq") if name.casefold() == "quarter" else part)
    return labels.rename(", ".join(columns))


def _series_names(cells: pd.DataFrame, times: list[str], words: list[str]) -> list[str]:
    """The one column of words that tells rows of one date apart or, without dates, that keeps its rows together."""
    names = [column for column in words if 2 * cells[column].nunique() <= len(cells)]
    if not times:
        fitting = [c for c in names if (cells[c] != cells[c].shift()).sum() == cells[c].nunique()]
    else:
        fitting = [c for c in names if cells.duplicated(times).mean() > 0.2 and not cells.duplicated([*times, c]).any()]
    are_alike = not fitting or len(cells[fitting].drop_duplicates()) == cells[fitting].nunique().min()
    return fitting[:1] if are_alike else []


def _refuse_unread_labels(cells: pd.DataFrame, name: str, words: list[str], values: list[str]) -> None:
    """Row order is the last resort, since a table may run newest first."""

    def could_be_times(column: str) -> bool:
        numbers = pd.to_numeric(cells[column], errors="coerce")
        is_ordered = numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing
        return bool(is_ordered and numbers.nunique() > 1 and cells[column].str.fullmatch(r"\d+").all())

    if suspects := words + [column for column in values[:-1][:2] if could_be_times(column)]:
        raise UserError(
            f"{name}: {suspects[0]!r} labels the rows, as in {cells[suspects[0]].iloc[0][:40]!r}, but not with whole "
            "dates in a known spelling. Write YYYY-MM-DD, or pass it as --id_column if it names series. "
            "If the rows run oldest first, --time_column=none counts them."
        )


def _without_totals_and_notes(cells: pd.DataFrame, times: list[str], values: list[str]) -> pd.DataFrame:
    label = cells[(times or cells.columns)[0]]
    undated = ~label.str.contains(r"\d")
    is_total = label.str.contains(_TOTAL)
    for column in cells.columns.difference(values):
        is_total |= (undated | (column in times)) & cells[column].str.contains(_TOTAL)
    if not times:  # The label may then be a series' own name, such as Average price.
        is_total &= ~label.duplicated(keep=False)
    # After the last number, a row with no date is a total or a note.
    tail, tail_labels = cells.tail(_LAST_ROWS), label.tail(_LAST_ROWS)
    is_data = tail[values].apply(is_number, with_unit=True).any(axis=1) & ~is_total.tail(_LAST_ROWS)
    is_after = ~(is_data & (tail_labels != "")).to_numpy()[::-1].cumsum()[::-1].astype(bool)
    is_note = is_after & ~(are_dates(tail_labels) | is_number(tail_labels)).to_numpy()
    return cells[~(is_total.to_numpy() | np.pad(is_note, (len(cells) - len(tail), 0)))]
