"""Tables as spreadsheets save them."""

import datetime as dt
import itertools
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_ptb.errors import UserError
from dist_ptb.tasks.forecast.series.reading import read_series
from dist_ptb.tasks.forecast.series.windows import SeriesWindows, likely_season
from dist_ptb.tasks.forecast.settings import ForecastSettings

DAYS = pd.date_range("2024-01-01", periods=60)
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
    "a currency after": table(rows("%Y-%m-%d", ";", lambda value: f"{value} kr"), "month;sales"),
    "numbered dates": table(rows("%Y%m%d"), "OrderDate,sales"),
    "a note on two lines": table([f'{CLEAN[0]},"late,\nagain"', *(f"{row}," for row in CLEAN[1:])], "month,sales,note"),
    "months across": f"product,{','.join(f'{d:%b-%y}' for d in DATES)},Total\nsales,{','.join(map(str, VALUES))},9\n",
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
        ("202350 202351 202352", 52, "2024-01-01"),
        ("2020-W52 2020-W53 2021-W01", 52, "2021-01-11"),
        ("2009-10 2010-11 2011-12", 0, "2012"),
        ("2024-02-01T22:00+09:00 2024-02-01T23:00+09:00", 24, "2024-02-02 00:00:00+09:00"),
        ("2024-03-30T00:00+01:00 2024-03-31T00:00+01:00 2024-04-01T00:00+02:00", 7, "2024-04-02"),
        (" ".join(f"2024-01-{day:02}" for day in range(1, 21) if day % 7), 6, "2024-01-22"),
        (" ".join(f"2024-01-0{day}T{hour}:00" for day in (1, 2, 3) for hour in (10, 11, 12)), 3, "2024-01-04 10:00:00"),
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
    assert long.account.endswith(
        "2 series, 7 values, 2024-01-01 to 2024-01-04, every day; time: day; series: shop; values: units; "
        "3 missing, taken as unknown"
    )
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
        (table([*CLEAN, "2202-07-01,1"]), "not evenly spaced.*lines 31 and 32"),
        ("id,ds,price,units\na,2020-01,1,2\na,2020-02,3,4\n", "--value_column"),
        ("", "0 rows"),
        ("month,sales\n", "0 rows"),
        (table(f"{day:02}-Mar,{day}" for day in range(1, 30)), "not a whole date"),
        (table(f"{dt.date(2023, 1, 1) + dt.timedelta(day):%d-%b},5" for day in range(365)), "not a whole date"),
        (table(["déc. 2022;3", "nov. 2022;2", "oct. 2022;1", "août 2022;1"], "mois;ventes"), "as in 'déc. 2022'"),
        (table([f"{i},{day},5" for i, day in enumerate(["lun", "mar", "mer"] * 3)], ",jour,n"), "'jour' labels the"),
        (table([f"{2020 + i // 12},{i % 12 + 1},7" for i in range(30)], "Jahr,Monat,Umsatz"), "'Jahr' labels the"),
        ("0,1,2\n5.5,7.5,9.5\n6.5,8.5,9.5\n", "header or data"),
        (table(["2020-01\t1.285", "2020-02\t841"], "month\tsales"), "--decimal"),
        (table(["2020-01,1.285", "2020-02,841"]), "--decimal"),
        (table(["2020-01,900k", "2020-02,1.2M", "2020-03,800k"]), "line 3: '1.2M'"),
        (table([*CLEAN[:5], "2020-06-01,5k", *CLEAN[6:]]), "line 7: '5k'"),
        (table([f'{row},"a' if i in (4, 9) else f"{row},a" for i, row in enumerate(CLEAN)], "d,v,n"), "lines 6 to 11"),
        (table([f"{row[:10]},{row}" for row in CLEAN], "ordered,shipped,sales"), "ordered, shipped.*--time_column"),
    ],
    ids=itertools.count(),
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


