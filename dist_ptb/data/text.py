"""Text files as a stream of clean blocks, and blocks as tokens. Every reader of text starts here."""

import codecs
import contextlib
import gzip
import io
import re
import sys
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dist_ptb.errors import UserError

END = "<eos>"
UNKNOWN = "<unk>"
SPACE = "▁"  # Stands for white space among characters, so that every token is visible.

BLOCK_BYTES = 1 << 20
MAX_UNBROKEN = 10_000_000  # Characters in a line, or between spaces where lines may be cut
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def blocks(path: str | Path, encoding: str = "utf-8", whole_lines: bool = True) -> Iterator[str]:
    """Yields the text as it arrives, in NFC, with every line ended by one newline. `-` is standard input.

    Unless `whole_lines` is set, a long line may be cut just before a word.
    """
    name = "standard input" if str(path) == "-" else path
    pending, line = "", 1
    for text in _decoded(path, encoding):
        if ("\0" in text or not text.isascii()) and (bad := _NOT_TEXT.search(text)):
            raise _not_text(name, line + text.count("\n", 0, bad.start()), text, encoding)
        line += text.count("\n")
        pending += text.replace("\ufeff", "")
        cut = pending.rfind("\n") + 1
        if not cut and not whole_lines and len(parts := pending.rsplit(None, 1)) == 2:
            cut = len(parts[0])
        if cut:
            yield unicodedata.normalize("NFC", pending[:cut])
            pending = pending[cut:]
        if len(pending) > MAX_UNBROKEN:
            what = "a line" if whole_lines else "text without white space"
            raise UserError(f"{name}, line {line}: {what} is limited to {MAX_UNBROKEN:,} characters.")
    if pending:
        yield unicodedata.normalize("NFC", pending) + "\n"


def line_groups(path: str | Path, encoding: str = "utf-8") -> Iterator[list[str]]:
    """Yields the lines that have arrived so far, so that a pipe gets its answers without waiting."""
    return (block[:-1].split("\n") for block in blocks(path, encoding))


def read_lines(path: str | Path, encoding: str = "utf-8") -> list[str]:
    return [line for group in line_groups(path, encoding) for line in group]


def split(line: str, tokens: str) -> list[str]:
    """The words or characters of one line."""
    words = unicodedata.normalize("NFC", line).split()
    return words if tokens == "word" else list(SPACE.join(words))


def token_stream(text_blocks: Iterator[str], tokens: str) -> Iterator[list[str]]:
    """The tokens of each of `blocks`, with END after each line that is not blank."""
    line_is_open = False
    cut: Callable[[str], list[str]] = str.split if tokens == "word" else partial(split, tokens=tokens)
    for block in text_blocks:
        *lines, rest = block.split("\n")
        found = [SPACE] if line_is_open and tokens == "char" else []
        for line in lines:
            if own := cut(line):
                found += own
                found.append(END)
        found += cut(rest)
        line_is_open = bool(rest)
        yield found


def _decoded(path: str | Path, encoding: str) -> Iterator[str]:
    try:
        # Bytes that do not decode become surrogates, which lets the caller say where they are.
        characters = codecs.getincrementaldecoder(encoding)("surrogateescape")
        "".encode(encoding)  # Refuses codecs such as hex, which are not for text.
    except LookupError:
        raise UserError(f"--encoding={encoding} is not an encoding that Python knows.") from None
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    try:
        with _open(path) as file:
            while chunk := file.read1(BLOCK_BYTES):
                yield decoder.decode(chunk)
            yield decoder.decode(b"", final=True)
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _open(path: str | Path) -> Any:
    if str(path) == "-":
        return contextlib.nullcontext(sys.stdin.buffer)
    return gzip.open(path) if str(path).lower().endswith(".gz") else open(path, "rb")


def _not_text(name: str | Path, line: int, text: str, encoding: str) -> UserError:
    if text.startswith(("\udcff\udcfe", "\udcfe\udcff")):
        remedy = "It starts like UTF-16: pass --encoding=utf-16."
    elif "\0" in text:
        remedy = "It looks like a binary file. If it is UTF-16 text, pass --encoding=utf-16-le."
    else:
        remedy = "Name its encoding: --encoding=cp1252 reads Western text from Windows."
    return UserError(f"{name}, line {line}: not {encoding} text. {remedy}")
