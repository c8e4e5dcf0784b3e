"""Text files as a stream of clean blocks. Every reader of text starts here."""

import codecs
import contextlib
import gzip
import io
import itertools
import os
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dist_ptb.errors import UserError
from dist_ptb.system.downloads import readable_path

BLOCK_BYTES = 1 << 20
_CR_ONLY_SPAN = 1 << 20  # Characters without an LF, after which a file is taken to have none
MAX_UNBROKEN = 10_000_000  # Characters in a line, or between spaces where lines may be cut
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE_END = re.compile(r"\r\r?\n")  # The second CR comes of converting a file twice.


@dataclass(frozen=True)
class Text:
    """Text that is in memory, which stands wherever a file's path does."""

    content: str = field(repr=False)
    name: str = "the given data"

    def __str__(self) -> str:
        return self.name


Source = str | Path | Text


def as_source(data: Any) -> Source:
    """A path stays a path. Lines, or one column of them, become `Text`."""
    if isinstance(data, str | os.PathLike | Text):
        return data if isinstance(data, Text) else os.fspath(data)
    if hasattr(data, "columns"):
        if len(data.columns) != 1:
            raise UserError(f"The DataFrame has {len(data.columns)} columns. Give the one that holds the text.")
        data = data.iloc[:, 0]
    lines = list(data) if isinstance(data, Iterable) else [data]
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise UserError(f"Line {number} of the data is a {type(line).__name__}, not a string.")
    return Text("".join(line.removesuffix("\n") + "\n" for line in lines))


def name_of(source: Source) -> str:
    return "standard input" if str(source) == "-" else str(source)


def suffix_of(source: Source) -> str:
    return Path(str(source).lower().removesuffix(".gz")).suffix


def normalised(text: str) -> str:
    """Text from Python or a command line, as it would be read from a file."""
    if not text.isascii() and _SURROGATE.search(text):
        raise UserError(f"{text[:40]!a} is not Unicode text: it holds a lone surrogate.")
    return unicodedata.normalize("NFC", _LINE_END.sub("\n", text).replace("\ufeff", ""))


def blocks(
    source: Source, encoding: str = "utf-8", whole_lines: bool = True, any_cr_ends_line: bool = False
) -> Iterator[str]:
    """Yields the text as it arrives, in NFC, with every line ended by one newline. `-` is standard input.

    Unless `whole_lines` is set, a long line may be cut just before white space. A bad line is refused only after
    the lines before it have been yielded.
    """
    pending, line = "", 1
    decoded = _decoded(source, "utf-8" if isinstance(source, Text) else encoding)
    for text in _with_newlines(decoded, any_cr_ends_line):
        bad = _NOT_TEXT.search(text) if "\0" in text or not text.isascii() else None
        pending += (text[: bad.start()] if bad else text).replace("\ufeff", "")
        cut = pending.rfind("\n") + 1
        if not cut and not whole_lines:
            cut = len(pending[: max(pending.rfind(" "), pending.rfind("\t"), 0)].rstrip())
        unbroken = pending.find("\n") if whole_lines and cut else len(pending) - cut
        if unbroken > MAX_UNBROKEN:
            what = "a line" if whole_lines else "text without white space"
            raise UserError(f"{name_of(source)}, line {line}: {what} is limited to {MAX_UNBROKEN:,} characters.")
        if cut:
            yield unicodedata.normalize("NFC", pending[:cut])
            line, pending = line + pending.count("\n", 0, cut), pending[cut:]
        if bad:
            raise _not_text(name_of(source), line, text, encoding)
    if pending:
        yield unicodedata.normalize("NFC", pending) + "\n"


def line_groups(path: Source, encoding: str = "utf-8") -> Iterator[list[str]]:
    """Yields the lines that have arrived so far, so that a pipe gets its answers without waiting."""
    return (block[:-1].split("\n") for block in blocks(path, encoding))


def _with_newlines(texts: Iterator[str], any_cr_ends_line: bool) -> Iterator[str]:
    """A CR alone ends a line only in a file that has no LF, so that lines are counted as `wc -l` counts them."""
    start = ""
    for text in texts:
        start += text
        if "\n" in text or len(start) >= _CR_ONLY_SPAN:
            break
    cr_ends_line = any_cr_ends_line or ("\n" not in start and "\r" in start.rstrip("\r"))
    held = ""
    for text in itertools.chain([start], texts):
        text = held + text
        whole = len(text.removesuffix("\r").removesuffix("\r"))  # An LF may follow.
        text, held = _LINE_END.sub("\n", text[:whole]), text[whole:]
        yield text.replace("\r", "\n") if cr_ends_line else text
    yield "\n" * (len(held) if cr_ends_line else bool(held))


def _decoded(path: Source, encoding: str) -> Iterator[str]:
    try:
        # Bytes that do not decode become surrogates, which lets the caller say where they are.
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        "".encode(encoding)  # Refuses codecs such as hex, which are not for text.
    except LookupError:
        raise UserError(f"--encoding={encoding} is not an encoding that Python knows.") from None
    try:
        with _open(path) as file:
            while chunk := file.read1(BLOCK_BYTES):
                yield decoder.decode(chunk)
            yield decoder.decode(b"", final=True)
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _open(path: Source) -> Any:
    if isinstance(path, Text):
        return io.BytesIO(path.content.encode(errors="surrogatepass"))
    if str(path) == "-":
        return contextlib.nullcontext(sys.stdin.buffer)
    path = readable_path(path)
    return gzip.open(path) if path.name.lower().endswith(".gz") else path.open("rb")


def _not_text(name: str, line: int, text: str, encoding: str) -> UserError:
    if text.startswith(("\udcff\udcfe", "\udcfe\udcff")):
        remedy = "It starts like UTF-16: pass --encoding=utf-16."
    elif "\0" in text:
        remedy = "It looks like a binary file. If it is UTF-16 text, pass --encoding=utf-16-le."
    else:
        remedy = "Find out which encoding it was saved in, and name that with --encoding."
    return UserError(f"{name}, line {line}: not {encoding} text. {remedy}")
