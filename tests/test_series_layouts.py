"""One known table, in many layouts, orders and spellings. Each is read equal to it or refused."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest

from dist_ptb.errors import UserError
from dist_ptb.tasks.forecast.series.reading import read_series
from dist_ptb.tasks.forecast.settings import ForecastSettings

NAMES = ["anvil", "bell 2", "chisel"]
FRENCH = "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.".split()  # noqa: SIM905
DAY_FORMS = ["%F", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%Y%m%d", "%d %B %Y", "%a, %b %d, %Y"]
# Each is the header and the spelling of one or more columns.
TIMES = {
    "MS": [{"date": form} for form in [*DAY_FORMS, "%Y-%m", "%b-%y", "%y-%b", "%Y%m", "%m/%Y", "%B %Y", "french"]]
    + [{"Year": "%Y", "Month": form} for form in ("%m", "%b")]
    + [{"année": "%Y", "mois": "%m"}],
    "W-MON": [{"date": form} for form in [*DAY_FORMS, "%G-W%V"]] + [{"week": "%G%V"}, {"year": "%G", "week": "%V"}],
    "D": [{"date": form} for form in [*DAY_FORMS, "%d-%b", "%d/%m", "%b %d"]]
    + [{"year": "%Y", "month": "%m", "day": "%d"}],
    "h": [{"date": form} for form in ("%F %T", "%FT%H:%MZ", "%m/%d/%Y %I:%M %p", "%F %T+09:00", "%d.%m.%Y %H:%M CET")]
    + [{"Date": "%F", "Time": "%H:%M"}, {"date": "%d/%m/%Y", "hour": "%H"}],
}
NUMBERS = [
    lambda x: f"{x:.10g}",
    lambda x: f"{x:,.10g}",
    lambda x: f"${x:,.2f}",
    lambda x: f"{x:.10g}".replace(".", ","),
    lambda x: f"{x:,.2f} €".translate(str.maketrans(",.", ".,")),
    lambda x: f"{x:,.10g} kr".translate(str.maketrans(",.", " ,")),
]


def written(chance):
    frequency = chance.choice(list(TIMES))
    start = pd.Timestamp("2016-01-01") + pd.Timedelta(days=chance.randrange(2000))
    dates = pd.date_range(start, periods=chance.choice([10, 26, 75]), freq=frequency)
    cents = chance.choice([1, 100])
    truth = {name: [chance.randrange(300 * cents, 3000 * cents) / cents for _ in dates] for name in NAMES}
    forms, number = chance.choice(TIMES[frequency]), chance.choice(NUMBERS)
    header = [
        chance.choice([name, name.upper(), "When"]) if len(forms) == 1 and name == "date" else name for name in forms
    ]
    times = [
        [f"{FRENCH[d.month - 1]} {d.year}" if f == "french" else f"{d:{f}}" for f in forms.values()] for d in dates
    ]
    order = list(range(len(dates)))[:: chance.choice([1, -1])]
    layout = chance.choice(["wide", "long", "across"][: 2 + (len(forms) == 1 and "week" not in forms)])
    if layout == "wide":
        rows = [[*header, *NAMES], *([*times[i], *(number(truth[name][i]) for name in NAMES)] for i in order)]
    elif layout == "long":
        rows = [["product", *header, "units"], *([n, *times[i], number(truth[n][i])] for i in order for n in NAMES)]
    else:
        rows = [
            ["product", *(times[i][0] for i in order)],
            *([n, *(number(truth[n][i]) for i in order)] for n in NAMES),
        ]
    if chance.random() < 0.2:
        rows[1:] = chance.sample(rows[1:], len(rows) - 1)
    if chance.random() < 0.3:
        rows.append(["Total", *("" if name in (*header, "product") else number(99) for name in rows[0][1:])])
    if chance.random() < 0.3:
        rows.insert(chance.randrange(1, len(rows)), [""] * len(rows[0]))
    if chance.random() < 0.3:
        rows[:0] = [["Sales report 2024"], []]
    out = io.StringIO()
    csv.writer(out, delimiter=chance.choice(",;\t|"), lineterminator=chance.choice(["\n", "\r\n", "\r"])).writerows(
        rows
    )
    return chance.choice(["", "\ufeff"]) + out.getvalue(), dates, truth


@pytest.mark.parametrize("seed", range(4))
def test_each_saving_is_read_equal_or_refused(tmp_path, seed):
    chance, equal = random.Random(seed), 0
    for _ in range(30):
        content, dates, truth = written(chance)
        (tmp_path / "table.csv").write_bytes(content.encode())
        try:
            found = read_series(tmp_path / "table.csv", ForecastSettings())
        except UserError:
            continue
        assert {own.name: own.values.tolist() for own in found.series} == truth, content
        for own in found.series:
            assert np.array_equal(found.calendar.times(found.ticks(own, 0, len(dates))), dates), content
        equal += 1
    assert equal >= 18  # Refusing everything would not do.
