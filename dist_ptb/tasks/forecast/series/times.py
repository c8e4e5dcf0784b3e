"""A column of time labels as ticks on a calendar, if it has one reading."""

import re

import numpy as np
import pandas as pd

from dist_ptb.errors import UserError
from dist_ptb.tasks.forecast.series.calendar import Calendar, on_calendar, spaced, steps_within
from dist_ptb.tasks.forecast.series.dates import readings, split_labels
from dist_ptb.tasks.forecast.settings import ForecastSettings

_SPREADSHEET_DAYS = range(15_000, 75_000)  # 1941 to 2105, counted from 1899-12-30
# Between them, these change their clocks on the nights and at the hours that nearly all places do.
_ZONES = "America/New_York", "Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"


def read_times(
    labels: pd.Series, series: np.ndarray, name: str, settings: ForecastSettings
) -> tuple[Calendar, np.ndarray]:
    """`series` numbers each row's series."""
    codes, spellings = pd.factorize(labels)
    lines, labels = labels.index, labels.reset_index(drop=True)  # Periods across the top share a line.
    days, clocks, zones = split_labels(pd.Series(spellings))

    def first(rows: pd.Series) -> str:
        return f"{name}, line {lines[rows.idxmax()]}: {labels[rows.idxmax()][:40]!r}"

    if settings.date_format:
        days, clocks, zones = _as_formatted(spellings, settings.date_format, zones)
        found = [days]
    elif _are_fiscal_years(days):
        return spaced("count", labels.str[:4].to_numpy(np.int64), series)
    else:
        day_codes, distinct = pd.factorize(days)
        are_weeks = bool(re.search(r"(?i)week|\b(wk|kw)\b", str(labels.name)))
        found = [dates.iloc[day_codes].set_axis(days.index) for dates in readings(pd.Series(distinct), are_weeks)]
    found = [(dates + clocks).iloc[codes].set_axis(labels.index) for dates in found]
    fullest = max(found, key=pd.Series.count)
    if 2 * fullest.count() <= len(labels):
        if settings.date_format or not labels.str.fullmatch(r"-?\d{1,15}").all():
            raise UserError(
                f"{first(fullest.isna())} under {labels.name!r} is not a whole date in a known spelling. "
                "Write YYYY-MM-DD, or give a --date_format. "
                "If the rows run oldest first, --time_column=none counts them."
            )
        counts = labels.astype(np.int64)
        if counts.min() not in _SPREADSHEET_DAYS or counts.max() not in _SPREADSHEET_DAYS:
            return spaced("count", counts.to_numpy(), series)
        return on_calendar(pd.to_datetime(counts, unit="D", origin="1899-12-30"), series)
    if fullest.hasnans:
        raise UserError(f"{first(fullest.isna())} is not a date like the others.")

    whole = [r for index, r in enumerate(found) if not r.hasnans and not any(map(r.equals, found[:index]))]
    zones = zones.iloc[codes].set_axis(labels.index)
    calendars = [_in_one_zone(dates, zones, series, name, settings.sum_per) for dates in whole]
    missing = [(steps_within(ticks, series) // calendar.step - 1).sum() for calendar, ticks in calendars]
    for allowed in 0, len(labels) // 4, np.inf:  # Evenly spaced, or so but for some gaps, or the only reading
        even = [reading for reading, count in zip(calendars, missing, strict=True) if count <= allowed]
        if len(even) == 1:
            return even[0]
    raise UserError(
        f"{first(whole[0] != whole[1])} has two readings, since day and month could be swapped. "
        "Write YYYY-MM-DD, or give a --date_format such as %d/%m/%Y."
    )


def _as_formatted(spellings: pd.Index, form: str, zones: pd.Series) -> tuple[pd.Series, pd.Series, pd.Series]:
    if not re.search("%[YyG]", form):
        raise UserError(f"--date_format={form} has no year. Add one to the dates, or pass --time_column=none.")
    unzoned = [label.removesuffix(zone) for label, zone in zip(spellings, zones, strict=True)]
    try:
        dates = pd.to_datetime(pd.Series(unzoned), format=re.sub(" ?%[zZ]$", "", form), errors="coerce")
    except (ValueError, re.error) as error:
        raise UserError(f"--date_format={form} is not a format: {error}") from None
    return dates.dt.normalize(), dates - dates.dt.normalize(), zones


def _are_fiscal_years(days: pd.Series) -> bool:
    first, second = (part.astype(float) for _, part in days.str.extract(r"^(\d{4})-(\d\d)$").items())
    return len(days) > 1 and bool(((first + 1) % 100 == second).all())


def _in_one_zone(
    dates: pd.Series, zones: pd.Series, series: np.ndarray, name: str, sum_per: str
) -> tuple[Calendar, np.ndarray]:
    """Data that runs round the clock is evenly spaced in the latest row's zone, and other data in its local time."""
    zone, spellings = zones[dates.idxmax()], zones.unique()
    if len(spellings) > 1 and dates.dt.hour.nunique() == 24 and sum_per != "day":
        offsets = zones.map({spelling: _offset(spelling) for spelling in spellings})
        if not offsets.hasnans:
            dates = dates - offsets + _offset(zone)
        elif len(spellings) > 2 or len({spelling.strip()[:1] for spelling in spellings}) > 1:  # Not CET and CEST
            raise UserError(f"{name} mixes the zones{','.join(spellings[:3])}. Write offsets, such as +01:00.")
    if sum_per in ("hour", "day"):
        dates = dates.dt.floor("h" if sum_per == "hour" else "D")
    elif not sum_per and (again := pd.DataFrame({"series": series, "date": dates}).duplicated()).any():
        dates = _through_clock_changes(dates, series, again)
    return on_calendar(dates, series, zone)


def _offset(zone: str) -> pd.Timedelta | None:
    found = re.fullmatch(r"(?i) ?(?:z|utc|gmt|(?:utc|gmt)?([-+]\d\d?):?(\d\d)?)", zone)
    return pd.Timestamp(f"2000-01-01 00:00{found[1] or '+00'}:{found[2] or '00'}").utcoffset() if found else None


def _through_clock_changes(dates: pd.Series, series: np.ndarray, again: pd.Series) -> pd.Series:
    """If only the hours in which clocks go back come twice: the dates as the latest one's clock would show them."""
    steps = dates[~again].groupby(series[~again]).diff().dropna() > pd.Timedelta(0)
    if steps.nunique() == 1:  # Only the rows' order tells which came first.
        for zone in _ZONES:
            local = dates.dt.tz_localize(zone, ambiguous=(again != steps.all()).to_numpy(), nonexistent="NaT")
            if not (local.hasnans or pd.DataFrame({"series": series, "date": local}).duplicated().any()):
                return local.dt.tz_convert(None) + local.max().utcoffset()
    return dates
