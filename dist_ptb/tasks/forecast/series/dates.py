"""A column of time labels, in the usual spellings, as ticks on a calendar."""

import numpy as np
import pandas as pd

from dist_ptb.errors import UserError
from dist_ptb.tasks.forecast.series.calendar import Calendar, on_calendar, spaced, steps_within

# Formats for labels whose separators have become "-" and whose month names have three letters.
_PLAIN = ["%Y-%m-%d", "%Y-%m", "%m-%Y", "%b-%Y", "%Y-%b", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%d-%b-%y", "%b-%d-%y"]
_PLAIN += ["%b-%y", "%y-%b", "%G-w%V-%u"]
_ORDERS = ["%d-%m-%Y", "%d-%m-%y"], ["%m-%d-%Y", "%m-%d-%y"], ["%y-%m-%d"]
_CLOCK = r"^(.*?)(?:[t ,]+(\d{1,2}):(\d\d)(?::(\d\d)(?:\.\d+)?)? ?([ap]m)?(?: ?(?:z|utc|([-+]\d\d):?(\d\d)?))?)?$"
_RESPELLINGS = {
    r"^'|\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b": "",
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*": r"-\1-",
    r"^((?:1[6-9]|2[01])\d\d)m?(\d\d)(\d\d)?$": r"\1-\2-\3",
    r"[-/.,\s年月日]+": "-",
    r"^-|-$": "",
    r"^q(\d)-?(\d{4})$": r"\2q\1",
    r"^(\d{4})-?q([1-4])$": lambda match: f"{match[1]}-{3 * int(match[2]) - 2}",
    r"^(\d{4})-?w(\d\d?)$": r"\1-w\2-1",
}
_SPREADSHEET_DAYS = range(15_000, 75_000)  # 1941 to 2105, counted from 1899-12-30


def read_times(labels: pd.Series, series: np.ndarray, name: str) -> tuple[Calendar, np.ndarray]:
    """`series` numbers each row's series. Labels that are not dates or counts just give the order."""
    codes, spellings = pd.factorize(labels.str.lower())
    readings = [reading.iloc[codes].set_axis(labels.index) for reading in _readings(pd.Series(spellings, dtype=object))]
    fullest = max(readings, key=pd.Series.count)
    if 2 * fullest.count() <= len(labels):
        if not labels.str.fullmatch(r"-?\d{1,15}").all():
            return Calendar("row"), pd.Series(series).groupby(series).cumcount().to_numpy() + 1
        counts = labels.astype(np.int64)
        if counts.min() not in _SPREADSHEET_DAYS or counts.max() not in _SPREADSHEET_DAYS:
            return spaced("count", counts.to_numpy(), series)
        return on_calendar(pd.to_datetime(counts, unit="D", origin="1899-12-30"), series)
    if fullest.hasnans:
        line = fullest.isna().idxmax()
        raise UserError(f"{name}, line {line}: {labels[line]!r} is not a date like the others.")

    whole = [r for index, r in enumerate(readings) if not r.hasnans and not any(map(r.equals, readings[:index]))]
    calendars = [on_calendar(reading, series) for reading in whole]
    if len(whole) == 1:
        return calendars[0]
    missing = [(steps_within(ticks, series) // calendar.step - 1).sum() for calendar, ticks in calendars]
    for allowed in 0, len(labels) // 4:  # Evenly spaced, or else so but for some gaps
        even = [found for found, count in zip(calendars, missing, strict=True) if count <= allowed]
        if len(even) == 1:
            return even[0]
    line = (whole[0] != whole[1]).idxmax()
    raise UserError(f"{name}, line {line}: day and month could be swapped in {labels[line]!r}. Write YYYY-MM-DD.")


def _readings(labels: pd.Series) -> list[pd.Series]:
    """The labels as dates, with the day, the month or a short year first. NaT where they are none."""
    parts = labels.str.extract(_CLOCK)
    days = parts[0].fillna("").astype(object)
    for pattern, replacement in _RESPELLINGS.items():
        days = days.str.replace(pattern, replacement, regex=True)
    hours, minutes, seconds, zone_hours, zone_minutes = (parts[i].astype(float).fillna(0) for i in (1, 2, 3, 5, 6))
    hours = hours.where(parts[4].isna(), hours % 12 + 12 * (parts[4] == "pm"))
    clock = 3600 * hours + 60 * minutes + seconds
    if clock.nunique() > 1:  # Times within a day are evenly spaced in UTC, and whole days in local time.
        clock -= 3600 * zone_hours + 60 * np.copysign(zone_minutes, zone_hours)

    def parsed(dates: pd.Series, formats: list[str]) -> pd.Series:
        for form in formats:
            if dates.hasnans:
                found = pd.to_datetime(days[dates.isna()], format=form, errors="coerce").astype("M8[s]")
                if "%y" in form:  # A short year is in the past, or soon.
                    is_far = found.dt.year > pd.Timestamp.now().year + 10
                    found = found.mask(is_far, found - pd.DateOffset(years=100))
                dates = dates.fillna(found[found.dt.year > 1000])
        return dates

    plain = parsed(pd.Series(pd.NaT, labels.index, "M8[s]"), _PLAIN)
    return [parsed(plain, formats) + pd.to_timedelta(clock, unit="s") for formats in _ORDERS]
