"""One copy of the model on one device: its variables, its rows' gradients, and its update."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.nn.compiled import Weights, compiled, wide
from dist_ptb.nn.dropout import Noise
from dist_ptb.nn.layers import Arrays
from dist_ptb.shares import share
from dist_ptb.tasks.base import Lane, Task
from dist_ptb.tasks.peers import Peers
from dist_ptb.training.optimizers import rule_for

Gradients = dict[str, list[tf.Tensor]]  # For each weight, terms that are yet to be added up
LOSS_SCALE_DOUBLING_STEPS = 500


class Inputs(NamedTuple):
    rows: Weights
    touched: Weights
    key: tf.Tensor  # For dropout
    numbers: tf.Tensor  # The step, the rate, the gradient's divisor, and 0 where state starts afresh


class Replica:
    """Its rows are cut into lanes, which a CPU's threads run side by side on the same weights.

    With `peers`, it holds only its own rows of the task's sliceable weights.
    """

    def __init__(
        self, task: Task, weights: Arrays, dtype: tf.DType, rows: range, lanes: int, peers: Peers | None
    ) -> None:
        self.task, self.dtype, self.peers = task, dtype, peers
        self.lanes = [share(rows, lane, lanes) for lane in range(lanes)]
        self.shapes = {name: array.shape for name, array in weights.items()}
        self.slices = {name: peers.own(len(weights[name])) for name in task.sliceable} if peers else {}
        self.rules = {
            name: rule_for(task.config, shape, name in task.tables, dtype) for name, shape in self.shapes.items()
        }
        self.weights = {name: tf.Variable(array[self.slices.get(name, ...)]) for name, array in weights.items()}
        self.slots = {
            name: {slot: tf.Variable(start) for slot, start in self.rules[name].slots(shape).items()}
            for name, shape in self.shapes.items()
        }
        # The loss is a sum over the batch, so its gradient is large already.
        self.loss_scale = tf.Variable(16.0 if dtype == tf.float16 else 1.0)
        self.state = [
            [tf.Variable(np.zeros((len(lane), task.config.hidden_size), "f")) for _ in range(task.state_parts)]
            for lane in self.lanes
        ]

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """Those that are the same on every replica, by their names in a checkpoint."""
        named = {f"weights/{name}": variable for name, variable in self.weights.items() if name not in self.slices}
        for name, slots in self.slots.items():
            named |= {f"optimizer/{name}/{slot}": variable for slot, variable in slots.items()}
        return named | ({"optimizer/loss_scale": self.loss_scale} if self.dtype == tf.float16 else {})

    def padded_slices(self) -> Arrays:
        """The sliced weights, with zeros in other workers' rows."""
        arrays = {name: np.zeros(self.shapes[name], np.float32) for name in self.slices}
        for name, rows in self.slices.items():
            arrays[name][rows] = self.weights[name].numpy()
        return arrays

    def restore(self, arrays: Arrays) -> None:
        for name, variable in self.variables.items():
            # With --precision=auto, the loss scale is there on some devices only.
            if name in arrays or variable is not self.loss_scale:
                variable.assign(arrays[name])
        for name, rows in self.slices.items():
            self.weights[name].assign(arrays[f"weights/{name}"][rows])

    def shared_shapes(self, inputs: Inputs) -> dict[str, tuple[int, ...]]:
        """Of the gradients that are summed over the replicas."""
        return {
            name: (*inputs.touched[name].shape, *shape[1:]) if name in inputs.touched else shape
            for name, shape in sorted(self.shapes.items())
            if name not in self.slices
        }

    def gradients(self, inputs: Inputs) -> tuple[tf.Tensor, Gradients]:
        """The summed loss of this replica's rows, and its gradient. Carries their state on."""
        weights = {}
        for name, variable in self.weights.items():
            weight = _read(variable, inputs.touched.get(name))
            is_factor = len(weight.shape) == 2 and name not in self.task.tables
            weights[name] = _narrow(weight, self.dtype) if is_factor and self.dtype != tf.float32 else weight
        losses = []
        gradients: Gradients = {name: [] for name in weights}
        for own, carried in zip(self.lanes, self.state, strict=True):
            rows = {name: tensor[own.start : own.stop] for name, tensor in inputs.rows.items()}
            state = tuple(part * inputs.numbers[3] for part in carried)
            lane = Lane(rows, inputs.touched, state, Noise(inputs.key, tf.constant(own.start)), inputs.rows, self.peers)
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(weights)
                loss, state = self.task.loss(weights, lane)
            losses.append(loss)
            found = tape.gradient(loss, weights, self.loss_scale.value(), unconnected_gradients="zero")
            for name, gradient in found.items():
                gradients[name].append(tf.convert_to_tensor(gradient))
            for variable, part in zip(carried, state, strict=True):
                variable.assign(part, read_value=False)
        return tf.add_n(losses), gradients

    def update(self, touched: Weights, numbers: tf.Tensor, gradients: Weights, squared: tf.Tensor) -> tf.Tensor:
        """Divides, clips and applies the global batch's gradient, whose squared length is `squared`.

        Returns its norm before clipping.
        """
        step, rate, divisor, _ = tf.unstack(numbers)
        divisor *= self.loss_scale
        norm = tf.sqrt(squared) / divisor
        factor = tf.minimum(1.0, self.task.config.max_grad_norm / norm) / divisor
        fits = None
        if self.dtype == tf.float16:  # The norm comes after the sum, so all replicas scale alike.
            fits = tf.math.is_finite(norm)
            self.loss_scale.assign(self.loss_scale * tf.where(fits, 2 ** (1 / LOSS_SCALE_DOUBLING_STEPS), 0.5))
        for name, gradient in gradients.items():
            ids, rule = touched.get(name), self.rules[name]
            variables = {"weight": self.weights[name], **self.slots[name]}
            old = {slot: _read(variable, ids) for slot, variable in variables.items()}
            direction, new = rule.direction(gradient * factor, old, step)
            new["weight"] = old["weight"] * (1 - rate * rule.decay) - rate * direction
            for slot, value in new.items():
                _write(variables[slot], ids, value if fits is None else tf.where(fits, value, old[slot]))
        return norm

    def refresh(self) -> None:
        for name, rule in self.rules.items():
            for slot, value in rule.refresh({slot: v.value() for slot, v in self.slots[name].items()}).items():
                self.slots[name][slot].assign(value, read_value=False)


def totals(gradients: Gradients) -> Weights:
    return {name: tf.add_n([wide(term) for term in terms]) for name, terms in gradients.items()}


def squared_length(tensors: Iterable[tf.Tensor]) -> tf.Tensor:
    return sum((tf.reduce_sum(tf.square(tensor)) for tensor in tensors), tf.constant(0.0))


def _read(variable: tf.Variable, ids: tf.Tensor | None) -> tf.Tensor:
    return variable.value() if ids is None else variable.sparse_read(ids)


def _write(variable: tf.Variable, ids: tf.Tensor | None, value: tf.Tensor) -> None:
    if ids is None:
        variable.assign(value, read_value=False)
    else:
        tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=ids, updates=value)


_narrow = compiled(tf.cast)
