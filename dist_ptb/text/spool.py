"""A corpus's clean text in one scratch file, from which any part can be held out, sampled or read again."""

import bisect
import hashlib
import math
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO

from dist_ptb.errors import UserError
from dist_ptb.text import reading, records
from dist_ptb.text.splits import HELD_OUT_SHARE, shared_text

MAX_HELD_OUT_BYTES = 1_000_000
_MOST_HELD_OUT_BLOCKS = 32
_SAMPLED_AT_ONCE = 1 << 14
# The places to cut, from the best: after a line, before a space, before a character
_CUTS = [re.compile(pattern) for pattern in (rb"(?<=\n)", rb"(?<=\S)(?= )", rb"(?=[^\x80-\xbf])")]


class Spool:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.parts: dict[str, list[range]] = {}  # Each split's bytes
        self.overlap = ""  # Says which splits share their text, if any do
        self._document_ends = array("q", [0])
        self._split_of_content: dict[bytes, str] = {}

    def fill(self, sources: Mapping[str, Sequence[reading.Source]], encoding: str, field: str) -> None:
        """Reads each split's files, and holds out the splits that are missing."""
        for split, documents in sources.items():
            self.add(split, {source: records.documents(source, encoding, field) for source in documents})
        if missing := [split for split in ("valid", "test") if split not in sources]:
            self._hold_out(missing)

    def add(self, split: str, contents: Mapping[reading.Source, Iterable[Iterable[str]]]) -> None:
        """`contents` has each file's documents, and each document's blocks."""
        start, is_blank = self._file.tell(), True
        for documents in contents.values():
            digest, size = hashlib.sha256(), 0
            for document in documents:
                for block in document:
                    self._file.write(content := block.encode())
                    digest.update(unspaced := content.translate(None, b" \t\n"))
                    size += len(unspaced)
                self._document_ends.append(self._file.tell())
            if size and (other := self._split_of_content.setdefault(digest.digest(), split)) != split:
                self.overlap = shared_text(other, split)
            is_blank = is_blank and not size
        if is_blank:
            what = f"{next(iter(contents))} is" if len(contents) == 1 else f"The files of the {split} split are"
            raise UserError(f"{what} empty: there are 0 words.")
        self.parts[split] = [range(start, self._file.tell())]

    def size(self, split: str) -> int:
        return sum(map(len, self.parts[split]))

    def blocks(self, split: str) -> Iterator[str]:
        for part in self.parts[split]:
            start = part.start
            while start < part.stop:
                stop = start + reading.BLOCK_BYTES
                stop = part.stop if stop >= part.stop else self._cut_near(stop, range(start + 1, part.stop + 1))
                yield self._read(start, stop).decode()
                start = stop

    def sample(self, most: int) -> Iterator[str]:
        """About `most` bytes from all through the training text."""
        if self.size("train") <= most:
            yield from self.blocks("train")
            return
        for part in self.parts["train"]:
            for start in part[:: _SAMPLED_AT_ONCE * self.size("train") // most]:
                yield self._read(start, min(start + _SAMPLED_AT_ONCE, part.stop)).decode(errors="ignore")

    def _hold_out(self, splits: list[str]) -> None:
        """The splits take turns to have a block, at even distances through the training text."""
        (whole,) = self.parts["train"]
        size = min(int(HELD_OUT_SHARE * len(whole)), MAX_HELD_OUT_BYTES)
        if size < 8:
            raise UserError(f"The text has only {len(whole)} bytes: too few to hold out a {splits[0]} split.")
        count = min(math.isqrt(size // 50) + 1, _MOST_HELD_OUT_BLOCKS)
        length, turns = size // count, count * splits
        self.parts |= {split: [] for split in ("train", *splits)}
        position = whole.start
        for turn, split in enumerate(turns):
            aim = whole.start + len(whole) * (2 * turn + 1) // (2 * len(turns))
            start = self._cut_near(aim, range(aim - length, aim + length))
            stop = self._cut_near(start + length, range(start + length // 2, start + 2 * length))
            self.parts["train"].append(range(position, start))
            self.parts[split].append(range(start, stop))
            position = stop
        self.parts["train"].append(range(position, whole.stop))

    def _cut_near(self, aim: int, allowed: range) -> int:
        """The nearest end of a document, or else the nearest of the best kind of place."""
        reach = 1 << 16
        allowed = range(max(allowed.start, aim - reach), min(allowed.stop, aim + reach))
        after = bisect.bisect(self._document_ends, aim)
        places = [end for end in self._document_ends[after - 1 : after + 1] if end in allowed]
        content = b"" if places else self._read(allowed.start - 1, allowed.stop)
        for pattern in _CUTS:
            places = places or [allowed.start - 1 + found.start() for found in pattern.finditer(content, 1)]
        return min(places, key=lambda place: abs(place - aim))

    def _read(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        return self._file.read(stop - start)
