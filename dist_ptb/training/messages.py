"""What a replica sends in a step: one vector, whose sum over the replicas is all that the update needs."""

import math
from dataclasses import dataclass

import tensorflow as tf

from dist_ptb.nn.compiled import Weights, wide


@dataclass(frozen=True, eq=False)
class Layout:
    """Named arrays, then a few named float32 numbers.

    16 bits are too few for the numbers, so in that case each replica spells out their bytes in places of its
    own. The others add only zeros there, and every number type holds 0 to 255 exactly.
    """

    shapes: dict[str, tuple[int, ...]]
    number_names: tuple[str, ...]
    replicas: int
    dtype: tf.DType

    def pack(self, arrays: Weights, numbers: Weights, replica: int) -> tf.Tensor:
        tail = tf.stack([numbers[name] for name in self.number_names])
        if self.dtype != tf.float32:
            others = replica, self.replicas - 1 - replica
            tail = tf.pad(wide(tf.bitcast(tail, tf.uint8))[None], [others, (0, 0), (0, 0)])
        parts = [*(arrays[name] for name in self.shapes), tail]
        return tf.concat([tf.cast(tf.reshape(part, [-1]), self.dtype) for part in parts], 0)

    def unpack(self, vector: tf.Tensor) -> tuple[Weights, Weights]:
        """The summed arrays and the summed numbers."""
        *parts, tail = tf.split(wide(vector), [*map(math.prod, self.shapes.values()), -1])
        arrays = {name: tf.reshape(part, self.shapes[name]) for name, part in zip(self.shapes, parts, strict=True)}
        if self.dtype != tf.float32:
            spelled = tf.cast(tf.reshape(tail, [self.replicas, -1, 4]), tf.uint8)
            tail = tf.reduce_sum(tf.bitcast(spelled, tf.float32), 0)
        return arrays, dict(zip(self.number_names, tf.unstack(tail, len(self.number_names)), strict=True))
