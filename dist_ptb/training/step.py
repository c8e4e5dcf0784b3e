"""One training step on one replica, as pure functions: its rows' gradients, then the update from their sum.

It is written once, for every engine, device and task. `stepper.py` gives it variables and does the summing.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.compiled import Weights, compiled, graph, wide
from dist_ptb.nn.dropout import Noise
from dist_ptb.nn.layers import Arrays
from dist_ptb.nn.scan import unrolling
from dist_ptb.system.plan import Plan
from dist_ptb.tasks.base import Loss, Shard, Task
from dist_ptb.tasks.sparse import Runs, SparseShard, SparseTask, Workers
from dist_ptb.training.optimizers import Muon, Summed, rule_for
from dist_ptb.training.purity import require_pure
from dist_ptb.training.shares import Shares

LOSS_SCALE_DOUBLING_STEPS = 500


class Carried(NamedTuple):
    """All that passes from one step to the next."""

    weights: Weights
    slots: dict[str, Weights]  # The optimizer's, for each weight
    state: Weights  # Of this replica's rows
    loss_scale: tf.Tensor


class Inputs(NamedTuple):
    rows: Weights  # This replica's
    touched: Weights  # For some weights, the only rows of them that the step sees
    all_rows: Weights  # The whole batch, where weights are sliced
    key: tf.Tensor  # For dropout
    step: tf.Tensor
    learning_rate: tf.Tensor
    keeps_state: tf.Tensor  # False at the start of an epoch


class Contribution(NamedTuple):
    """What some rows add to a step. Each field is a sum over those rows."""

    gradients: Weights
    changes: Weights  # To frozen weights
    loss: tf.Tensor
    terms: tf.Tensor


class Report(NamedTuple):
    loss: Any  # Summed over the batch
    terms: Any
    grad_norm: Any  # Before clipping


class Clipping(NamedTuple):
    norm: tf.Tensor
    factor: tf.Tensor  # From the summed gradient to the one that is applied
    fits: tf.Tensor | None  # In float16, whether the gradient did not overflow

    def kept(self, new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
        """A step that overflows is skipped. The norm comes after the sum, so all replicas skip alike."""
        return new if self.fits is None else tf.where(self.fits, new, old)


class Step:
    """The replica's rows are cut into lanes, which are side by side on a CPU's threads.

    With `workers`, it holds only its own rows of the task's sliceable weights. With `sharing`, its place and the
    count of workers, it does only its part of Muon's update.
    """

    def __init__(
        self,
        task: Task,
        shapes: dict[str, tuple[int, ...]],
        plan: Plan,
        dtype: tf.DType,
        lanes: list[range],
        workers: Workers | None = None,
        sharing: tuple[int, int] = (0, 1),
    ) -> None:
        self.task, self.plan, self.dtype, self.lanes, self.workers = task, plan, dtype, lanes, workers
        self.rows = range(lanes[0].start, lanes[-1].stop)
        self.shapes, self.slices = shapes, {}
        if workers and isinstance(task, SparseTask):
            self.slices = {name: workers.local_part(shapes[name][0]) for name in task.sliceable}
        large_tables, catching_up = (task.large_tables, task.catching_up) if isinstance(task, SparseTask) else ({}, ())
        self.rules = {
            name: rule_for(task.settings, shape, name in task.tables, dtype, name in large_tables, name in catching_up)
            for name, shape in sorted(shapes.items())  # One order of summing, wherever the weights came from
            if name not in task.frozen
        }
        self._muon = {name: rule for name, rule in self.rules.items() if isinstance(rule, Muon)}
        wide_matrices = [name for name in self._muon if len(shapes[name]) == 2 and shapes[name][0] <= shapes[name][1]]
        self.shares = Shares({name: shapes[name] for name in wide_matrices if sharing[1] > 1}, *sharing)
        self._traced_lane = graph(self._lane, jit_compile=task.jit_compile and not plan.compiles_whole)

    def start(self, weights: Arrays) -> Carried:
        """What the first step takes, as arrays."""
        return Carried(
            {name: array[self.slices.get(name, ...)] for name, array in weights.items()},
            {name: self.shares.own(name, rule.slots(self.shapes[name])) for name, rule in self.rules.items()},
            self.task.state_for(len(self.rows)),
            # The loss is a sum over the batch, so its gradient is large already.
            np.float32(16 if self.dtype == tf.float16 else 1),
        )

    def contributions(self, carried: Carried, inputs: Inputs) -> tuple[list[Contribution], Weights]:
        """One for each lane, and the state that the replica's rows go on with."""
        weights = {
            name: self._as_factor(name, _read(weight, inputs.touched.get(name)))
            for name, weight in carried.weights.items()
        }
        fresh = self.task.state_for(1)
        state = {name: tf.where(inputs.keeps_state, part, fresh[name]) for name, part in carried.state.items()}
        found, states = [], []
        for lane in self.lanes:
            place = slice(lane.start - self.rows.start, lane.stop - self.rows.start)
            rows, lane_state = tf.nest.map_structure(lambda tensor: tensor[place], (inputs.rows, state))  # noqa: B023
            noise = Noise(inputs.key, tf.constant(lane.start))
            runs = self.task.group_runs(lane) if isinstance(self.task, SparseTask) else ()
            arguments = weights, rows, lane_state, noise, inputs.touched, inputs.all_rows, runs, carried.loss_scale
            with unrolling(self.plan.unrolled_steps):
                traced = self._traced_lane.get_concrete_function(*arguments)
            require_pure(traced)
            contribution, lane_state = traced(*arguments)
            found.append(contribution)
            states.append(lane_state)
        return found, tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *states)

    def _lane(
        self,
        weights: Weights,
        rows: Weights,
        state: Weights,
        noise: Noise,
        touched: Weights,
        all_rows: Weights,
        runs: Runs,
        loss_scale: tf.Tensor,
    ) -> tuple[Contribution, Weights]:
        shard = Shard(rows, state, noise)
        if isinstance(self.task, SparseTask):
            shard = SparseShard(rows, state, noise, touched, self.workers, all_rows, runs)
        trained = {name: weights[name] for name in self.rules}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(trained)
            loss = _checked(self.task, self.task.loss(weights, shard), state)
        gradients = tape.gradient(loss.total, trained, loss_scale, unconnected_gradients="zero")
        return Contribution(gradients, dict(loss.changes), loss.total, loss.terms), dict(loss.state)

    def total(self, contributions: list[Contribution], touched: Weights) -> Contribution:
        """Adds up the lanes, in float32."""
        gradients = self.total_gradients([lane.gradients for lane in contributions], touched)
        rest = tf.nest.map_structure(lambda *terms: tf.add_n(terms), *(lane[1:] for lane in contributions))
        return Contribution(gradients, *rest)

    def total_gradients(self, lanes: list[Weights], touched: Weights) -> Weights:
        """Gradients of looked-up rows come as slices, and leave dense."""
        return {name: _dense_sum([lane[name] for lane in lanes], self._shape(name, touched)) for name in lanes[0]}

    def clipping(self, loss_scale: tf.Tensor, terms: tf.Tensor, squared_norm: tf.Tensor) -> Clipping:
        """For the whole batch's summed gradient, whose squared length is `squared_norm`."""
        settings = self.task.settings
        count = settings.batch_size if settings.loss_per == "row" else tf.where(terms > 0, terms, 1.0)
        divisor = count * loss_scale
        norm = tf.sqrt(squared_norm) / divisor
        factor = tf.minimum(1.0, settings.max_grad_norm / norm) / divisor
        return Clipping(norm, factor, tf.math.is_finite(norm) if self.dtype == tf.float16 else None)

    def own_directions(self, carried: Carried, gradients: Weights, clipping: Clipping) -> tuple[Carried, Weights]:
        """The first half of the update, for this worker's columns of the shared matrices."""
        slots, directions = dict(carried.slots), {}
        for name, gradient in gradients.items():
            old = slots[name]
            directions[name], _, new = self._muon[name].whitened(gradient * clipping.factor, old)
            slots[name] = old | {slot: clipping.kept(value, old[slot]) for slot, value in new.items()}
        return carried._replace(slots=slots), directions

    def update(
        self, carried: Carried, inputs: Inputs, batch: Contribution, squared_norm: tf.Tensor, directions: Weights
    ) -> tuple[Carried, Report]:
        """Divides, clips and applies the whole batch's gradient. Shared matrices come as `directions` instead."""
        rate, clipping = inputs.learning_rate, self.clipping(carried.loss_scale, batch.terms, squared_norm)
        weights, slots = dict(carried.weights), {}
        for name, rule in self.rules.items():
            ids = inputs.touched.get(name)
            whole = {"weight": weights[name], **carried.slots[name]}
            old = {part: _read(tensor, ids) for part, tensor in whole.items()}
            new: Weights = {}
            if name in directions:
                direction = self._muon[name].sized(directions[name], squared_length([directions[name]]))
            else:
                direction, new = rule.direction(batch.gradients[name] * clipping.factor, old, inputs.step)
            decayed = old["weight"] * rule.shrinkage(old, inputs.step, rate)
            new["weight"] = self.task.constrain(name, decayed - rate * direction)
            for part, value in new.items():
                whole[part] = _written(whole[part], ids, clipping.kept(value, old[part]))
            weights[name], slots[name] = whole.pop("weight"), whole
        for name, change in batch.changes.items():
            weights[name] += tf.cast(change, weights[name].dtype)
        loss_scale = carried.loss_scale
        if clipping.fits is not None:
            loss_scale *= tf.where(clipping.fits, 2 ** (1 / LOSS_SCALE_DOUBLING_STEPS), 0.5)
        return Carried(weights, slots, carried.state, loss_scale), Report(batch.loss, batch.terms, clipping.norm)

    def refreshed(self, carried: Carried, summed: Summed = tf.identity) -> Carried:
        """Renews the optimizer's costly slots, which is done only after some steps. `summed` is over the workers."""
        slots = dict(carried.slots)
        for name, rule in self._muon.items():
            slots[name] = slots[name] | rule.refresh(slots[name], summed if name in self.shares.shapes else tf.identity)
        return carried._replace(slots=slots)

    def _shape(self, name: str, touched: Weights) -> tuple[int, ...]:
        """Of the part of a weight that this step sees."""
        if name in touched:
            return touched[name].shape[-1], *self.shapes[name][1:]
        return (len(self.slices[name]), *self.shapes[name][1:]) if name in self.slices else self.shapes[name]

    def _as_factor(self, name: str, weight: tf.Tensor) -> tf.Tensor:
        """Matrices are narrowed once, for all the lanes."""
        is_factor = name in self.rules and len(weight.shape) > 1 and name not in self.task.tables
        is_narrowed = is_factor and self.dtype != tf.float32 and not self.task.casts_weights
        return _narrow(weight, self.dtype) if is_narrowed else weight