def daily(lines, header):
    return table([line.format(day=f"{day:%Y-%m-%d}", i=i) for i, day in enumerate(DAYS) for line in lines], header)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (daily(["{day},2", "{day},3", "{day},5"], "date,amount"), {"amount": [10] * 60}),
        (daily(["{day},9:{i:02},2", "{day},17:03:11,8"], "date,time,amount"), {"amount": [10] * 60}),
        (
            daily(
                [f"{{day}},{store},{item},{store}{item}{{i}}" for store in "12" for item in "12"], "date,store,item,n"
            ),
            {f"{store}/{item}": [int(f"{store}{item}{i}") for i in range(60)] for store in "12" for item in "12"},
        ),
        (table([f"{day:%Y-%m-%d},6" for day in DAYS[[0, 1, 5, 6, 9]]]), {"sales": [6, 6, 0, 0, 0, 6, 6, 0, 0, 6]}),
        (
            table(f"2021-0{month},{sold}" for month, sold in enumerate("4-5--6--", 1)),
            {"sales": [4, 0, 5, 0, 0, 6, 0, 0]},
        ),
        (table(["1-11,4", "1-12,5", "2-01,6"]), {"sales": [4, 5, 6]}),
        (table(["03/01/2024,6", "02/01/2024,5", "01/01/2024,4"]), {"sales": [4, 5, 6]}),
    ],
    ids=itertools.count(),
)
def test_a_refusal_names_the_flag_that_settles_it(read, content, expected):
    with pytest.raises(UserError) as refusal:
        read(content)
    flag, value = re.search(r"--(\w+)(?:=| such as )([^ ]*[^ .])", str(refusal.value)).groups()
    found = read(content, **{flag: shlex.split(value)[0]})
    assert {series.name: series.values.tolist() for series in found.series} == expected


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin"])
@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M%z", "%Y-%m-%d %H:%M %Z", "%Y-%m-%d,%H:%M"])
@pytest.mark.parametrize("order", [1, -1])
def test_every_hour_is_kept_when_the_clocks_go_back(read, zone, form, order):
    hours = pd.date_range("2023-10-27", "2023-11-08 22:00", freq="h", tz=zone)
    lines = [f"{hour:{form}},{place}" for place, hour in enumerate(hours)][::order]
    found = read(table(lines, "day,clock,y" if "," in form else "ds,y"))
    assert found.series[0].values.tolist() == list(range(len(hours)))
    (following,) = found.calendar.labels(found.ticks(found.series[0], len(hours), len(hours) + 1))
    assert following == hours[-1].strftime("2023-11-08 23:00:00" + form[14:])


def test_series_share_their_last_date_unless_they_have_plainly_ended(read):
    spans = {"steady": range(60), "also": range(60), "late": range(58), "slow": range(0, 41, 20), "gone": range(20)}
    found = read(table([f"{n},{DAYS[i]:%F},1" for n, span in spans.items() for i in span], "id,ds,y"), gaps="zero")
    assert {own.name: len(own.values) for own in found.series} == dict.fromkeys(spans, 60) | {"gone": 20}
    assert "1 series ended earlier" in found.account


def test_undated_products_and_a_year_in_each_row(read):
    found = read(table([f"{name},{value}" for name in "AB" for value in VALUES], "product,sales"))
    assert {own.name: own.values.tolist() for own in found.series} == {"A": VALUES, "B": VALUES}
    months = ",".join(f"{date:%b}" for date in DATES[:12])
    years = [f"{2020 + year},{','.join(map(str, VALUES[12 * year :][:12]))}" for year in range(3)]
    assert read(table(years, f"Year,{months}")).series[0].values.tolist() == VALUES


def test_a_workbook(read, tmp_path):
    path, sales = tmp_path / "sales.xlsx", pd.DataFrame({"month": DATES, "sales": [1.285, *VALUES[1:]]})
    sales.to_excel(path, index=False, startrow=2, startcol=1)
    assert (
        read_series(path, ForecastSettings()).to_bytes() == read(sales.to_csv(index=False), decimal="point").to_bytes()
    )
    with pd.ExcelWriter(path) as book:
        for name in "North", "South":
            sales.rename(columns={"sales": name}).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(UserError, match=r"North, South.*--sheet="):
        read_series(path, ForecastSettings())
    assert read_series(path, ForecastSettings(sheet="south")).series[0].name == "South"
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UserError, match="as a workbook"):
        read_series(path, ForecastSettings())


def test_a_name_keeps_its_symbols(read):
    assert read(table(CLEAN, "month,56 ㎡ № 2")).series[0].name == "56 ㎡ № 2"
