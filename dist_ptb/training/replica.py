"""One copy of the model on one device: its variables, its rows' gradients, and its update."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.nn.compiled import Weights, compiled, wide
from dist_ptb.nn.dropout import Noise
from dist_ptb.nn.layers import Arrays
from dist_ptb.shares import share
from dist_ptb.tasks.base import Task
from dist_ptb.training.optimizers import Rule, rule_for

Gradients = dict[str, list[tf.Tensor]]  # For each weight, terms that are yet to be added up
LOSS_SCALE_DOUBLING_STEPS = 500


class Inputs(NamedTuple):
    rows: Weights
    touched: Weights
    key: tf.Tensor  # For dropout
    numbers: tf.Tensor  # The step, the rate, the gradient's divisor, and 0 where state starts afresh


class Replica:
    """Its rows are cut into lanes, which a CPU's threads run side by side on the same weights."""

    def __init__(self, task: Task, weights: Arrays, dtype: tf.DType, rows: range, lanes: int) -> None:
        self.task, self.dtype = task, dtype
        self.lanes = [share(rows, lane, lanes) for lane in range(lanes)]
        self.rules = {
            name: rule_for(task.config, array.shape, name in task.tables, dtype) for name, array in weights.items()
        }
        self.weights = {name: tf.Variable(array) for name, array in weights.items()}
        self.slots = {
            name: {slot: tf.Variable(start) for slot, start in self.rules[name].slots(array.shape).items()}
            for name, array in weights.items()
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
        named = {f"weights/{name}": variable for name, variable in self.weights.items()}
        for name, slots in self.slots.items():
            named |= {f"optimizer/{name}/{slot}": variable for slot, variable in slots.items()}
        return named | ({"optimizer/loss_scale": self.loss_scale} if self.dtype == tf.float16 else {})

    def gradients(self, inputs: Inputs) -> tuple[tf.Tensor, Gradients]:
        """The summed loss of this replica's rows, and its gradient. Carries their state on."""
        weights = {}
        for name, variable in self.weights.items():
            weight = _read(variable, inputs.touched.get(name))
            is_factor = len(weight.shape) == 2 and name not in self.task.tables
            weights[name] = _narrow(weight, self.dtype) if is_factor and self.dtype != tf.float32 else weight
        losses = []
        gradients: Gradients = {name: [] for name in weights}
        for lane, carried in zip(self.lanes, self.state, strict=True):
            rows = {name: tensor[lane.start : lane.stop] for name, tensor in inputs.rows.items()}
            state = tuple(part * inputs.numbers[3] for part in carried)
            noise = Noise(inputs.key, tf.constant(lane.start))
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(weights)
                loss, state = self.task.loss(weights, rows, inputs.touched, state, noise)
            losses.append(loss)
            found = tape.gradient(loss, weights, self.loss_scale.value(), unconnected_gradients="zero")
            for name, gradient in found.items():
                gradients[name].append(tf.convert_to_tensor(gradient))
            for variable, part in zip(carried, state, strict=True):
                variable.assign(part, read_value=False)
        return tf.add_n(losses), gradients

    def update(self, inputs: Inputs, gradients: Gradients) -> tf.Tensor:
        """Divides, clips and applies the global batch's gradient. Returns its norm before clipping."""
        step, rate, divisor, _ = tf.unstack(inputs.numbers)
        divisor *= self.loss_scale
        norm = tf.sqrt(tf.add_n([_squared_length(terms) for terms in gradients.values()])) / divisor
        factor = tf.minimum(1.0, self.task.config.max_grad_norm / norm) / divisor
        fits = None
        if self.dtype == tf.float16:  # The norm comes after the sum, so all replicas scale alike.
            fits = tf.math.is_finite(norm)
            growth = tf.where(fits, 2 ** (1 / LOSS_SCALE_DOUBLING_STEPS), 0.5)
            self.loss_scale.assign(self.loss_scale * growth)
        for name, terms in gradients.items():
            ids = inputs.touched.get(name)
            variables = {"weight": self.weights[name], **self.slots[name]}
            old = {slot: _read(variable, ids) for slot, variable in variables.items()}
            for slot, value in _updated(self.rules[name], old, terms, factor, rate, step, fits).items():
                if ids is None:
                    variables[slot].assign(value, read_value=False)
                else:
                    tf.raw_ops.ResourceScatterUpdate(resource=variables[slot].handle, indices=ids, updates=value)
        return norm

    def refresh(self) -> None:
        for name, rule in self.rules.items():
            for slot, value in rule.refresh({slot: v.value() for slot, v in self.slots[name].items()}).items():
                self.slots[name][slot].assign(value, read_value=False)


def total(terms: list[tf.Tensor]) -> tf.Tensor:
    return tf.add_n([wide(term) for term in terms])


def _read(variable: tf.Variable, ids: tf.Tensor | None) -> tf.Tensor:
    return variable.value() if ids is None else variable.sparse_read(ids)


_narrow = compiled(tf.cast)


@compiled
def _squared_length(terms: list[tf.Tensor]) -> tf.Tensor:
    return tf.reduce_sum(tf.square(total(terms)))


@compiled
def _updated(rule: Rule, old: Weights, terms: list[tf.Tensor], factor: Any, rate: Any, step: Any, fits: Any) -> Weights:
    direction, new = rule.direction(total(terms) * factor, old, step)
    new["weight"] = old["weight"] * (1 - rate * rule.decay) - rate * direction
    return new if fits is None else {slot: tf.where(fits, value, old[slot]) for slot, value in new.items()}
