"""Every way in which a column of labels can be read as dates. pandas parses them, once their spelling is plain."""

import pandas as pd

# Formats for labels whose separators have become "-" and whose month names have three letters.
_PLAIN = ["%Y-%m-%d", "%Y-%m", "%m-%Y", "%b-%Y", "%Y-%b", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%d-%b-%y", "%b-%d-%y"]
_PLAIN += ["%G-w%V-%u"]
_SHORT_YEARS = ["%b-%y", "%y-%b"]
_ORDERS = ["%d-%m-%Y", "%d-%m-%y"], ["%m-%d-%Y", "%m-%d-%y"], ["%y-%m-%d"]
MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
CLOCK = r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?(?: ?(?P<half>[ap]m)\b)?"
_PARTS = rf"(?i)^(?P<day>.*?)(?:[t ,]+{CLOCK}(?P<zone> ?[a-z/_]*(?:[-+]\d\d?:?(?:\d\d)?)?))?$"
_RESPELLINGS = {
    r"^'|\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b": "",
    rf"({MONTH})[a-z]*": r"-\1-",
    r"^((?:1[6-9]|2[01])\d\d)m?(\d\d)(\d\d)?$": r"\1-\2-\3",
    r"[-/.,'\s年月日]+": "-",
    r"^-|-$": "",
    r"^([qw])-?(\d\d?)-?(\d{4})$": r"\3\1\2",
    r"^(\d{4})-?q([1-4])$": lambda match: f"{match[1]}-{3 * int(match[2]) - 2}",
    r"^(\d{4})-?w(\d\d?)$": r"\1-w\2-1",
}


def split_labels(labels: pd.Series) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Each label's day in plain spelling, its time of day, and its zone."""
    parts = labels.astype(object).str.extract(_PARTS)
    days = parts["day"].fillna("").astype(object).str.lower()
    for pattern, replacement in _RESPELLINGS.items():
        days = days.str.replace(pattern, replacement, regex=True)
    hours, minutes, seconds = (parts[name].astype(float).fillna(0) for name in ("hour", "minute", "second"))
    hours = hours.where(parts["half"].isna(), hours % 12 + 12 * parts["half"].isin(["pm", "PM", "Pm"]))
    clock = pd.to_timedelta(3600 * hours + 60 * minutes + seconds, unit="s")
    return days, clock.where((hours <= 24) & (minutes < 60)), parts["zone"].fillna("").astype(object)


def readings(days: pd.Series, are_weeks: bool = False) -> list[pd.Series]:
    """For distinct days in the file's order: with the day, the month or a short year first. NaT where they are none."""
    numbers = days.str.extract(r"^\d{4}-(\d\d?)$")[0].astype(float)
    if are_weeks or numbers[numbers.between(14, 53)].nunique() > 2:
        days = days.str.replace(r"^(\d{4})-(\d\d?)$", r"\1-w\2-1", regex=True)
    # In 01-Mar, 02-Mar the number is a day, and in Feb-01, Mar-01 it is a year, which changes more slowly.
    numbers = days.str.extract(r"(\d+)")[0].astype(float)
    are_years = not numbers.dropna().between(1, 31).all() or numbers.diff().fillna(0).ne(0).mean() < 0.5

    def parsed(dates: pd.Series, formats: list[str]) -> pd.Series:
        for form in formats:
            if dates.hasnans:
                found = pd.to_datetime(days[dates.isna()], format=form, errors="coerce").astype("M8[s]")
                if "%y" in form:  # A short year is in the past, or soon.
                    is_far = found.dt.year > pd.Timestamp.now().year + 10
                    found = found.mask(is_far, found - pd.DateOffset(years=100))
                dates = dates.fillna(found[found.dt.year > 1000])
        return dates

    plain = parsed(pd.Series(pd.NaT, days.index, "M8[s]"), _PLAIN + _SHORT_YEARS * int(are_years))
    return [parsed(plain, formats) for formats in _ORDERS]


def are_dates(labels: pd.Series) -> pd.Series:
    found = readings(split_labels(labels.reset_index(drop=True))[0])
    return pd.concat(found, axis=1).notna().any(axis=1).set_axis(labels.index)
