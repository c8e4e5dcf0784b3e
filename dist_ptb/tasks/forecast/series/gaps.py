"""Lays each series' rows on the calendar, up to the file's last date, and settles what is missing."""

from typing import NamedTuple

import numpy as np

from dist_ptb.errors import UserError
from dist_ptb.tasks.forecast.series.calendar import DAY, Calendar
from dist_ptb.tasks.forecast.series.collection import Series
from dist_ptb.tasks.forecast.series.table import MAX_CELLS

_FEW, _FEW_SHARE = 3, 0.02  # Periods that a series may miss without --gaps
_LEAST_SILENCE = 12  # Periods, after which a series may have ended
_MOST_PERIODS_A_DATE = 20


class Rows(NamedTuple):
    """Of one series, in the order of time."""

    name: str
    lines: np.ndarray
    ticks: np.ndarray
    values: np.ndarray
    is_reported: np.ndarray  # With a number or a dash
    inputs: np.ndarray


def fill_gaps(all_rows: list[Rows], calendar: Calendar, gaps: str, file: str) -> tuple[list[Series], str]:
    """The series, and an account of what was filled."""
    step, is_zero = calendar.step, gaps == "zero"
    has_value = [rows.is_reported if is_zero else ~np.isnan(rows.values) for rows in all_rows]
    lasts = np.array([rows.ticks[known][-1] for rows, known in zip(all_rows, has_value, strict=True)])
    end, reported_end = lasts.max(), max(rows.ticks[rows.is_reported][-1] for rows in all_rows)
    are_separate = calendar.unit == "row" or (not gaps and 2 * (end - lasts >= step).sum() > len(lasts))
    _refuse_uneven(all_rows, calendar, gaps, file)

    found, missing, ended, guessed = [], 0, 0, 0
    for rows, known in zip(all_rows, has_value, strict=True):
        ticks = rows.ticks[known]
        places, silence = (ticks - ticks[0]) // step, (end - ticks[-1]) // step
        widest = np.diff(places, prepend=-1).max() - 1
        has_ended = silence > max(2 * widest, calendar.season, _LEAST_SILENCE) or (are_separate and not widest)
        values = np.full(places[-1] + 1 + (0 if has_ended else silence), np.nan)
        values[places] = rows.values[known]
        count = int(np.isnan(values).sum())
        dashes = 0 if has_ended and silence else (reported_end - end) // step
        if not gaps and count + dashes > max(_FEW, _FEW_SHARE * len(values)):
            raise UserError(
                f"{file}: {rows.name!r} lacks {count + dashes:,} of its {len(values) + dashes:,} periods, most of all "
                f"{_widest_gap(rows.lines[known], np.append(ticks, reported_end + step))}. "
                "Pass --gaps=zero if nothing was sold in them, or --gaps=unknown if they were not recorded."
            )
        inputs, absent = _inputs(rows, ticks[0], step, len(values))
        last_tick = int(ticks[0] + step * (len(values) - 1))
        found.append(Series(rows.name, last_tick, np.nan_to_num(values) if is_zero else values, inputs))
        missing, ended, guessed = missing + count, ended + bool(has_ended and silence), guessed + absent
    notes = {
        f"{missing:,} missing, taken as {gaps or 'unknown'}": missing,
        f"{ended:,} series ended earlier, and are forecast from their own ends": ended,
        f"{guessed:,} periods have no row, and get their series' median inputs": guessed,
    }
    return found, "".join(f"; {note}" for note, count in notes.items() if count)


def _refuse_uneven(all_rows: list[Rows], calendar: Calendar, gaps: str, file: str) -> None:
    ticks, firsts = np.unique(np.concatenate([rows.ticks for rows in all_rows]), return_index=True)
    periods = sum(np.ptp(rows.ticks) // calendar.step for rows in all_rows)
    is_within_days = calendar.unit == "second" and calendar.step < DAY
    is_sparse = max(np.ptp(rows.ticks) for rows in all_rows) // calendar.step > _MOST_PERIODS_A_DATE * len(ticks)
    if periods > MAX_CELLS or (is_sparse and (is_within_days or not gaps)):
        lines = np.concatenate([rows.lines for rows in all_rows])[firsts]
        remedy = "To add up each day's rows, pass --sum_per=day." if is_within_days else "Is a date mistyped?"
        remedy += " If not, pass --gaps=zero or --gaps=unknown." if periods <= MAX_CELLS and not is_within_days else ""
        raise UserError(f"{file}: the dates are not evenly spaced, least of all {_widest_gap(lines, ticks)}. {remedy}")


def _widest_gap(lines: np.ndarray, ticks: np.ndarray) -> str:
    around = lines[np.diff(ticks).argmax() :][:2]
    if len(around) < 2 or around[0] == around[1]:
        return f"at the end of line {around[0]}'s series" if len(around) < 2 else f"in line {around[0]}"
    return f"between lines {around.min()} and {around.max()}"


def _inputs(rows: Rows, first_tick: int, step: int, length: int) -> tuple[np.ndarray, int]:
    """For every period, and for the future up to the first that has no row. Also how many past ones have none."""
    if not rows.inputs.shape[1]:
        return np.zeros((0, 0)), 0
    places = (rows.ticks - first_tick) // step
    future = places[places >= length]
    inputs = np.tile(np.median(rows.inputs, 0), (length + (future == length + np.arange(len(future))).sum(), 1))
    is_inside = (places >= 0) & (places < len(inputs))
    inputs[places[is_inside]] = rows.inputs[is_inside]
    return inputs, len(inputs) - int(is_inside.sum())
