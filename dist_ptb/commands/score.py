"""Usage: dist-ptb score RUN [FILE] [FLAGS]

Prints each line's natural log-probability, including its first word and its end. Without FILE, it reads standard input.
Given JSON Lines or a table, it scores each record's text and keeps the other fields.
"""

import csv
import json
import sys
from collections.abc import Iterator
from itertools import tee
from typing import Any

from dist_ptb.commands import cli
from dist_ptb.errors import UserError
from dist_ptb.system.spreadsheets import as_text
from dist_ptb.system.streams import warn
from dist_ptb.text import reading, records

_RECORDS_AT_ONCE = 4096
_WORD_COLUMNS = ("line", "position", "word", "surprisal", "unknown")
_LINE_COLUMNS = ("log_prob", "words", "unknown_words")


def main() -> None:
    (run, *file), flags = cli.parse(
        __doc__,
        range(1, 3),
        json=(False, "Print a JSON object for each line, with log_prob, words and unknown_words."),
        per_word=(False, "Print a table of each word's surprisal in bits."),
        context=(False, "Carry the state from line to line."),
        encoding=cli.ENCODING,
        text_field=cli.TEXT_FIELD,
        cell=cli.CELL,
    )
    from dist_ptb.api import load

    model, source = load(run, "language", cell=flags.cell or None), file[0] if file else "-"
    has_records = records.has_records(source, flags.text_field)
    groups, copies = tee(_groups(source, flags.encoding, flags.text_field, has_records))
    answers = model.score_groups(([record.text for record in group] for group in groups), flags.context)
    table = _Table(_WORD_COLUMNS if flags.per_word else _LINE_COLUMNS)
    is_plain = not (flags.json or flags.per_word or has_records)
    line = unknown = 0
    for scores, group in zip(answers, copies, strict=True):
        for score, record in zip(scores, group, strict=True):
            line, unknown = line + 1, unknown + score.unknown_words
            if flags.json:
                result = {name: getattr(score, name) for name in _LINE_COLUMNS}
                result |= {"tokens": [word._asdict() for word in score.per_word()]} if flags.per_word else {}
                print(_encodable(json.dumps(result | _renamed(record.others, result), ensure_ascii=False)))
            elif flags.per_word:
                words = enumerate(score.per_word(), 1)
                rows = [[line, place, as_text(w.word), f"{w.surprisal:.4f}", int(w.unknown)] for place, w in words]
                table.write(rows, record.others)
            elif has_records:
                table.write([[f"{score.log_prob:.4f}", score.words, score.unknown_words]], record.others)
            else:
                print(f"{score.log_prob:.4f}")
        sys.stdout.flush()
    if flags.per_word and not flags.json:
        table.write([], {})
    if is_plain and unknown:
        warn(f"{unknown:,} words were unknown, which flatters their lines. --json counts them for each line.")


def _groups(source: str, encoding: str, field: str, has_records: bool) -> Iterator[list[records.Record]]:
    if not has_records:
        yield from ([records.Record(line, {}) for line in lines] for lines in reading.line_groups(source, encoding))
        return
    group = []
    try:
        for record in records.read_records(source, encoding, field):
            group.append(record)
            if len(group) == _RECORDS_AT_ONCE:
                yield group
                group = []
    except UserError:  # The records before a bad one are answered first.
        yield group
        raise
    yield group


class _Table:
    """Our columns, then the other fields of the first record."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self._columns = columns
        self._others: list[str] | None = None
        self._writer = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")

    def write(self, rows: list[list[Any]], others: dict[str, Any]) -> None:
        others = _renamed(others, self._columns)
        if self._others is None:
            self._others = list(others)
            self._writer.writerow([*self._columns, *map(_cell, others)])
        kept = [_cell(others.get(name, "")) for name in self._others]
        self._writer.writerows(row + kept for row in rows)


def _renamed(others: dict[str, Any], ours: Any) -> dict[str, Any]:
    return {f"input_{name}" if name in ours else name: value for name, value in others.items()}


def _encodable(text: str) -> str:
    """A field of JSON can hold a lone surrogate."""
    return text.encode(errors="backslashreplace").decode()


def _cell(value: Any) -> str:
    text = _encodable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return text if text.removeprefix("-").replace(".", "", 1).isdigit() else as_text(text)
