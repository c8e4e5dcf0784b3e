"""Runs the step of `step.py` on every local replica: holds their variables, and sums between its two halves."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.distributed.engine import Engine
from dist_ptb.nn.compiled import Weights, compiled, graph
from dist_ptb.nn.layers import Arrays
from dist_ptb.tasks.base import Task
from dist_ptb.training import placement, table_rows
from dist_ptb.training.feeder import Chunk, Feeder, Queue
from dist_ptb.training.messages import Layout
from dist_ptb.training.optimizers import is_refresh_step
from dist_ptb.training.step import Carried, Contribution, Inputs, Report, Step, squared_length


class StepResult(NamedTuple):
    step: int
    loss: float  # For each term
    terms: float
    grad_norm: float
    learning_rate: float


@dataclass(frozen=True, eq=False)
class Replica:
    index: int  # In the whole job
    device: str
    step: Step
    carried: Carried  # As variables


class Stepper:
    def __init__(self, task: Task, engine: Engine, dtype: tf.DType, weights: Arrays) -> None:
        self.task, self.engine, self.dtype = task, engine, dtype
        self.parameters = sum(array.size for array in weights.values())
        self.is_compiling = False
        self.replicas = []
        steps = placement.local_steps(task, engine, dtype, {name: array.shape for name, array in weights.items()})
        for index, device, step in zip(engine.local_replicas, engine.devices.names, steps, strict=True):
            with tf.device(device):
                self.replicas.append(
                    Replica(index, device, step, tf.nest.map_structure(_variable, step.start(weights)))
                )
        self.feeder = Feeder(task, steps, engine.devices.names)
        self._programs: dict[Any, Program] = {}
        self._has_compiled: set[Any] = set()
        self._refresh = graph(self._refresh_all)

    def run(self, steps: range) -> list[StepResult]:
        """Takes these steps. Their reports are read only at the end, so a GPU never waits for the host."""
        pieces = []
        while steps:
            chunk = self.feeder.chunk_with(steps.start)
            piece = range(steps.start, min(steps.stop, chunk.steps.stop))
            refreshes = list(filter(is_refresh_step, piece)) if self.task.settings.optimizer == "muon" else []
            piece = piece[: piece.index(refreshes[0]) + 1] if refreshes else piece

            self.is_compiling = chunk.signature not in self._has_compiled
            reports = self.program(chunk)(chunk, piece)
            if refreshes:
                self._refresh()
            if self.is_compiling:
                reports.numpy()  # Waits for the other workers to have compiled too.
                self._has_compiled.add(chunk.signature)
                self.is_compiling = False
            pieces.append((piece, chunk.steps.start, chunk.rates, reports))
            steps = steps[len(piece) :]

        results = []
        for piece, first, rates, reports in pieces:
            rows = reports.numpy().tolist()
            for step in piece:
                loss, terms, grad_norm = Report(*rows[step - first])
                results.append(StepResult(step, loss / (terms or 1), terms, grad_norm, rates[step - first]))
        return results

    def program(self, chunk: Chunk) -> Program:
        """Traces the step for this chunk's shapes, unless that has been done."""
        varies = self.task.varying_length and not self.engine.devices.plan.compiles_whole
        key = None if varies else chunk.signature
        if key not in self._programs:
            self._programs[key] = Program(self.replicas, self.engine, chunk, varies)
        return self._programs[key]

    def _refresh_all(self) -> None:
        def refresh(replica: Replica) -> None:
            old = values(replica.carried)
            assign(replica.carried, old, replica.step.refreshed(old))

        for replica in on_devices(self.replicas):
            (compiled(refresh) if replica.step.plan.compiles_whole else refresh)(replica)


