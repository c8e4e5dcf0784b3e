"""Each step's inputs as tensors, made on another thread while earlier steps run."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.tasks.base import Task
from dist_ptb.training.replica import Inputs
from dist_ptb.training.schedule import learning_rate

_STEPS_AT_ONCE = 10  # A step empties the processor's cache, so batches cost less when made together.


class Fed(NamedTuple):
    tensors: list[tf.Tensor]  # `Inputs`, flattened
    rate: float
    terms: float


class Feeder:
    def __init__(self, task: Task) -> None:
        self.task = task
        self._thread = ThreadPoolExecutor(1)
        self._blocks: dict[int, Future[list[Fed]]] = {}

    def __getitem__(self, step: int) -> Fed:
        block, place = divmod(step - 1, _STEPS_AT_ONCE)
        self._blocks = {
            own: self._blocks.get(own) or self._thread.submit(self._block, own) for own in (block, block + 1)
        }
        return self._blocks[block].result()[place]

    def inputs(self, step: int) -> tuple[Inputs, float]:
        """As arrays, with the number of terms in the loss."""
        task, config = self.task, self.task.config
        batch = task.batch(step)
        rate = learning_rate(config, step, task.steps_per_epoch, task.total_steps)
        # The tutorial's rate and clip are for a loss that is summed over the window.
        divisor = config.batch_size if config.follows_tutorial else batch.terms
        numbers = np.array([step, rate, divisor, (step - 1) % task.steps_per_epoch > 0], np.float32)
        key = np.array([(config.seed * 1_000_003 + step) * 2_654_435_761 % 2**30], np.int32)
        return Inputs(batch.rows, batch.touched, key, numbers), batch.terms

    def _block(self, block: int) -> list[Fed]:
        made = map(self.inputs, range(1, self.task.total_steps + 1)[block * _STEPS_AT_ONCE :][:_STEPS_AT_ONCE])
        with tf.device("/CPU:0"):
            return [Fed(list(map(tf.constant, tf.nest.flatten(own))), float(own.numbers[1]), n) for own, n in made]
