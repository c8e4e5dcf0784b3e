"""Filling arrays out to the few shapes that are worth compiling."""

from collections.abc import Sequence

import numpy as np

PADDING = -1  # In place of an id


def padded_rows(sentences: Sequence[Sequence[int] | np.ndarray], rows: int, length: int) -> np.ndarray:
    """[rows, length], with PADDING after each sentence and in the spare rows."""
    ids = np.full((rows, length), PADDING, np.int32)
    for row, sentence in enumerate(sentences):
        ids[row, : len(sentence)] = sentence
    return ids


def zero_padded(array: np.ndarray, length: int) -> np.ndarray:
    if len(array) == length:
        return array
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])
