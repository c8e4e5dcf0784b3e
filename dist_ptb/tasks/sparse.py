"""Two extras for tasks with large tables: touching only some rows, and slicing a table among the workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from dist_ptb.nn.compiled import Weights
from dist_ptb.store.checkpoints import Arrays
from dist_ptb.system.shares import share
from dist_ptb.tasks.base import Shard, Task

Runs = tuple[tuple[int, int], ...]  # Consecutive rows, as the number of each group that they are in, and a count


@dataclass(frozen=True)
class Workers:
    """The whole job, as seen by a loss whose weights are sliced among its workers."""

    rank: int
    size: int
    sum: Callable[[tf.Tensor], tf.Tensor]  # Of a vector, over the workers

    def local_part(self, count: int) -> range:
        return share(range(count), self.rank, self.size)

    def stack(self, tensor: tf.Tensor) -> tf.Tensor:
        """[workers, ...]"""
        return self.gather(tensor[None], 0, self.size)

    def gather(self, part: tf.Tensor, axis: int, count: int) -> tf.Tensor:
        """Joins every worker's `local_part(count)` along `axis`. Each part gets the sum of all gradients for it."""

        def summed(tensor: tf.Tensor) -> tf.Tensor:
            return tf.reshape(self.sum(tf.reshape(tf.stop_gradient(tensor), [-1])), tensor.shape)

        @tf.custom_gradient
        def joined(padded: tf.Tensor) -> Any:
            return summed(padded), summed

        place = self.local_part(count)
        padding = [(0, 0)] * len(part.shape)
        padding[axis] = place.start, count - place.stop
        return joined(tf.pad(part, padding))


@dataclass(frozen=True)
class SparseShard(Shard):
    touched: Weights = field(default_factory=dict)
    workers: Workers | None = None  # If the sliceable weights are sliced
    all_rows: Weights = field(default_factory=dict)  # The whole batch, in that case
    runs: Runs = ()


class SparseTask(Task):
    large_tables: Mapping[str, int] = {}  # Those of `tables` that get one optimizer slot a row, and their sizes
    catching_up: tuple[str, ...] = ()  # Other tables, whose rows decay even for the steps that do not touch them
    sliceable: tuple[str, ...] = ()  # Weights of which each worker may hold only its `local_part` of the rows

    def sparse_batch(self, step: int) -> tuple[Arrays, Arrays]:
        """The batch, and for some weights the distinct rows that it touches.

        The step sees, exchanges and updates only those rows, so the batch refers to them by their places.
        """
        return self.batch(step), {}

    def group_runs(self, rows: range) -> Runs:
        """For a loss that treats fixed groups of the batch's rows apart. It gets this as its shard's `runs`."""
        return ()
