"""Tables as spreadsheets save them."""

import datetime as dt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_ptb.errors import UserError
from dist_ptb.tasks.forecast.series.reading import read_series
from dist_ptb.tasks.forecast.series.windows import SeriesWindows, likely_season
from dist_ptb.tasks.forecast.settings import ForecastSettings

DATES = [dt.date(2020 + month // 12, month % 12 + 1, 1) for month in range(30)]
VALUES = [900.5 + 37 * month for month in range(30)]


@pytest.fixture
def read(tmp_path):
    def run(content, **settings):
        (tmp_path / "table.csv").write_bytes(content.encode())
        return read_series(tmp_path / "table.csv", ForecastSettings(**settings))

    return run


def rows(form, separator=",", number=str, dates=DATES):
    return [f"{date:{form}}{separator}{number(value)}" for date, value in zip(dates, VALUES, strict=False)]


def table(lines, header="month,sales", end="\n"):
    return end.join([header, *lines]) + end


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


CLEAN = rows("%Y-%m-%d")
FORMS = [
    "%Y-%m",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%y",
    "%b %Y",
    "%b-%y",
    '"%B %d, %Y"',
    "%Y%m%d",
    "%Y%m",
    "%Y/%m/%d 00:00",
]
SAVINGS = {
    **{form: table(rows(form)) for form in FORMS},
    "bom and crlf": "\ufeff" + table(CLEAN, end="\r\n"),
    "tabs": table(rows("%Y-%m-%d", "\t"), "month\tsales"),
    "semicolons": "sep=;\n" + table(rows("%d.%m.%Y", ";", german), "Monat;sales"),
    "thousands": table(rows("%Y-%m-%d", number=lambda value: f'"${value:,}"')),
    "titles and totals": 'Sales 2020,\n"Made on 3 May, 2024"\n\n'
    + table([*CLEAN[:9], ",", *CLEAN[9:], "Total,9", "Source: us"]),
    "bare total": table([*CLEAN, ",43110"]),
    "newest first": table(CLEAN[::-1]),
    "row numbers": table([f"{index},{row}" for index, row in enumerate(CLEAN)], ",month,sales"),
    "serial dates": table(f"{(d - dt.date(1899, 12, 30)).days},{v}" for d, v in zip(DATES, VALUES, strict=True)),
    "year and month": table(rows("%Y,%B"), "Year,Month,sales"),
    "long": table([f"sales,{row}" for row in CLEAN], "Unique_ID,DS,Y"),
    "long, mistyped": table(
        [f"Sales.,{CLEAN[0].replace('0', '０')}", *(f"sales,{row}" for row in CLEAN[1:])], "id,ds,y"
    ),
    "blank ends": table(["2019-12-01,", *CLEAN, "2022-07-01,N/A"]),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_each_saving_gives_the_clean_series(read, saving):
    found = read(SAVINGS[saving])
    (series,) = found.series
    assert (series.name, series.values.tolist(), found.calendar.season) == ("sales", VALUES, 12)
    assert found.calendar.labels(np.array([series.last_tick + found.calendar.step])) == ["2022-07-01"]


@pytest.mark.parametrize(
    ("labels", "season", "following"),
    [
        ("2023-11-30 2023-12-31 2024-01-31", 12, "2024-02-29"),
        ("2023Q3 2023Q4 2024Q1", 4, "2024-04-01"),
        ("2024-01-01 2024-01-08 2024-01-15", 52, "2024-01-22"),
        ("2024-01-01T22:00 2024-01-01T23:00", 24, "2024-01-02 00:00:00"),
        (" ".join(f"2024-01-{day:02}" for day in range(1, 20) if day % 7 not in (6, 0)), 5, "2024-01-22"),
        ("2003 2001 2002", 0, "2004"),
        ("1-11 1-12 2-01", 0, "4"),
    ],
)
def test_dates_are_continued(read, labels, season, following):
    found = read(table(f"{label},5" for label in labels.split()))
    assert found.calendar.season == season
    assert found.calendar.labels(np.array([found.series[0].last_tick + found.calendar.step])) == [following]


def test_wide_and_long_agree_and_gaps_stay_gaps(read):
    wide = read("date,a,b\n2024-01-01,1,\n2024-01-02,,-5\n2024-01-04,0,6\n")
    long = read("shop,day,units\nb,2024-01-04,6\na,2024-01-01,1\nb,2024-01-02,-5\na,2024-01-04,0\n")
    assert wide.to_bytes() == long.to_bytes()
    np.testing.assert_equal([s.values for s in wide.series], [[1, np.nan, np.nan, 0], [-5, np.nan, 6]])
    assert read("sales\n1,5\n2,5\n7,25\n").series[0].values.tolist() == [1.5, 2.5, 7.25]
    assert read("1\n2\n3\n").series[0].values.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table(rows("%d/%m/%Y", dates=DATES[:12])), "day and month could be swapped"),
        (table(["2020-01;1.234", "2020-02;1.250"], "month;sales"), "--decimal"),
        (table([*CLEAN[:5], "2020-06-01,lots", *CLEAN[6:]]), "line 7: 'lots'"),
        (table([*CLEAN[:5], "2020-13-45,3", *CLEAN[6:]]), "line 7: '2020-13-45'"),
        (table(["2019-12-01,inf", *CLEAN]), "line 2: 'inf'"),
        (table([*CLEAN, CLEAN[3]]), "line 32.*twice"),
        (table([*CLEAN, "2022-07-01,1,234"]), "line 32: more cells"),
        (table([*CLEAN, "2202-07-01,1"]), "not evenly spaced.*line 32"),
        ("id,ds,price,units\na,2020-01,1,2\na,2020-02,3,4\n", "--value_column"),
        ("", "0 rows"),
        ("month,sales\n", "0 rows"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_names_the_cause(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@given(
    values=st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=70), season=st.sampled_from([1, 7, 12]), data=st.data()
)
def test_what_the_network_sees_is_finite_and_of_the_past_alone(values, season, data):
    seen = np.array([data.draw(st.integers(1, len(values) - 1))])
    changed = [*values[: seen[0]], np.nan, 1e12]
    views = [SeriesWindows([np.array(own)], season, 5, 4).view(np.array([0]), seen, seen) for own in (values, changed)]
    np.testing.assert_equal(*views)
    assert np.isfinite(views[0].inputs).all() and np.isfinite(views[0].guides).all()


@pytest.mark.parametrize("season", [1, 4, 7, 12])
def test_the_season_of_undated_series(season):
    random = np.random.default_rng(season)
    assert likely_season([np.resize(random.normal(size=season), 120) + random.normal(0, 0.3, 120).cumsum()]) == season


def test_an_undated_series_may_be_called_average(read):
    lines = [f"{name},{value}" for name in ("Average price", "units") for value in VALUES]
    found = read(table([*lines, "Total,99"], "series,y"))
    assert {own.name: own.values.tolist() for own in found.series} == {"Average price": VALUES, "units": VALUES}
