"""Tokenizers that give the text back exactly. What has no token of its own is spelt in bytes."""

import codecs
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from dist_ptb.errors import UserError
from dist_ptb.text.tokenizers.base import END_ID, Tokenizer
from dist_ptb.text.vocabulary import END, SPACE, UNKNOWN, Encoded, Vocabulary, character_named, visible

BYTE_NAMES = [f"<0x{byte:02X}>" for byte in range(256)]
FIRST_BYTE = 2
RESERVED = FIRST_BYTE + len(BYTE_NAMES)  # Ids before the first learned token
_WORD = re.compile(r"\S+|\n")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class Lossless(Tokenizer):
    line_prefix = ""  # Stands before each line that is not empty, and is not part of the text

    def __init__(self, vocabulary: Vocabulary, pieces: Sequence[str]) -> None:
        """`pieces` are the texts of the learned tokens."""
        super().__init__(vocabulary)
        self.spellings = [b"", b"\n", *(bytes([byte]) for byte in range(256)), *(piece.encode() for piece in pieces)]

    def encode_lines(self, lines: Sequence[str]) -> list[Encoded]:
        ids, unknown = self.encode("".join(f"{line}\n" for line in lines))
        last_marks = np.cumsum([line.count("\n") + 1 for line in lines], dtype=int) - 1
        ends = (np.flatnonzero(ids == END_ID)[last_marks] + 1).tolist()
        return [Encoded(ids[start:end], unknown[start:end]) for start, end in pairwise([0, *ends])]

    def decode_stream(self, groups: Iterable[Iterable[int]], starts_line: bool = True) -> Iterator[str]:
        # Only a model's own output can hold bytes that are no character.
        characters, prefix = codecs.getincrementaldecoder("utf-8")("ignore"), self.line_prefix.encode()
        for ids in groups:
            pieces = []
            for index in ids:
                pieces.append(self.spellings[index].removeprefix(prefix) if starts_line else self.spellings[index])
                starts_line = index == END_ID
            yield characters.decode(b"".join(pieces))

    def words(self, text: str, ids: np.ndarray) -> tuple[list[str], np.ndarray]:
        """A token belongs to the first word that ends after the token begins, so a space goes with the next word."""
        text = "\n".join(self.prefixed(text.split("\n")))
        found = list(_WORD.finditer(text))
        bounds = [0, *(word.end() for word in found)]
        word_ends = np.cumsum([len(text[start:end].encode()) for start, end in pairwise(bounds)])
        starts = np.cumsum(self._lengths[ids]) - self._lengths[ids]
        owners = np.searchsorted(word_ends, starts, "right").clip(max=len(found) - 1)
        return [END if word[0] == "\n" else word[0] for word in found][: owners.max(initial=-1) + 1], owners

    def shown_tokens(self) -> list[str]:
        return [*self.vocabulary.words[:RESERVED], *(spelling.decode() for spelling in self.spellings[RESERVED:])]

    def unprintable(self) -> list[int]:
        return [index for index, text in enumerate(self.spellings) if index != END_ID and _is_unprintable(text)]

    def prefixed(self, lines: list[str], starts_line: bool = True) -> list[str]:
        return [self.line_prefix + line if line and (i or starts_line) else line for i, line in enumerate(lines)]

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.array([len(spelling) for spelling in self.spellings])


class Characters(Lossless):
    unit = "characters"

    def __init__(self, vocabulary: Vocabulary) -> None:
        characters = [character_named(name) for name in vocabulary.words[RESERVED:]]
        super().__init__(vocabulary, characters)
        self._ids = np.full(sys.maxunicode + 1, -1, np.int32)
        self._ids[[ord(character) for character in characters]] = range(RESERVED, len(vocabulary))
        self._ids[ord("\n")] = END_ID

    @classmethod
    def learn(cls, blocks: Iterable[str], size: int, min_count: int) -> Self:
        if size <= RESERVED:
            raise UserError(f"--vocab_size={size} cannot hold the 256 bytes and the text's characters.")
        counts = np.zeros(sys.maxunicode + 1, np.int64)
        for block in blocks:
            found = np.bincount(_code_points(block))
            counts[: len(found)] += found
        counts[[ord("\n"), ord(SPACE)]] = 0  # A space has that name already.
        by_name = {visible(chr(code)): int(counts[code]) for code in np.flatnonzero(counts)}
        commonest = Vocabulary.from_counts(by_name, size - len(BYTE_NAMES), min_count).ordinary
        return cls(Vocabulary([UNKNOWN, END, *BYTE_NAMES, *commonest]))

    def encode(self, text: str, starts_line: bool = True) -> Encoded:
        ids = self._ids[_code_points(text)]
        if (ids < 0).any():
            content = np.frombuffer(text.encode(), np.uint8)
            is_first = content & 0xC0 != 0x80  # Of its character's bytes
            of_bytes = ids[np.cumsum(is_first) - 1]
            ids = np.where(of_bytes < 0, content + np.int32(FIRST_BYTE), of_bytes)[is_first | (of_bytes < 0)]
        return Encoded(ids, np.zeros(len(ids), bool))


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.int32)


def _is_unprintable(spelling: bytes) -> bool:
    return not spelling or bool(_CONTROL.search(spelling))
