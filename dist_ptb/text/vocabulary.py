"""The mapping between tokens and ids."""

import re
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from dist_ptb.errors import UserError

END = "<eos>"
UNKNOWN = "<unk>"
SPACE = "▁"  # Stands for a space, so that every token is visible.
_INVISIBLE = re.compile(r"[\s\x00-\x1f\x7f\ufeff]")
_CODE = re.compile(r"<U\+([0-9A-F]{4})>")


class Encoded(NamedTuple):
    ids: np.ndarray
    unknown: np.ndarray  # Which tokens the vocabulary lacks. A literal <unk> in the text is a known word.


class Vocabulary:
    def __init__(self, words: Sequence[str], end: str = END) -> None:
        self.words = list(words)
        self.ids = {word: index for index, word in enumerate(words)}
        if end not in self.ids or UNKNOWN not in self.ids:
            raise UserError(f"The vocabulary is damaged: it lacks {end} or {UNKNOWN}.")
        self.end, self.unknown = self.ids[end], self.ids[UNKNOWN]

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], size: int, min_count: int) -> Vocabulary:
        """The commonest words by falling count, ties in alphabetical order, always with END and UNKNOWN."""
        # A model learns what <unk> means only if some of its training words are unknown.
        min_count = min_count or (1 if counts.get(UNKNOWN) else 2)

        def rank(word: str) -> tuple[int, str]:
            return -counts.get(word, 0), word

        common = [word for word, count in counts.items() if count >= min_count and word not in (END, UNKNOWN)]
        return cls(sorted([*sorted(common, key=rank)[: size - 2], END, UNKNOWN], key=rank))

    def __len__(self) -> int:
        return len(self.words)

    @property
    def ordinary(self) -> list[str]:
        return [word for word in self.words if word not in (END, UNKNOWN)]

    def encode(self, tokens: Sequence[str]) -> Encoded:
        ids = np.fromiter(map(self.ids.get, tokens, repeat(-1)), np.int32, len(tokens))
        unknown = ids < 0
        ids[unknown] = self.unknown
        return Encoded(ids, unknown)

    def to_bytes(self) -> bytes:
        return "".join(f"{word}\n" for word in self.words).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Vocabulary:
        return cls(content.decode("utf-8-sig", "replace").split())


def visible(piece: str) -> str:
    """A token's name, which fits on a line of vocab.txt."""
    return _INVISIBLE.sub(lambda found: SPACE if found[0] == " " else f"<U+{ord(found[0]):04X}>", piece)


def character_named(name: str) -> str:
    code = _CODE.fullmatch(name)
    return chr(int(code[1], 16)) if code else name.replace(SPACE, " ")
