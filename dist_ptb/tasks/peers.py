"""The other workers, as seen by a loss whose weights are sliced among them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from dist_ptb.shares import share


@dataclass(frozen=True)
class Peers:
    rank: int
    size: int
    sum: Callable[[tf.Tensor], tf.Tensor]  # Of a vector, over the workers

    def own(self, count: int) -> range:
        return share(range(count), self.rank, self.size)

    def stack(self, tensor: tf.Tensor) -> tf.Tensor:
        """[workers, ...]"""
        return self.gather(tensor[None], 0, self.size)

    def gather(self, part: tf.Tensor, axis: int, count: int) -> tf.Tensor:
        """Joins every worker's `own(count)` part along `axis`. Each part gets the sum of all gradients for it."""

        def summed(tensor: tf.Tensor) -> tf.Tensor:
            return tf.reshape(self.sum(tf.reshape(tf.stop_gradient(tensor), [-1])), tensor.shape)

        @tf.custom_gradient
        def joined(padded: tf.Tensor) -> Any:
            return summed(padded), summed

        own, padding = self.own(count), [(0, 0)] * len(part.shape)
        padding[axis] = own.start, count - own.stop
        return joined(tf.pad(part, padding))
