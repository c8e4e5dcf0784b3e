"""The mapping between tokens and ids."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from dist_ptb.errors import UserError

END = "<eos>"
UNKNOWN = "<unk>"


class Vocabulary:
    def __init__(self, words: Sequence[str], end: str = END) -> None:
        self.words = list(words)
        self.ids = {word: index for index, word in enumerate(words)}
        if end not in self.ids or UNKNOWN not in self.ids:
            raise UserError(f"The vocabulary is damaged: it lacks {end} or {UNKNOWN}.")
        self.end, self.unknown = self.ids[end], self.ids[UNKNOWN]

    @classmethod
    def from_counts(cls, counts: dict[str, int], size: int, min_count: int) -> "Vocabulary":
        """The commonest words by falling count, ties in alphabetical order, always with END and UNKNOWN."""
        # A model learns what <unk> means only if some of its training words are unknown.
        min_count = min_count or (1 if counts.get(UNKNOWN) else 2)

        def rank(word: str) -> tuple[int, str]:
            return -counts.get(word, 0), word

        common = [word for word, count in counts.items() if count >= min_count and word not in (END, UNKNOWN)]
        return cls(sorted([*sorted(common, key=rank)[: size - 2], END, UNKNOWN], key=rank))

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, tokens: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids, and which tokens were unknown. A literal <unk> in the text is a known word."""
        ids = np.fromiter(map(self.ids.get, tokens, repeat(-1)), np.int32, len(tokens))
        unknown = ids < 0
        ids[unknown] = self.unknown
        return ids, unknown

    def to_bytes(self) -> bytes:
        return "".join(f"{word}\n" for word in self.words).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Vocabulary":
        return cls(content.decode("utf-8-sig", "replace").split())
