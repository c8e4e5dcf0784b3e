"""Dropout whose mask is a hash of the step's key and the global row, so no worker count changes it."""

import zlib
from typing import NamedTuple

import tensorflow as tf

from dist_ptb.nn.compiled import fused, wide


class Noise(NamedTuple):
    key: tf.Tensor  # An int32 drawn from the seed and the step
    first_row: tf.Tensor  # Where these rows start in the global batch


def dropout(inputs: tf.Tensor, rate: float, noise: Noise | None, site: str) -> tf.Tensor:
    """Drops from inputs [time, rows, width]. `site` tells masks apart; no `noise` means inference."""
    if noise is None or not rate:
        return inputs
    return _drop(inputs, noise.key + zlib.crc32(site.encode()) % 2**30, noise.first_row, rate=rate)


def drop_from_rows(inputs: tf.Tensor, rate: float, noise: Noise | None, site: str) -> tf.Tensor:
    """Drops from inputs [rows, ...] of any rank."""
    dropped = dropout(tf.reshape(inputs, [1, tf.shape(inputs)[0], -1]), rate, noise, site)
    return tf.ensure_shape(tf.reshape(dropped, tf.shape(inputs)), inputs.shape)


@fused
def _drop(inputs: tf.Tensor, key: tf.Tensor, first_row: tf.Tensor, *, rate: float) -> tf.Tensor:
    time, rows, units = (tf.range(size) for size in tf.unstack(tf.shape(inputs)))
    bits = _mix(tf.bitcast(key, tf.uint32))
    for index in time[:, None, None], (rows + first_row)[:, None], units:
        bits = _mix(bits + tf.cast(index, tf.uint32) * 0x9E3779B9)
    kept = bits >= tf.constant(int(rate * 2**32), tf.uint32)
    return tf.cast(wide(inputs) * wide(kept) / (1 - rate), inputs.dtype)


def _mix(bits: tf.Tensor) -> tf.Tensor:
    """MurmurHash3's finaliser: several times cheaper than Philox, and it fuses with its consumer."""
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * factor
    return bits
