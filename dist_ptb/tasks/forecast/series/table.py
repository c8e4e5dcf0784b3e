"""Finds the table in a CSV, TSV or Excel file: its separator, its header, and the rows that hold data."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dist_ptb.errors import UserError
from dist_ptb.system.downloads import readable_path
from dist_ptb.tasks.forecast.series.numbers import is_blank, is_number
from dist_ptb.tasks.forecast.settings import ForecastSettings
from dist_ptb.text import reading

MAX_CHARACTERS = 500_000_000
MAX_CELLS = 50_000_000
_HEAD_LINES = 200
# Unusual spaces, and full-width digits and signs. The rest of a name stays as it was written.
_WIDE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000\uff01-\uff20\uffe0-\uffe6]+")


@dataclass(frozen=True)
class Table:
    name: str
    separator: str  # Empty where a program wrote the numbers, so that their decimal mark is a point
    cells: pd.DataFrame  # Strings, indexed by line number


def as_table(data: Any) -> reading.Source:
    """A DataFrame is read as the CSV file that it would be saved as, so that both give one result."""
    if not isinstance(data, pd.DataFrame | pd.Series):
        return reading.as_source(data)
    has_labels = any(data.index.names) or not pd.api.types.is_integer_dtype(data.index)
    frame = pd.DataFrame(data)
    frame = frame.add_prefix("column ") if list(frame.columns) == list(range(frame.shape[1])) else frame
    return reading.Text(frame.to_csv(index=has_labels), "the DataFrame")


def read_table(path: reading.Source, settings: ForecastSettings) -> Table:
    name = reading.name_of(path)
    if reading.suffix_of(path) in (".xlsx", ".xlsm"):
        path = _sheet(str(path), settings.sheet)
    content = io.StringIO()
    for block in reading.blocks(path, settings.encoding, any_cr_ends_line=True):
        content.write(_WIDE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), block))
        if content.tell() > MAX_CHARACTERS:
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
    if len(cells) < len(lines) - 1:  # Some quoted cells span lines.
        spans = cells.apply(lambda column: column.str.count("\n")).sum(axis=1).to_numpy()
        cells.index += spans.cumsum() - spans
        _refuse_stray_quotes(lines, dict(zip(cells.index[spans > 0], spans[spans > 0], strict=True)), separator, name)
    cells = cells.loc[(cells != "").any(axis=1)]
    cells = _below_header(cells.loc[:, (cells != "").any()], name)
    return Table(name, "" if isinstance(path, reading.Text) else separator, cells)


def _sheet(path: str, wanted: str) -> reading.Text:
    try:
        with zipfile.ZipFile(readable_path(path)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_CHARACTERS:
                raise UserError(f"{path} is over the limit of {MAX_CHARACTERS:,} characters.")
        with pd.ExcelFile(readable_path(path), "openpyxl") as book:
            names = [str(name) for name in book.sheet_names]
            filled = [
                name for name in names if not pd.read_excel(book, name, header=None, nrows=_HEAD_LINES).empty
            ] or names
            chosen = [name for name in names if name.casefold() == wanted.casefold()] if wanted else filled
            if len(chosen) != 1:
                raise UserError(f"{path} has the sheets {', '.join(filled)}. Name one, as in --sheet={filled[0]!r}.")
            cells = pd.read_excel(book, chosen[0], header=None, dtype=object, na_filter=False)
    except UserError:
        raise
    except Exception as error:  # A damaged workbook fails in its archive, its XML or its values.
        raise UserError(f"Cannot read {path} as a workbook: {getattr(error, 'strerror', None) or error}.") from None
    return reading.Text(cells.to_csv(sep="\t", header=False, index=False), path)


def _refuse_stray_quotes(lines: list[str], spans: dict[int, int], separator: str, name: str) -> None:
    """A note may span lines, but those lines do not look like rows."""
    for first, count in spans.items():
        cells = lines[first - 1].count(separator)
        if any(line.count(separator) >= cells > 0 and re.search(r"\d", line) for line in lines[first : first + count]):
            raise UserError(f"{name}: stray quotes join lines {first} to {first + count} into one cell. Remove them.")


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
    numbers = numbers if numbers.any(axis=None) else head.apply(is_number, with_unit=True)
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
    elif _is_header(cells.loc[first], name):
        header, body = list(cells.loc[first]), body[1:]
    if any(header):
        _refuse_overflow(body, header, name)
    body = body.set_axis([label or f"column {place}" for place, label in enumerate(header, 1)], axis=1)
    if body.columns.has_duplicates:
        raise UserError(f"{name} has two columns called {body.columns[body.columns.duplicated()][0]!r}.")
    return body.loc[:, (body != "").any()]


def _is_header(row: pd.Series, name: str) -> bool:
    """Of a first row with numbers, and no header above it. They may be periods, as in 2021, 2022, 2023."""
    numbers = row[is_number(row)]
    if len(numbers) < 2 or not numbers.str.fullmatch(r"\d{1,8}").all():
        return False
    steps = numbers.astype(int).diff().dropna()
    if len(steps) > 1 and numbers.str.fullmatch(r"(19|20)\d\d(\d\d){0,2}").all() and (steps.abs() == 1).mean() > 0.6:
        return True
    if (steps == 1).all():
        raise UserError(f"{name}, line {row.name} could be a header or data. Give the columns a header of words.")
    return False


def _refuse_overflow(body: pd.DataFrame, header: list[str], name: str) -> None:
    """An unquoted 1,234 spills into a column that has no name."""
    last_named = max(place for place, label in enumerate(header) if label)
    spilled = body.iloc[:, last_named + 1 :].apply(is_number).any(axis=1)
    if spilled.any():
        raise UserError(f"{name}, line {spilled.idxmax()}: more cells than the header has. Quote numbers with commas.")