def squared_length(tensors: Iterable[tf.Tensor]) -> tf.Tensor:
    return sum((tf.reduce_sum(tf.square(wide(tensor))) for tensor in tensors), tf.constant(0.0))


def _checked(task: Task, result: Any, state: Weights) -> Loss:
    method = f"{type(task).__name__}.loss"
    if not (isinstance(result, tuple) and 2 <= len(result) <= len(Loss._fields) and result[0].shape.rank == 0):
        raise UserError(f"{method} must return api.Loss(total, terms): one summed loss, and the count of its terms.")
    loss = Loss(*result)
    if loss.state.keys() != state.keys() or not all(
        x.shape.is_compatible_with(state[k].shape) for k, x in loss.state.items()
    ):
        raise UserError(f"{method} must return a state with the names and the shapes of `shard.state`.")
    if unknown := loss.changes.keys() - set(task.frozen):
        raise UserError(f"{method} changes {min(unknown)}, which is not among the task's `frozen` weights.")
    new_state = {name: tf.cast(part, state[name].dtype) for name, part in loss.state.items()}
    changes = {name: wide(change) for name, change in loss.changes.items()}
    return Loss(wide(loss.total), wide(loss.terms), new_state, changes)


def _dense_sum(terms: list[Any], shape: tuple[int, ...]) -> tf.Tensor:
    if not isinstance(terms[0], tf.IndexedSlices):
        return tf.add_n([wide(term) for term in terms])
    values, ids = (tf.concat([getattr(term, part) for term in terms], 0) for part in ("values", "indices"))
    return tf.math.unsorted_segment_sum(wide(values), ids, shape[0])


def _read(tensor: tf.Tensor, ids: tf.Tensor | None) -> tf.Tensor:
    return tensor if ids is None else tf.gather(tensor, ids)


def _written(tensor: tf.Tensor, ids: tf.Tensor | None, value: tf.Tensor) -> tf.Tensor:
    """XLA does this in place, where the tensor is a variable's."""
    return value if ids is None else tf.tensor_scatter_nd_update(tensor, ids[:, None], value)


_narrow = compiled(tf.cast)
