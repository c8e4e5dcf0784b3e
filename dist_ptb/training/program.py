"""The graph that takes several steps in one call, with the exchanges between the parts of each."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.distributed.engine import Engine
from dist_ptb.nn.compiled import Weights, compiled, graph
from dist_ptb.training import placement, table_rows
from dist_ptb.training.feeder import Chunk, Queue
from dist_ptb.training.messages import Layout
from dist_ptb.training.replica import Replica, assign, new_variable, on_devices, values
from dist_ptb.training.step import Carried, Contribution, Inputs, Report, squared_length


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
            self._apply(replica, state, batch, squared_length(batch.gradients.values()), {})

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
            shared = [{name: lane.gradients.pop(name) for name in replica.step.shares.shapes} for lane in lanes]
            return *compiled(pack)(replica, lanes), state, shared

        def unpack(replica: Replica, vector: tf.Tensor, kept: Weights) -> tuple[Contribution, tf.Tensor]:
            """The batch's sums, and the squared length of their gradients."""
            arrays, numbers = layouts[0].unpack(vector)
            arrays |= {name: table_rows.from_rows(replica.step, arrays[name], name) for name in by_rows}
            changes = {name: arrays.pop(name) for name in replica.step.task.frozen if name in arrays}
            batch = Contribution(arrays | kept, changes, numbers["loss"], numbers["terms"])
            return batch, squared_length(arrays.values()) + numbers["kept"]

        def receive(replica: Replica, vector: tf.Tensor, kept: Weights, state: Weights) -> None:
            self._apply(replica, state, *unpack(replica, vector, kept), {})

        sent = [self._whole(send)(replica) for replica in on_devices(self.replicas)]
        sums = self.engine.sum([vector for vector, *_ in sent], "step")
        for replica, vector, (_, kept, state, shared) in zip(on_devices(self.replicas), sums, sent, strict=True):
            if replica.step.shares.shapes:
                self._share_update(replica, state, shared, functools.partial(unpack, replica, vector, kept))
            else:
                compiled(receive)(replica, vector, kept, state)

    def _share_update(
        self,
        replica: Replica,
        state: Weights,
        lanes: list[Weights],
        unpack_rest: Callable[[], tuple[Contribution, tf.Tensor]],
    ) -> None:
        """The matrices travel apart from the rest, so whichever is ready first goes while the other is worked out."""
        step, shares, wire_type = replica.step, replica.step.shares, placement.wire_type(replica.step)

        def pack(lanes: list[Weights]) -> tf.Tensor:
            return shares.to_owners(step.total_gradients(lanes, {}), wire_type)

        def direct(own: tf.Tensor, matrices_squared: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            batch, rest_squared = unpack_rest()
            old, squared_norm = values(replica.carried), rest_squared + matrices_squared[0]
            clipping = step.clipping(old.loss_scale, batch.terms, squared_norm)
            new, directions = step.own_directions(old, shares.unpacked(own), clipping)
            assign(replica.carried, old, new)
            return shares.packed(directions, wire_type), squared_norm

        def apply(directions: tf.Tensor, squared_norm: tf.Tensor, state: Weights) -> None:
            self._apply(replica, state, unpack_rest()[0], squared_norm, shares.from_owners(directions))

        own = self.engine.sum_parts(compiled(pack)(lanes), "gradients")
        (matrices_squared,) = self.engine.sum([compiled(squared_length)([own])[None]], "norm")
        directions, squared_norm = compiled(direct)(own, matrices_squared)
        compiled(apply)(self.engine.gather(directions, "directions"), squared_norm, state)

    def _contributions(self, replica: Replica) -> tuple[list[Contribution], Weights]:
        carried = replica.carried
        needed = Carried(values(carried.weights), {}, values(carried.state), carried.loss_scale.value())
        return replica.step.contributions(needed, values(self.queues[replica]).current(self.dtypes))

    def _apply(
        self, replica: Replica, state: Weights, batch: Contribution, squared_norm: tf.Tensor, directions: Weights
    ) -> None:
        no_rows: Any = {"rows": {}, "all_rows": {}}  # The update needs none, and XLA could not read rows of text.
        queue = self.queues[replica]
        variables = replica.carried, queue._replace(inputs=queue.inputs._replace(**no_rows))
        carried, queue = values(variables)
        inputs = queue.current(self.dtypes._replace(**no_rows))
        new, report = replica.step.update(carried._replace(state=state), inputs, batch, squared_norm, directions)
        assign(variables, (carried, queue), (new, queue.advanced(report)))


def _queue(inputs: Inputs, varies: bool) -> Queue:
    def holding(tensor: tf.Tensor) -> tf.Variable:
        steps, *shape = tensor.shape
        return new_variable(tensor, [steps, shape[0], None, *shape[2:]] if varies and len(shape) > 1 else None)

    reports = np.zeros((len(inputs.step), len(Report._fields)), np.float32)
    return Queue(tf.nest.map_structure(holding, inputs), new_variable(np.int64(0)), new_variable(reports))


@functools.cache
def _constant(value: int, dtype: tf.DType, device: str) -> tf.Tensor:
    """Kept, since a copy to a GPU would wait for the steps before it."""
    with tf.device(device):
        return tf.identity(tf.constant(value, dtype))
