"""All that the trainer knows of an engine."""

from dataclasses import dataclass

import tensorflow as tf


@dataclass
class Engine:
    """One replica in one process, which the other engines extend."""

    name: str
    devices: list[str]  # One for each of this worker's replicas. Every worker has as many.
    rank: int = 0
    size: int = 1  # Workers

    @property
    def replicas(self) -> int:
        return self.size * len(self.devices)

    @property
    def own_replicas(self) -> range:
        return range(self.rank * len(self.devices), (self.rank + 1) * len(self.devices))

    def lost_a_peer(self, error: tf.errors.OpError) -> bool:
        """Whether this is how `sum` fails when a worker is lost."""
        return False

    def sum(self, vectors: list[tf.Tensor], name: str) -> list[tf.Tensor]:
        """Takes a vector from each local replica, and gives each the sum over all replicas.

        Call it inside a `tf.function` and outside XLA. `name` is the same on all workers.
        """
        return vectors
