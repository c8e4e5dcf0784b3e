"""The training step, written once for every engine and task: local gradients, exchange, update."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.engines.base import Engine
from dist_ptb.errors import UserError
from dist_ptb.nn.compiled import Weights, compiled, graph
from dist_ptb.nn.layers import Arrays
from dist_ptb.shares import share
from dist_ptb.tasks.base import Task
from dist_ptb.tasks.peers import Peers
from dist_ptb.training.feeder import Feeder
from dist_ptb.training.messages import Layout
from dist_ptb.training.optimizers import is_refresh_step
from dist_ptb.training.replica import Gradients, Inputs, Replica, squared_length, totals

VOTES = 3
Merge = Callable[[np.ndarray], np.ndarray]  # Joins the workers' arrays, each zero outside its own rows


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
        self.compile_whole = "GPU" in engine.devices[0]
        peers = None
        # A loss on slices exchanges as it goes, which XLA cannot compile, and lanes could not keep in step.
        if task.sliceable and engine.size > 1 and len(engine.devices) == 1 and not self.compile_whole:
            peers, lanes = Peers(engine.rank, engine.size, lambda vector: engine.sum([vector], "slices")[0]), 1
        weights = task.initial_weights()
        self.parameters = sum(array.size for array in weights.values())
        self.replicas = []
        for index, device in zip(engine.own_replicas, engine.devices, strict=True):
            own = share(rows, index, engine.replicas)
            with tf.device(device):
                self.replicas.append(Replica(task, weights, dtype, own, min(lanes, len(own)), peers))
        self._feeder = Feeder(task)
        self._votes = functools.cache(lambda *votes: tf.constant(np.array(votes, np.float32)))
        self._step: Any = None
        self._refresh: Any = None

    def trace(self) -> None:
        def spec(array: np.ndarray) -> tf.TensorSpec:
            varies = self.task.varying_length and array.ndim > 1
            return tf.TensorSpec((len(array), None, *array.shape[2:]) if varies else array.shape, array.dtype)

        example = self._feeder.inputs(1)[0], np.zeros(VOTES, np.float32)
        self._step = graph(lambda *flat: self._whole(*tf.nest.pack_sequence_as(example, flat)))
        self._step = self._step.get_concrete_function(*map(spec, tf.nest.flatten(example)))
        self._refresh = graph(self._refresh_all).get_concrete_function()

    def __call__(self, step: int, votes: list[bool]) -> StepResult:
        """Takes step number `step`. `votes` ride in its collective, so that all workers act together."""
        tensors, rate, terms = self._feeder[step]
        norm, loss, *summed_votes = self._step(*tensors, self._votes(*votes)).numpy().tolist()
        if self.task.config.optimizer == "muon" and is_refresh_step(step):
            self._refresh()
        return StepResult(loss / terms, norm, rate, terms, summed_votes)

    def _whole(self, inputs: Inputs, votes: tf.Tensor) -> tf.Tensor:
        """The gradient's norm, the summed loss and the summed votes."""
        inputs = inputs._replace(key=inputs.key[0])
        if self.engine.replicas == 1:
            with tf.device(self.engine.devices[0]):
                return self._place(self._alone)(inputs, votes)
        layout = Layout(self.replicas[0].shared_shapes(inputs), self.engine.replicas, self.dtype)
        numbered = zip(self.engine.own_replicas, self._on_devices(), strict=True)
        sent = [self._place(_send)(index, replica, inputs, votes, layout) for index, replica in numbered]
        vectors, kept = zip(*sent, strict=True)
        received = zip(self._on_devices(), self.engine.sum(list(vectors), "step"), kept, strict=True)
        receive = compiled(_receive)
        results = [receive(replica, inputs.touched, inputs.numbers, layout, *own) for replica, *own in received]
        return results[0]

    def _alone(self, inputs: Inputs, votes: tf.Tensor) -> tf.Tensor:
        """The step where there is nothing to exchange."""
        loss, gradients = self.replicas[0].gradients(inputs)
        norm = compiled(_update)(self.replicas[0], inputs.touched, inputs.numbers, gradients)
        return tf.concat([[norm, loss], votes], 0)

    def _refresh_all(self) -> None:
        for replica in self._on_devices():
            self._place(replica.refresh)()

    def _place(self, function: Callable[..., Any]) -> Any:
        return compiled(function) if self.compile_whole else function

    def _on_devices(self) -> Iterator[Replica]:
        for replica, device in zip(self.replicas, self.engine.devices, strict=True):
            with tf.device(device):
                yield replica

    def weights(self, merge: Merge) -> Weights:
        with tf.device(self.engine.devices[0]):
            weights = {name: variable.value() for name, variable in self.replicas[0].weights.items()}
            return weights | {name: tf.constant(merge(own)) for name, own in self.replicas[0].padded_slices().items()}

    def shared_arrays(self) -> Arrays:
        """The arrays of a checkpoint that every replica has whole."""
        return {name: np.asarray(variable.numpy()) for name, variable in self.replicas[0].variables.items()}

    def merged_arrays(self, merge: Merge) -> Arrays:
        """The rest of a checkpoint: sliced weights, and the state [parts, batch_size, hidden]."""
        config = self.task.config
        state = np.zeros((self.task.state_parts, config.batch_size, config.hidden_size), np.float32)
        for part, lane, variable in self._state_variables():
            state[part, lane] = variable.numpy()
        slices = {f"weights/{name}": own for name, own in self.replicas[0].padded_slices().items()}
        return {name: merge(own) for name, own in (slices | {"state": state}).items()}

    def restore(self, arrays: Arrays) -> None:
        for replica in self._on_devices():
            replica.restore(arrays)
        for part, lane, variable in self._state_variables():
            variable.assign(arrays["state"][part, lane])

    def _state_variables(self) -> Iterator[tuple[int, range, tf.Variable]]:
        for replica in self.replicas:
            for lane, variables in zip(replica.lanes, replica.state, strict=True):
                yield from ((part, lane, variable) for part, variable in enumerate(variables))


# These are compiled for each stepper, so that no lasting cache holds a finished run's variables.


def _update(replica: Replica, touched: Weights, numbers: tf.Tensor, terms: Gradients) -> tf.Tensor:
    gradients = totals(terms)
    return replica.update(touched, numbers, gradients, squared_length(gradients.values()))


def _send(
    index: int, replica: Replica, inputs: Inputs, votes: tf.Tensor, layout: Layout
) -> tuple[tf.Tensor, Gradients]:
    """The vector to sum, and the gradients of this worker's own slices, which are whole already."""
    loss, gradients = replica.gradients(inputs)
    kept = {name: gradients[name] for name in replica.slices}
    return compiled(_pack)(layout, gradients, loss, votes, index), kept


def _pack(layout: Layout, terms: Gradients, loss: tf.Tensor, votes: tf.Tensor, index: int) -> tf.Tensor:
    gradients = totals(terms)
    kept = squared_length(gradient for name, gradient in gradients.items() if name not in layout.shapes)
    return layout.pack(gradients, tf.concat([[kept, loss], votes], 0), index)


def _receive(
    replica: Replica, touched: Weights, numbers: tf.Tensor, layout: Layout, vector: tf.Tensor, kept: Gradients
) -> tf.Tensor:
    gradients, sums = layout.unpack(vector)
    norm = replica.update(touched, numbers, gradients | totals(kept), squared_length(gradients.values()) + sums[0])
    return tf.concat([[norm], sums[1:]], 0)