class Program:
    """Several steps in one call, for batches of one shape."""

    def __init__(self, replicas: list[Replica], engine: Engine, chunk: Chunk, varies: bool) -> None:
        self.replicas, self.engine, self.dtypes = replicas, engine, chunk.dtypes
        step = replicas[0].step
        self._whole = compiled if step.plan.compiles_whole and step.task.jit_compile is not False else lambda f: f
        self.queues = {
            replica: _queue(inputs, varies) for replica, inputs in zip(on_devices(replicas), chunk.inputs, strict=True)
        }
        specs = [
            tf.TensorSpec(variable.shape, variable.dtype)
            for queue in self.queues.values()
            for variable in tf.nest.flatten((queue.position, queue.inputs))
        ]
        self.traced = graph(self._steps).get_concrete_function(tf.TensorSpec([], tf.int32), *specs)

    def __call__(self, chunk: Chunk, steps: range) -> tf.Tensor:
        position = steps.start - chunk.steps.start
        positions = [_constant(position, tf.int64, replica.device) for replica in self.replicas]
        arguments = tf.nest.flatten(list(zip(positions, chunk.inputs, strict=True)))
        return self.traced(_constant(len(steps), tf.int32, "/device:CPU:0"), *arguments)

    def _steps(self, count: tf.Tensor, *arguments: tf.Tensor) -> tf.Tensor:
        # The loop's body takes everything from variables, which TensorFlow never moves between devices.
        remaining = iter(arguments)
        for replica in on_devices(self.replicas):
            queue = self.queues[replica]
            for variable in tf.nest.flatten((queue.position, queue.inputs)):
                variable.assign(next(remaining))

        def body(done: tf.Tensor) -> list[tf.Tensor]:
            if self.engine.replicas == 1:
                self._step_alone()
            else:
                self._step_together()
            return [done + 1]

        tf.while_loop(lambda done: done < count, body, [0], parallel_iterations=1)
        return self.queues[self.replicas[0]].reports.value()

    def _step_alone(self) -> None:
        """With nothing to exchange, a GPU's whole step is one program."""
        (replica,) = self.replicas

        def finish(lanes: list[Contribution], state: Weights) -> None:
            batch = replica.step.total(lanes, self.queues[replica].inputs.touched)
            self._apply(replica, state, batch, squared_length(batch.gradients.values()))

        with tf.device(replica.device):
            self._whole(lambda: compiled(finish)(*self._contributions(replica)))()

    def _step_together(self) -> None:
        layouts = []
        by_rows: list[str] = []

        def pack(replica: Replica, lanes: list[Contribution]) -> tuple[tf.Tensor, Weights]:
            """The vector to sum, and the gradients of this worker's slices, which are whole already."""
            local = replica.step.total(lanes, self.queues[replica].inputs.touched)
            kept = {name: local.gradients.pop(name) for name in replica.step.slices}
            by_rows[:] = table_rows.sent_as_rows(replica.step, lanes)
            arrays = local.gradients | local.changes
            arrays |= {name: table_rows.to_rows(replica.step, lanes, name) for name in by_rows}
            numbers = {"loss": local.loss, "terms": local.terms, "kept": squared_length(kept.values())}
            shapes = {name: tuple(arrays[name].shape) for name in sorted(arrays)}
            layouts.append(Layout(shapes, tuple(numbers), self.engine.replicas, placement.wire_type(replica.step)))
            return layouts[-1].pack(arrays, numbers, replica.index), kept

        def send(replica: Replica) -> Any:
            lanes, state = self._contributions(replica)
            return *compiled(pack)(replica, lanes), state

        def receive(replica: Replica, vector: tf.Tensor, kept: Weights, state: Weights) -> None:
            arrays, numbers = layouts[0].unpack(vector)
            arrays |= {name: table_rows.from_rows(replica.step, arrays[name], name) for name in by_rows}
            changes = {name: arrays.pop(name) for name in replica.step.task.frozen if name in arrays}
            batch = Contribution(arrays | kept, changes, numbers["loss"], numbers["terms"])
            self._apply(replica, state, batch, squared_length(arrays.values()) + numbers["kept"])

        sent = [self._whole(send)(replica) for replica in on_devices(self.replicas)]
        sums = self.engine.sum([vector for vector, _, _ in sent], "step")
        for replica, vector, (_, kept, state) in zip(on_devices(self.replicas), sums, sent, strict=True):
            compiled(receive)(replica, vector, kept, state)

    def _contributions(self, replica: Replica) -> tuple[list[Contribution], Weights]:
        carried = replica.carried
        needed = Carried(values(carried.weights), {}, values(carried.state), carried.loss_scale.value())
        return replica.step.contributions(needed, values(self.queues[replica]).current(self.dtypes))

    def _apply(self, replica: Replica, state: Weights, batch: Contribution, squared_norm: tf.Tensor) -> None:
        no_rows: Any = {"rows": {}, "all_rows": {}}  # The update needs none, and XLA could not read rows of text.
        queue = self.queues[replica]
        variables = replica.carried, queue._replace(inputs=queue.inputs._replace(**no_rows))
        carried, queue = values(variables)
        inputs = queue.current(self.dtypes._replace(**no_rows))
        new, report = replica.step.update(carried._replace(state=state), inputs, batch, squared_norm)
        assign(variables, (carried, queue), (new, queue.advanced(report)))


def values(variables: Any) -> Any:
    return tf.nest.map_structure(lambda variable: variable.value(), variables)


def assign(variables: Any, old: Any, new: Any) -> None:
    """Writes only what has changed."""
    for variable, before, after in zip(*map(tf.nest.flatten, (variables, old, new)), strict=True):
        if after is not before:
            variable.assign(after, read_value=False)


def on_devices(replicas: list[Replica]) -> Iterator[Replica]:
    for replica in replicas:
        with tf.device(replica.device):
            yield replica


def _variable(value: Any, shape: Any = None) -> tf.Variable:
    return tf.Variable(value, trainable=False, shape=shape)


def _queue(inputs: Inputs, varies: bool) -> Queue:
    def holding(tensor: tf.Tensor) -> tf.Variable:
        steps, *shape = tensor.shape
        return _variable(tensor, [steps, shape[0], None, *shape[2:]] if varies and len(shape) > 1 else None)

    reports = np.zeros((len(inputs.step), len(Report._fields)), np.float32)
    return Queue(tf.nest.map_structure(holding, inputs), _variable(np.int64(0)), _variable(reports))


@functools.cache
def _constant(value: int, dtype: tf.DType, device: str) -> tf.Tensor:
    """Kept, since a copy to a GPU would wait for the steps before it."""
    with tf.device(device):
        return tf.identity(tf.constant(value, dtype))
