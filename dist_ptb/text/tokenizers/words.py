"""Tokenizers that keep neither spacing nor blank lines, and to which some tokens are unknown."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from dist_ptb.errors import UserError
from dist_ptb.text.tokenizers.base import Tokenizer
from dist_ptb.text.vocabulary import END, SPACE, Encoded, Vocabulary

MAX_DISTINCT = 20_000_000


class Words(Tokenizer):
    """Whatever stands between white space."""

    unit = "words"
    separator = " "

    @classmethod
    def learn(cls, blocks: Iterable[str], size: int, min_count: int) -> Self:
        counts: Counter[str] = Counter()
        for tokens in cls.split_stream(blocks):
            counts.update(tokens)
            if len(counts) > MAX_DISTINCT:
                raise UserError(f"The text has over {MAX_DISTINCT:,} distinct words. Try --tokens=subword.")
        return cls(Vocabulary.from_counts(counts, size, min_count))

    @classmethod
    def split_stream(cls, blocks: Iterable[str]) -> Iterator[list[str]]:
        starts_line = True
        for block in blocks:
            yield cls.split(block, starts_line)
            starts_line = block.endswith("\n")

    @classmethod
    def split(cls, text: str, starts_line: bool = True) -> list[str]:
        """END follows each line that is not blank."""
        *lines, rest = text.split("\n")
        found = []
        for line in lines:
            tokens = cls._cut(line, starts_line)
            if tokens or not starts_line:
                found += tokens
                found.append(END)
            starts_line = True
        return found + cls._cut(rest, starts_line)

    def encode(self, text: str, starts_line: bool = True) -> Encoded:
        return self.vocabulary.encode(self.split(text, starts_line))

    def decode_stream(self, groups: Iterable[Iterable[int]], starts_line: bool = True) -> Iterator[str]:
        starts_line = True  # It is the caller who knows whether its own text ends in a space.
        for ids in groups:
            pieces = []
            for token in (self.vocabulary.words[index] for index in ids):
                pieces.append("\n" if token == END else ("" if starts_line else self.separator) + self._spelt(token))
                starts_line = token == END
            yield "".join(pieces)

    def tokens(self, text: str, ids: np.ndarray) -> list[str]:
        return self.split(text)[: len(ids)]  # As the user wrote them, known or not

    @staticmethod
    def _cut(line: str, starts_line: bool) -> list[str]:
        return line.split()

    @staticmethod
    def _spelt(token: str) -> str:
        return token


class SpacedCharacters(Words):
    """The characters of release 0.1.0, whose stored runs keep them: any run of white space is one token."""

    unit = "characters"
    separator = ""

    @staticmethod
    def _cut(line: str, starts_line: bool) -> list[str]:
        words = line.split()
        return list(SPACE.join(words if starts_line or not words else ["", *words]))

    @staticmethod
    def _spelt(token: str) -> str:
        return token.replace(SPACE, " ")
