"""All that the trainer knows of an engine."""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf


@dataclass
class Engine:
    """One replica in one process, which the other engines extend."""

    name: str
    devices: list[str]  # One for each of this worker's replicas. Every worker has as many.
    rank: int = 0
    size: int = 1  # Workers

    peer_errors: ClassVar[tuple[type[Exception], ...]] = ()  # What `sum` raises when a worker is lost

    @property
    def replicas(self) -> int:
        return self.size * len(self.devices)

    def sum(self, vectors: list[tf.Tensor], name: str) -> list[tf.Tensor]:
        """Takes a vector from each local replica, and gives each the sum over all replicas.

        Call it inside a `tf.function` and outside XLA. `name` is the same on all workers.
        """
        return vectors
