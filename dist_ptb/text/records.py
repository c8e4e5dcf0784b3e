"""Text in one field of JSON Lines, or in one column of a table."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dist_ptb.errors import UserError
from dist_ptb.text import reading

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
USUAL_FIELD = "text"
_SEPARATORS = "\t;,|"
_TITLE_LINES = 20  # At most this many may stand above a table's header.

Lines = Iterator[tuple[int, str]]  # With their numbers


class Record(NamedTuple):
    text: str
    others: dict[str, Any]


def has_records(source: reading.Source, field: str) -> bool:
    return not isinstance(source, reading.Text) and (bool(field) or reading.suffix_of(source) in SUFFIXES)


def documents(source: reading.Source, encoding: str, field: str) -> Iterator[Iterable[str]]:
    """Each record of a file, or else all of its plain text, as blocks that end with a newline."""
    if not has_records(source, field):
        yield reading.blocks(source, encoding, whole_lines=False)
        return
    for record in read_records(source, encoding, field):
        if record.text:
            yield [record.text.removesuffix("\n") + "\n"]


def running_text(source: reading.Source, encoding: str, field: str) -> Iterator[str]:
    """The documents, one after another, in blocks that are long enough to score quickly."""
    waiting, size = [], 0
    for block in itertools.chain.from_iterable(documents(source, encoding, field)):
        waiting.append(block)
        size += len(block)
        if size >= reading.BLOCK_BYTES // 2:
            yield "".join(waiting)
            waiting, size = [], 0
    yield "".join(waiting)


def read_records(source: reading.Source, encoding: str, field: str) -> Iterator[Record]:
    name = reading.name_of(source)
    lines: Lines = enumerate(itertools.chain.from_iterable(reading.line_groups(source, encoding)), 1)
    for number, line in lines:
        if line.strip():
            is_json = line.lstrip().startswith("{") or "json" in reading.suffix_of(source)
            read = _from_json if is_json else _from_table
            yield from read(itertools.chain([(number, line)], lines), name, field or USUAL_FIELD)
            return


def _from_json(lines: Lines, name: str, field: str) -> Iterator[Record]:
    for number, line in lines:
        if not line.strip():
            continue
        try:
            record = {**json.loads(line)}
        except ValueError, TypeError, RecursionError:
            raise UserError(f"{name}, line {number}: not a JSON object. JSON Lines has one on each line.") from None
        if (key := _matching(record, field)) is None:
            raise _no_such_field(f"{name}, line {number}", field, record)
        text = record.pop(key)
        if not isinstance(text, str | None):
            raise UserError(f"{name}, line {number}: the field {key} holds a {type(text).__name__}, not text.")
        try:
            yield Record(reading.normalised(text or ""), record)
        except UserError as error:
            raise UserError(f"{name}, line {number}: {error}") from None


def _from_table(lines: Lines, name: str, field: str) -> Iterator[Record]:
    csv.field_size_limit(reading.MAX_UNBROKEN)
    header_line, separator, header = _header(lines, name, field)
    key = _matching(header, field)
    if header.count(key) > 1:
        raise UserError(f"{name} has two columns named {key}. Rename one.")
    # A repeated name would lose a column.
    header = [column if header.index(column) == i else f"{column}_{i + 1}" for i, column in enumerate(header)]
    # To the csv module a stray CR would end the row.
    rows = csv.reader((line.replace("\r", " ") + "\n" for _, line in lines), delimiter=separator, strict=True)
    start = header_line + 1
    try:
        for cells in rows:
            if any(cell.strip() for cell in cells):
                if any(cells[len(header) :]):
                    raise csv.Error(f"the row has {len(cells)} cells and the header has {len(header)}")
                record = dict(zip(header, itertools.chain(cells, itertools.repeat("")), strict=False))
                yield Record(record.pop(key), record)
            start = header_line + rows.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {start}: {error}. Put a text that holds {separator!r} or a quote between double quotes, "
            "and double each quote inside it."
        ) from None


def _header(lines: Lines, name: str, field: str) -> tuple[int, str, list[Any]]:
    """The first line that names the field: its number, its separator and its names."""
    widest: list[str] = []
    for number, line in itertools.islice(lines, _TITLE_LINES):
        readings = {mark: next(csv.reader([line.replace("\r", " ")], delimiter=mark), []) for mark in _SEPARATORS}
        for separator, cells in sorted(readings.items(), key=lambda item: -len(item[1])):
            names = [cell.strip() for cell in cells]
            if _matching(names, field) is not None:
                # One column has no separator, but its cells may still be quoted.
                return number, separator if len(names) > 1 else "\0", names
            widest = names if len(widest) < 2 and len(names) > len(widest) else widest
    raise _no_such_field(name, field, widest)


def _matching(names: Iterable[str], field: str) -> Any:
    alike = [name for name in names if name.casefold() == field.casefold()]
    return field if field in alike else alike[0] if len(set(alike)) == 1 else None


def _no_such_field(place: str, field: str, names: Iterable[str]) -> UserError:
    listed = ", ".join(name[:30] for name in itertools.islice(names, 12))
    return UserError(
        f"{place}: no field is named {field}. Name the one that holds the text with --text_field: {listed}."
    )
