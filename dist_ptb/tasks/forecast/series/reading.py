"""A table as series. What has one reading is inferred, and the rest is refused with the flag that settles it."""

import shlex

import numpy as np
import pandas as pd

from dist_ptb.errors import UserError
from dist_ptb.tasks.forecast.series.calendar import Calendar
from dist_ptb.tasks.forecast.series.collection import Collection
from dist_ptb.tasks.forecast.series.columns import Layout, lay_out
from dist_ptb.tasks.forecast.series.gaps import Rows, fill_gaps
from dist_ptb.tasks.forecast.series.numbers import is_dash, read_numbers
from dist_ptb.tasks.forecast.series.table import read_table
from dist_ptb.tasks.forecast.series.times import read_times
from dist_ptb.tasks.forecast.settings import ForecastSettings
from dist_ptb.text.reading import Source

MAX_INPUTS = 20
_SWITCHES = {r"(?i)^(yes|y|true)$": "1", r"(?i)^(no|n|false)$": "0"}
_NAMED = 8  # Columns of each role, in the account


def read_series(path: Source, settings: ForecastSettings) -> Collection:
    table = read_table(path, settings)
    layout = lay_out(table.cells, table.name, settings)
    cells, columns, input_columns = layout.cells, layout.roles["values"], layout.roles["inputs"]
    if len(input_columns) > MAX_INPUTS:
        raise UserError(f"--inputs takes at most {MAX_INPUTS} columns.")
    written = pd.concat([cells[columns], cells[input_columns].replace(_SWITCHES, regex=True)], axis=1)
    numbers = read_numbers(written, settings.decimal, table.separator, table.name)
    if not numbers[columns].count().any():
        raise UserError(f"{table.name} has 0 values under {', '.join(columns)}.")
    if (is_unknown := numbers[input_columns].isna().any(axis=1)).any():
        raise UserError(f"{table.name}, line {is_unknown.idxmax()}: an input is missing. Every row needs them all.")

    groups, names = pd.factorize(_names(layout), sort=True)
    if layout.labels is None:
        calendar, ticks = Calendar("row"), pd.Series(groups).groupby(groups).cumcount().to_numpy() + 1
    else:
        calendar, ticks = read_times(layout.labels, groups, table.name, settings)
    repeated = pd.DataFrame({"group": groups, "tick": ticks}).duplicated().to_numpy()
    if repeated.any() and not settings.sum_per:
        raise _twice(layout, int(repeated.argmax()), table.name)

    def by_period(data: pd.DataFrame | pd.Series) -> pd.api.typing.DataFrameGroupBy:
        return data.reset_index(drop=True).groupby([groups, ticks])

    lines = by_period(cells.index.to_series()).first()
    values, inputs = by_period(numbers[columns]).sum(min_count=1), by_period(numbers[input_columns]).mean()
    reported = by_period(numbers[columns].notna() | cells[columns].apply(is_dash)).any()
    groups, ticks = (lines.index.get_level_values(level).to_numpy() for level in (0, 1))
    parts = (
        np.split(np.asarray(a), np.flatnonzero(np.diff(groups)) + 1) for a in (lines, ticks, values, reported, inputs)
    )
    all_rows = [
        Rows(_name(name, column, len(columns)), own_lines, own_ticks, own[:, place], is_reported[:, place], own_inputs)
        for name, own_lines, own_ticks, own, is_reported, own_inputs in zip(names, *parts, strict=True)
        for place, column in enumerate(columns)
    ]
    filled = [rows for rows in all_rows if not np.isnan(rows.values).all()]
    series, notes = fill_gaps(filled, calendar, settings.gaps, table.name)

    first = min(own.last_tick - calendar.step * (len(own.values) - 1) for own in series)
    span = " to ".join(calendar.labels(np.array([first, max(own.last_tick for own in series)])))
    roles = "; ".join(f"{role}: {_listed(found)}" for role, found in layout.roles.items() if found)
    passed_over = {
        f"; {repeated.sum():,} rows added to others of their period": repeated.sum(),
        f"; {len(all_rows) - len(filled):,} series left out for having no value": len(all_rows) - len(filled),
        f"; totals and notes left out: {(left := table.cells.index.difference(cells.index).size):,} rows": left,
    }
    notes += "".join(note for note, count in passed_over.items() if count)
    count = sum(len(own.values) for own in series)
    account = f"{table.name}: {len(series):,} series, {count:,} values, {span}, {calendar.frequency}; {roles}{notes}"
    return Collection(calendar, series, input_columns, account)


def _names(layout: Layout) -> pd.Series:
    """Names that differ only in case or a full stop are one series, unless they share a date."""
    first, *others = [layout.cells[column] for column in layout.roles["series"]] or [pd.Series("", layout.cells.index)]
    names = first
    for part in others:
        names = names + "/" + part
    commonest: dict[str, str] = {}
    merged = names.map(
        {name: commonest.setdefault(name.casefold().rstrip("."), name) for name in names.value_counts().index}
    )
    if layout.labels is None or pd.MultiIndex.from_arrays([merged, layout.labels]).has_duplicates:
        return names
    return merged


def _name(row_name: str, column: str, columns: int) -> str:
    return f"{row_name}/{column}" if row_name and columns > 1 else row_name or column


def _listed(columns: list[str]) -> str:
    more = f" and {len(columns) - _NAMED:,} more" if len(columns) > _NAMED else ""
    return ", ".join(" ".join(column.split()) for column in columns[:_NAMED]) + more


def _twice(layout: Layout, row: int, name: str) -> UserError:
    """Suggests the columns that tell such rows apart, if some do."""
    cells, times, ids = layout.cells, layout.roles["time"], list(layout.roles["series"])
    others = cells.drop(columns=[*times, *ids, *layout.roles["inputs"], layout.roles["values"][-1]]).iloc[:, :_NAMED]
    for column in others:
        repeats = cells.duplicated([*times, *ids]).sum()
        if (
            2 * others[column].nunique() <= len(cells)
            and cells.duplicated([*times, *ids, column]).sum() < 0.9 * repeats
        ):
            ids.append(column)
    remedy = "To add such rows up, pass --sum_per=label."
    if ids != layout.roles["series"]:
        flag = f"--id_column={shlex.quote(','.join(ids))}"
        are_apart = not cells.duplicated([*times, *ids]).any()
        remedy = f"To tell series apart, pass {flag}." if are_apart else f"{remedy} To keep series apart, add {flag}."
    return UserError(f"{name}, line {cells.index[row]}: {' '.join(cells[times].iloc[row])!r} comes twice. {remedy}")
