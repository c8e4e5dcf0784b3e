"""Sentences as ids. A corpus keeps them in flat arrays, which take a tenth of the memory of lists."""

from collections.abc import Iterable, Sequence

import numpy as np

from dist_ptb.tasks.translation.pairs import Pairs
from dist_ptb.text.tokenizers import END_ID, Tokenizer

_AT_ONCE = 5000


def sentence_ids(tokenizer: Tokenizer, sentences: Sequence[str]) -> list[list[int]]:
    """Each ends with the end mark, and has no other."""
    found = (ids[ids != END_ID] for ids, _ in tokenizer.encode_lines(sentences))
    return [[*ids.tolist(), END_ID] for ids in found]


class EncodedPairs:
    """Those of which neither side has over `longest` ids."""

    def __init__(self, tokenizer: Tokenizer, pairs: Pairs, longest: int) -> None:
        ids, lengths = [], []
        self.target_counts = np.zeros(len(tokenizer.vocabulary), np.int64)
        for start in range(0, len(pairs), _AT_ONCE):
            sides = (sentence_ids(tokenizer, side) for side in zip(*pairs[start : start + _AT_ONCE], strict=True))
            kept = [pair for pair in zip(*sides, strict=True) if max(map(len, pair)) <= longest]
            lengths.append(np.array([len(side) for pair in kept for side in pair], np.int32))
            flat = np.array([index for pair in kept for side in pair for index in side], np.int32)
            are_targets = np.repeat(np.arange(2 * len(kept)) % 2 == 1, lengths[-1])
            self.target_counts += np.bincount(flat[are_targets], minlength=len(self.target_counts))
            ids.append(flat.astype(np.min_scalar_type(len(self.target_counts))))
        self._ids, self.lengths = np.concatenate(ids), np.concatenate(lengths).reshape(-1, 2)
        self._starts = np.cumsum(self.lengths).reshape(-1, 2) - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def side(self, side: int, rows: Iterable[int]) -> list[np.ndarray]:
        return [self._ids[self._starts[row, side] :][: self.lengths[row, side]] for row in rows]
