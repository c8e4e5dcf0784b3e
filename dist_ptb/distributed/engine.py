"""All that the trainer knows of an engine."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from dist_ptb.nn.compiled import compiled, wide
from dist_ptb.system.plan import CPU, Plan


@dataclass(frozen=True)
class Devices:
    """What one worker trains on."""

    names: tuple[str, ...] = ("/device:CPU:0",)  # One for each of its replicas. Every worker has as many.
    plan: Plan = CPU
    threads: int = 1
    capability: int | None = None  # The major compute capability of its oldest GPU, or None on a CPU

    @property
    def are_gpus(self) -> bool:
        return self.capability is not None


@dataclass
class Engine:
    """The replicas of one process, which the other engines extend."""

    name: str
    devices: Devices
    rank: int = 0
    size: int = 1  # Workers
    remark: str = ""  # For the header: why this engine, if it is not the usual one
    exposure: str = ""  # For the header: what it opens to the network

    def __post_init__(self) -> None:
        self.place = self.rank  # This worker's row in `sum_parts` and `gather`

    @property
    def replicas(self) -> int:
        return self.size * len(self.devices.names)

    @property
    def local_replicas(self) -> range:
        count = len(self.devices.names)
        return range(self.rank * count, (self.rank + 1) * count)

    @property
    def divides_weights(self) -> bool:
        """Whether each worker may do the work on only a part of some weights."""
        return self.devices.plan.divides_weights and 1 < self.size == self.replicas

    def lost_a_peer(self, error: tf.errors.OpError) -> bool:
        """Whether this is how `sum` fails when a worker is lost."""
        return False

    def sum(self, vectors: list[tf.Tensor], name: str) -> list[tf.Tensor]:
        """Takes a vector from each local replica, and gives each the sum over all replicas.

        Call it inside a `tf.function` and outside XLA. `name` is the same on all workers.
        """
        return self._through_one_device(vectors, lambda total: total)

    def sum_parts(self, parts: tf.Tensor, name: str) -> tf.Tensor:
        """A reduce-scatter, for workers of one replica: from [workers, n] to the workers' sum of this one's row."""
        raise NotImplementedError

    def gather(self, part: tf.Tensor, name: str) -> tf.Tensor:
        """An all-gather, likewise: from [n] to [workers, n]."""
        raise NotImplementedError

    def _through_one_device(
        self, vectors: list[tf.Tensor], sum_over_workers: Callable[[tf.Tensor], tf.Tensor]
    ) -> list[tf.Tensor]:
        with tf.device(self.devices.names[0]):
            return [sum_over_workers(tf.add_n(vectors))] * len(vectors)


@compiled
def added_rows(parts: tf.Tensor) -> tf.Tensor:
    """The sum of [workers, n] over the workers, taken in float32 whatever the type."""
    return tf.cast(tf.add_n(tf.unstack(wide(parts))), parts.dtype)
