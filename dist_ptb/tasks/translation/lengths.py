"""The lengths that batches of pairs are padded to. Each new pair of them is compiled anew."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dist_ptb.text.padding import padded_rows

_LENGTH_STEP = 4
Shape = tuple[int, int]  # The source's length, and the target's


def padded_length(length: np.ndarray | int) -> np.ndarray:
    return -(-np.asarray(length) // _LENGTH_STEP) * _LENGTH_STEP


def padded(sentences: Sequence[list[int]], rows: int) -> np.ndarray:
    return padded_rows(sentences, rows, int(padded_length(max(map(len, sentences)))))


def fewest_shapes(typical: Sequence[Shape], longest: Shape, most: int) -> list[Shape]:
    """At most `most` shapes that hold every batch, with little padding for the `typical` ones. Shortest first.

    It merges the two shapes whose merging adds the least, until there are few enough.
    """
    counts = Counter(typical)
    counts[longest] += 0

    def added(pair: tuple[Shape, Shape]) -> int:
        return sum(counts[shape] * (sum(_covering(*pair)) - sum(shape)) for shape in pair)

    while len(counts) > most:
        pair = min(itertools.combinations(sorted(counts), 2), key=added)
        merged = sum(counts.pop(shape) for shape in pair)
        counts[_covering(*pair)] += merged
    return sorted(counts, key=sum)


def _covering(first: Shape, second: Shape) -> Shape:
    return max(first[0], second[0]), max(first[1], second[1])
