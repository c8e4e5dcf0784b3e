"""Tells a task's author, in one process, whether splitting the rows changes the loss or its gradient."""

from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.compiled import graph
from dist_ptb.system import plan
from dist_ptb.system.shares import share
from dist_ptb.tasks.base import Task, as_arrays
from dist_ptb.training.feeder import checked_batch
from dist_ptb.training.step import Inputs, Step

TOLERANCE = 1e-4


def check(task: Task) -> dict[str, float]:
    """Returns the largest relative gaps in the loss and in the gradient, or raises an error that names the fault."""
    steps = range(1, min(task.total_steps, 2) + 1)
    batches = [checked_batch(task, step) for step in steps]
    for step in reversed(steps):
        again = checked_batch(task, step)[0]
        if not all(again[name].tobytes() == array.tobytes() for name, array in batches[step - 1][0].items()):
            raise UserError(f"batch({step}) gave other rows when called again. Draw only from self.random(step).")

    # Weights that start at zero would hide whatever lies behind them.
    weights, random = as_arrays(task.initial_weights()), np.random.default_rng(0)
    for name in weights.keys() - set(task.frozen):
        weights[name] = weights[name] + np.float32(0.02) * random.standard_normal(weights[name].shape, np.float32)

    rows = range(task.settings.batch_size)
    groups = task.row_groups
    lanes = [share(rows, group, groups) for group in range(groups)] if groups else [rows]
    whole = _sums(task, weights, batches, lanes)
    largest_gradient = max((_size(x) for what, x in whole.items() if what.startswith("the gradient")), default=0)
    gaps = {"loss_gap": 0.0, "gradient_gap": 0.0}
    for parts in range(2, min(3, len(rows)) + 1) if not groups else ():  # Groups are never split.
        split = _sums(task, weights, batches, [share(rows, part, parts) for part in range(parts)])
        for what, expected in whole.items():
            # A gradient that is zero but for rounding is measured against the others.
            floor = 0.01 * largest_gradient if what.startswith("the gradient") else 0
            gap = _size(split[what] - expected) / max(_size(expected), floor, 1e-30)
            if not gap <= TOLERANCE:
                raise UserError(
                    f"Splitting the rows {parts} ways changes {what} by {gap:.2%}, so the worker count would change "
                    "the model. Sum the loss over the rows, and let no row depend on another or on its place."
                )
            kind = "gradient_gap" if what.startswith("the gradient") else "loss_gap"
            gaps[kind] = max(gaps[kind], gap)
    return gaps


def _sums(task: Task, weights: dict[str, np.ndarray], batches: list[Any], lanes: list[range]) -> dict[str, np.ndarray]:
    """Of the last of `batches`, with the state that the others left."""
    step = Step(task, {name: array.shape for name, array in weights.items()}, plan.CPU, tf.float32, lanes)
    carried = tf.nest.map_structure(tf.constant, step.start(weights))

    @graph
    def total(carried: Any, inputs: Inputs) -> Any:
        contributions, state = step.contributions(carried, inputs)
        return step.total(contributions, inputs.touched), state

    for number, (rows, touched) in enumerate(batches, 1):
        inputs = Inputs(rows, touched, {}, number, float(number), 0.0, True)
        batch, state = total(carried, tf.nest.map_structure(tf.constant, inputs))
        carried = carried._replace(state=state)
    found = {
        "the loss": batch.loss,
        "the count of terms": batch.terms,
        **{f"the gradient of {name}": gradient for name, gradient in batch.gradients.items()},
        **{f"the change to {name}": change for name, change in batch.changes.items()},
        **{f"the state {name}": part for name, part in state.items()},
    }
    return {what: np.asarray(tensor, np.float64) for what, tensor in found.items()}


def _size(array: np.ndarray) -> float:
    return float(np.linalg.norm(array.ravel()))
