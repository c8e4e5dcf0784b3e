"""What a replica sends in a step: one vector, whose sum over the replicas is all that the update needs."""

import math
from dataclasses import dataclass

import tensorflow as tf

from dist_ptb.nn.compiled import Weights, wide


@dataclass(frozen=True, eq=False)
class Layout:
    """The gradients, then a few float32 numbers from each replica.

    16 bits are too few for those, so each replica spells out their bytes in places of its own. The others
    add only zeros there, and every number type holds 0 to 255 exactly.
    """

    shapes: dict[str, tuple[int, ...]]
    replicas: int
    dtype: tf.DType

    def pack(self, gradients: Weights, numbers: tf.Tensor, replica: int) -> tf.Tensor:
        spelled = tf.pad(
            wide(tf.bitcast(numbers, tf.uint8))[None], [(replica, self.replicas - 1 - replica), *[(0, 0)] * 2]
        )
        parts = [*(gradients[name] for name in self.shapes), spelled]
        return tf.concat([tf.cast(tf.reshape(part, [-1]), self.dtype) for part in parts], 0)

    def unpack(self, vector: tf.Tensor) -> tuple[Weights, tf.Tensor]:
        """The summed gradients and the summed numbers."""
        *parts, spelled = tf.split(wide(vector), [*map(math.prod, self.shapes.values()), -1])
        gradients = {name: tf.reshape(part, self.shapes[name]) for name, part in zip(self.shapes, parts, strict=True)}
        numbers = tf.bitcast(tf.cast(tf.reshape(spelled, [self.replicas, -1, 4]), tf.uint8), tf.float32)
        return gradients, tf.reduce_sum(numbers, 0)
