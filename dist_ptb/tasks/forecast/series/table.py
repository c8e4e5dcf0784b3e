"""Finds the table in a CSV or TSV file: its separator, its header, and the rows that hold data."""

import csv
import io
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dist_ptb.errors import UserError
from dist_ptb.tasks.forecast.series.numbers import is_blank, is_number
from dist_ptb.text import reading

MAX_CHARACTERS = 500_000_000
MAX_CELLS = 50_000_000
_HEAD_LINES = 200


@dataclass(frozen=True)
class Table:
    name: str
    separator: str
    cells: pd.DataFrame  # Strings, indexed by line number


def as_table(data: Any) -> reading.Source:
    """A DataFrame is read as the CSV file that it would be saved as, so that both give one result."""
    if not isinstance(data, pd.DataFrame | pd.Series):
        return reading.as_source(data)
    has_labels = any(data.index.names) or not pd.api.types.is_integer_dtype(data.index)
    return reading.Text(data.to_csv(index=has_labels), "the DataFrame")


def read_table(path: reading.Source, encoding: str) -> Table:
    name = reading.name_of(path)
    content = io.StringIO()
    for block in reading.blocks(path, encoding, any_cr_ends_line=True):
        if content.tell() + content.write(unicodedata.normalize("NFKC", block)) > MAX_CHARACTERS:
            raise UserError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters.")
    lines = content.getvalue().split("\n")
    try:
        separator = _separator([line for line in lines if line.strip()][:_HEAD_LINES])
        width = 1 + max(line.count(separator) for line in lines)
        if width * len(lines) > MAX_CELLS:
            raise UserError(f"{name} is over the limit of {MAX_CELLS:,} cells.")
        content.seek(0)
        options = {"skip_blank_lines": False, "na_filter": False, "skipinitialspace": True}
        cells = pd.read_csv(content, sep=separator, names=range(width), dtype=str, **options)
    except (csv.Error, ValueError) as error:
        raise UserError(f"{name} is not a table: {str(error).strip()}.") from None
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells.index += 1
    cells = cells.loc[(cells != "").any(axis=1)]
    return Table(name, separator, _below_header(cells.loc[:, (cells != "").any()], name))


def _separator(lines: list[str]) -> str:
    """The first that splits most lines alike. The comma comes last, since numbers hold commas too."""
    for separator in "\t;|,":
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        split = [row for row in rows if len(row) > 1]
        if 2 * len(split) <= len(rows):
            continue
        # Under a one-cell header, rows such as 3,5 are one column with decimal commas.
        is_decimal = separator == "," and len(rows[0]) == 1 and all(map(str.isdecimal, (row[1] for row in split)))
        if (
            is_decimal
            and Counter(map(len, split)).keys() == {2}
            and all(row[0].lstrip("-").isdecimal() for row in split)
        ):
            break
        return separator
    return "\t"


def _below_header(cells: pd.DataFrame, name: str) -> pd.DataFrame:
    head = cells.head(_HEAD_LINES)
    filled, has_digit = ~head.apply(is_blank), head.apply(lambda column: column.str.contains(r"\d"))
    numbers = head.apply(is_number)
    if not numbers.any(axis=None):
        raise UserError(f"{name} has 0 rows with numbers. Give a CSV or TSV file with a column of values.")
    # A row of data has digits wherever its column mostly does, and a number in the column that has most.
    wants_digit = has_digit.sum() > 0.8 * filled.sum()
    fits = (has_digit | ~filled).loc[:, wants_digit].all(axis=1)
    most_numeric = numbers.loc[:, numbers.sum() > 0.5 * filled.sum()]
    is_data = fits & most_numeric.any(axis=1) & fits.shift(-1, fill_value=True) & (head.iloc[:, 0] != "")
    first = is_data.idxmax() if is_data.any() else numbers.any(axis=1).idxmax()
    # Rows just above it with a date of the same shape are data too, even if their values are faulty.
    shapes = head.loc[:first, wants_digit & ~head.columns.isin(most_numeric.columns)].replace(r"\w+", "0", regex=True)
    is_dated = ((shapes == shapes.iloc[-1]) & has_digit.loc[:first, shapes.columns]).any(axis=1)
    first = min(is_dated.index[is_dated[::-1].cummin()[::-1]], default=first)

    above = head.loc[: first - 1]
    is_like_data = fits[above.index] & (above.iloc[:, 0] != "") & (filled.loc[above.index].sum(axis=1) < head.shape[1])
    widths = (above != "").sum(axis=1)[~is_like_data & ~above.iloc[:, 0].str.startswith("#")]
    body = cells.loc[first:]
    header = [""] * cells.shape[1]
    if len(widths) and 2 * widths.max() >= (body.iloc[0] != "").sum():
        header = list(cells.loc[widths[::-1].idxmax()])
        body = body[(body != header).any(axis=1)]  # Files that were joined repeat it.
    if any(header):
        _refuse_overflow(body, header, name)
    body = body.set_axis([label or f"column {place}" for place, label in enumerate(header, 1)], axis=1)
    if body.columns.has_duplicates:
        raise UserError(f"{name} has two columns called {body.columns[body.columns.duplicated()][0]!r}.")
    return body.loc[:, (body != "").any()]


def _refuse_overflow(body: pd.DataFrame, header: list[str], name: str) -> None:
    """An unquoted 1,234 spills into a column that has no name."""
    last_named = max(place for place, label in enumerate(header) if label)
    spilled = body.iloc[:, last_named + 1 :].apply(is_number).any(axis=1)
    if spilled.any():
        raise UserError(f"{name}, line {spilled.idxmax()}: more cells than the header has. Quote numbers with commas.")
