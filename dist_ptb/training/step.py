"""The training step, written once for every engine and task: local gradients, exchange, update."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.engines.base import Engine
from dist_ptb.errors import UserError
from dist_ptb.nn.compiled import Weights, compiled, graph
from dist_ptb.nn.layers import Arrays
from dist_ptb.shares import share
from dist_ptb.tasks.base import Task
from dist_ptb.training.optimizers import is_refresh_step
from dist_ptb.training.replica import Gradients, Inputs, Replica, total
from dist_ptb.training.schedule import learning_rate

VOTES = 3


class StepResult(NamedTuple):
    loss: float
    grad_norm: float
    learning_rate: float
    terms: float
    votes: list[float]  # Summed over the workers


class Stepper:
    def __init__(self, task: Task, engine: Engine, dtype: tf.DType, lanes: int) -> None:
        self.task, self.engine, self.dtype = task, engine, dtype
        rows = range(task.config.batch_size)
        if engine.replicas > len(rows):
            raise UserError(
                f"There are {engine.replicas} replicas but only {len(rows)} rows to share among them. "
                "Raise --batch_size, or start fewer."
            )
        weights = task.initial_weights()
        self.parameters = sum(array.size for array in weights.values())
        self.replicas = []
        for index, device in enumerate(engine.devices, engine.rank * len(engine.devices)):
            own = share(rows, index, engine.replicas)
            with tf.device(device):
                self.replicas.append(Replica(task, weights, dtype, own, min(lanes, len(own))))
        self.compile_whole = "GPU" in engine.devices[0]
        self._step: Any = None
        self._refresh: Any = None
        self._feeder = ThreadPoolExecutor(1)  # Makes each batch while the step before it runs.
        self._ahead: dict[int, Future[Any]] = {}

    def trace(self) -> None:
        def spec(array: np.ndarray) -> tf.TensorSpec:
            varies = self.task.varying_length and array.ndim > 1
            return tf.TensorSpec((len(array), None, *array.shape[2:]) if varies else array.shape, array.dtype)

        example = self.inputs(1)[0], np.zeros(VOTES, np.float32)
        specs = [spec(np.atleast_1d(array)) for array in tf.nest.flatten(example)]
        self._step = graph(lambda *flat: self._whole(*tf.nest.pack_sequence_as(example, flat)))
        self._step = self._step.get_concrete_function(*specs)
        self._refresh = graph(self._refresh_all).get_concrete_function()

    def inputs(self, step: int) -> tuple[Inputs, float]:
        task, config = self.task, self.task.config
        batch = task.batch(step)
        rate = learning_rate(config, step, task.steps_per_epoch, task.total_steps)
        # The tutorial's rate and clip are for a loss that is summed over the window.
        divisor = config.batch_size if config.optimizer == "sgd" else batch.terms
        numbers = np.array([step, rate, divisor, (step - 1) % task.steps_per_epoch > 0], np.float32)
        key = np.array([(config.seed * 1_000_003 + step) * 2_654_435_761 % 2**30], np.int32)
        return Inputs(batch.rows, batch.touched, key, numbers), batch.terms

    def __call__(self, step: int, votes: list[bool]) -> StepResult:
        """Takes step number `step`. `votes` ride in its collective, so that all workers act together."""
        tensors, rate, terms = (self._ahead.pop(step, None) or self._feeder.submit(self._feed, step)).result()
        self._ahead = {step + 1: self._feeder.submit(self._feed, step + 1)}
        norm, loss, *summed_votes = self._step(*tensors, tf.constant(np.array(votes, "f"))).numpy().tolist()
        if self.task.config.optimizer == "muon" and is_refresh_step(step):
            self._refresh()
        return StepResult(loss / terms, norm, rate, terms, summed_votes)

    def _feed(self, step: int) -> tuple[list[tf.Tensor], float, float]:
        inputs, terms = self.inputs(step)
        with tf.device("/CPU:0"):
            return [tf.constant(array) for array in tf.nest.flatten(inputs)], float(inputs.numbers[1]), terms

    def _whole(self, inputs: Inputs, votes: tf.Tensor) -> tf.Tensor:
        inputs = inputs._replace(key=inputs.key[0])
        if self.engine.replicas == 1:
            with tf.device(self.engine.devices[0]):
                return self._place(self._alone)(inputs, votes)
        messages = [self._place(self._send)(replica, inputs, votes) for replica in self._on_devices()]
        sums = iter(self.engine.sum(messages, "step"))
        results = [self._place(self._receive)(replica, inputs, next(sums)) for replica in self._on_devices()]
        return results[0]

    def _alone(self, inputs: Inputs, votes: tf.Tensor) -> tf.Tensor:
        """The step where there is nothing to exchange."""
        loss, gradients = self.replicas[0].gradients(inputs)
        return tf.concat([[self.replicas[0].update(inputs, gradients), loss], votes], 0)

    def _send(self, replica: Replica, inputs: Inputs, votes: tf.Tensor) -> list[tf.Tensor]:
        loss, gradients = replica.gradients(inputs)
        self._shapes = {name: gradients[name][0].shape for name in sorted(gradients)}
        return _pack(gradients, tf.concat([[loss], votes], 0), self.dtype)

    def _receive(self, replica: Replica, inputs: Inputs, sums: list[tf.Tensor]) -> tf.Tensor:
        sizes = [shape.num_elements() for shape in self._shapes.values()]
        parts = tf.split(sums[0], sizes if len(sums) == 2 else [*sizes, 1 + VOTES])
        gradients = {name: [tf.reshape(parts.pop(0), shape)] for name, shape in self._shapes.items()}
        return tf.concat([[replica.update(inputs, gradients)], parts[0] if parts else sums[1]], 0)

    def _refresh_all(self) -> None:
        for replica in self._on_devices():
            self._place(replica.refresh)()

    def _place(self, function: Callable[..., Any]) -> Any:
        return compiled(function) if self.compile_whole else function

    def _on_devices(self) -> Iterator[Replica]:
        for replica, device in zip(self.replicas, self.engine.devices, strict=True):
            with tf.device(device):
                yield replica

    def weights(self) -> Weights:
        with tf.device(self.engine.devices[0]):
            return {name: variable.value() for name, variable in self.replicas[0].weights.items()}

    def shared_arrays(self) -> Arrays:
        return {name: np.asarray(variable.numpy()) for name, variable in self.replicas[0].variables.items()}

    def own_state(self) -> np.ndarray:
        """[parts, batch_size, hidden], with zeros in other workers' rows."""
        config = self.task.config
        state = np.zeros((self.task.state_parts, config.batch_size, config.hidden_size), np.float32)
        for part, lane, variable in self._state_variables():
            state[part, lane] = variable.numpy()
        return state

    def restore(self, arrays: Arrays) -> None:
        for replica in self._on_devices():
            for name, variable in replica.variables.items():
                # With --precision=auto, the loss scale is there on some devices only.
                if name in arrays or variable is not replica.loss_scale:
                    variable.assign(arrays[name])
        for part, lane, variable in self._state_variables():
            variable.assign(arrays["state"][part, lane])

    def _state_variables(self) -> Iterator[tuple[int, range, tf.Variable]]:
        for replica in self.replicas:
            for lane, variables in zip(replica.lanes, replica.state, strict=True):
                yield from ((part, lane, variable) for part, variable in enumerate(variables))


@compiled
def _pack(gradients: Gradients, totals: tf.Tensor, dtype: tf.DType) -> list[tf.Tensor]:
    """One vector in float32. In 16 bits, the loss and the votes need a second one."""
    parts = [tf.cast(tf.reshape(total(gradients[name]), [-1]), dtype) for name in sorted(gradients)]
    return [tf.concat([*parts, totals], 0)] if dtype == tf.float32 else [tf.concat(parts, 0), totals]
