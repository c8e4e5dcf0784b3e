"""The inputs of several steps at a time, made and sent to the devices on another thread while earlier steps run."""

import functools
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.layers import Arrays
from dist_ptb.tasks.base import Task, as_arrays
from dist_ptb.tasks.sparse import SparseTask
from dist_ptb.training.optimizers import REFRESH_EVERY
from dist_ptb.training.schedule import learning_rate
from dist_ptb.training.step import Inputs, Report, Step

_MOST_BYTES = 1 << 24


class Queue(NamedTuple):
    """Some steps' inputs and reports, kept on the device so that a step needs nothing from the host."""

    inputs: Inputs  # Each stacked over the steps
    position: tf.Tensor
    reports: tf.Tensor  # [steps, fields of a Report]

    def current(self, dtypes: Inputs) -> Inputs:
        return tf.nest.map_structure(lambda x, dtype: tf.cast(tf.gather(x, self.position), dtype), self.inputs, dtypes)

    def advanced(self, report: Report) -> Queue:
        is_current = tf.range(self.reports.shape[0], dtype=tf.int64)[:, None] == self.position
        return Queue(self.inputs, self.position + 1, tf.where(is_current, tf.stack(report), self.reports))


class Chunk(NamedTuple):
    """Consecutive steps whose batches have one shape."""

    steps: range
    rates: list[float]
    inputs: list[Inputs]  # For each local replica, on its device
    dtypes: Inputs  # That the step is to see
    signature: Any  # Equal for chunks that one compiled program serves


class Feeder:
    def __init__(self, task: Task, steps: list[Step], devices: tuple[str, ...]) -> None:
        self.task, self._steps, self._devices = task, steps, devices
        self._thread = ThreadPoolExecutor(1)
        self._current: Chunk | None = None
        self._ahead: tuple[int, Future[Chunk]] | None = None
        self._batch = functools.lru_cache(1)(functools.partial(checked_batch, task))

    def chunk_with(self, step: int) -> Chunk:
        if self._current is None or step not in self._current.steps:
            first, future = self._ahead or (0, None)
            self._current = (future if future and first == step else self._thread.submit(self._chunk, step)).result()
            following = self._current.steps.stop
            if following <= self.task.total_steps:
                self._ahead = following, self._thread.submit(self._chunk, following)
        return self._current

    def _chunk(self, first: int) -> Chunk:
        task, settings = self.task, self.task.settings
        batches = [self._batch(first)]
        signature = _signature(batches[0])
        size = sum(array.nbytes for arrays in batches[0] for array in arrays.values())
        capacity = REFRESH_EVERY if task.varying_length else min(max(_MOST_BYTES // size, 1), REFRESH_EVERY)
        last = min(-(-first // capacity) * capacity, task.total_steps)
        for step in range(first + 1, last + 1):
            if _signature(batch := self._batch(step)) != signature:
                break
            batches.append(batch)

        steps = range(first, first + len(batches))
        rates = [learning_rate(settings, step, task.steps_per_epoch, task.total_steps) for step in steps]
        rows, touched = ({name: [b[part][name] for b in batches] for name in batches[0][part]} for part in (0, 1))
        stack = functools.partial(_stacked, capacity=capacity)
        shared = Inputs(
            rows={name: stack(arrays) for name, arrays in rows.items()},
            touched={name: stack(arrays) for name, arrays in touched.items()},
            all_rows={},
            key=stack(np.array([(settings.seed * 1_000_003 + s) * 2_654_435_761 % 2**30 for s in steps], np.int32)),
            step=stack(np.array(steps, np.float32)),
            learning_rate=stack(np.array(rates, np.float32)),
            keeps_state=stack(np.array([(step - 1) % task.steps_per_epoch > 0 for step in steps])),
        )
        placed = []
        for step_function, device in zip(self._steps, self._devices, strict=True):
            place = slice(step_function.rows.start, step_function.rows.stop)
            local_rows = {name: array[:, place] for name, array in shared.rows.items()}
            inputs = shared._replace(rows=local_rows, all_rows=shared.rows if step_function.workers else {})
            with tf.device(device):
                placed.append(tf.nest.map_structure(_on_device, inputs))
        dtypes = tf.nest.map_structure(lambda array: tf.as_dtype(array.dtype), inputs)
        return Chunk(steps, rates, placed, dtypes, signature)


def checked_batch(task: Task, step: int) -> tuple[Arrays, Arrays]:
    """The rows, and the touched rows of any tables."""
    rows, touched = task.sparse_batch(step) if isinstance(task, SparseTask) else (task.batch(step), {})
    rows = as_arrays(rows)
    for name, array in rows.items():
        if array.shape[:1] != (task.settings.batch_size,):
            raise UserError(
                f"The batch of step {step} has {name} of shape {array.shape}, but its first axis must be "
                f"the batch_size, {task.settings.batch_size}."
            )
    return rows, touched


def _signature(batch: tuple[Arrays, Arrays]) -> Any:
    return tuple((name, array.shape, array.dtype.kind) for arrays in batch for name, array in arrays.items())


def _stacked(arrays: Any, capacity: int) -> np.ndarray:
    """Always `capacity` long, since another length would be compiled anew."""
    stacked = np.asarray(arrays)
    spare = np.broadcast_to(stacked[-1], (capacity - len(stacked), *stacked.shape[1:]))
    return np.concatenate([stacked, spare]) if len(spare) else stacked


def _on_device(array: np.ndarray) -> tf.Tensor:
    # TensorFlow keeps int32 in host memory, and would copy it to a GPU at every step.
    return tf.identity(array.astype(np.int64) if array.dtype == np.int32 else array)
