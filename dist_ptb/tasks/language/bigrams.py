"""Hashed bigram vectors: a table that is read at a hash of the last two ids, and added to the token's own vector."""

from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.nn.compiled import Weights

TABLE = "bigrams"  # Its last row stays zero, and serves where there is no earlier id.
_SCALE = 0.25  # The update does not depend on a gradient's size, so this is the table's share of the rate.


def hashed(previous: Any, current: Any, rows: int) -> Any:
    """For int64 arrays or tensors."""
    return (previous * 2_654_435_761 + current * 40_503) % rows


def touched(ids: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """For ids [batch, 1 + time]: the rows that they read, padded to a fixed size, and [batch, time] places there."""
    wide = ids.astype(np.int64)
    hashes = hashed(wide[:, :-1], wide[:, 1:], rows)
    used, places = np.unique(hashes, return_inverse=True)
    filled = np.pad(used, (0, min(hashes.size, rows) - len(used)), constant_values=rows)
    return filled.astype(np.int32), places.reshape(hashes.shape).astype(np.int32)


def following(memory: tf.Tensor, ids: tf.Tensor, rows: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The rows for ids [time, batch], and the new memory.

    The memory is one more part of the state, [batch, hidden], filled with 1 + the last id, or with 0 for none.
    """
    current = tf.cast(ids, tf.int64)
    previous = tf.concat([tf.cast(memory[None, :, 0], tf.int64) - 1, current[:-1]], 0)
    found = tf.where(previous < 0, tf.constant(rows, tf.int64), hashed(previous, current, rows))
    return found, tf.zeros_like(memory) + tf.cast(current[-1, :, None] + 1, memory.dtype)


def vectors(weights: Weights, rows: tf.Tensor, towers: int) -> tf.Tensor:
    """[..., towers * width]: each tower gets the same vector."""
    return tf.concat([_SCALE * tf.gather(weights[TABLE], rows)] * towers, -1)
