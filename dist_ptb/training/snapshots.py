"""Between the replicas' variables and a checkpoint's arrays, which are the same for any worker count."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from dist_ptb.nn.compiled import Weights
from dist_ptb.store.checkpoints import Arrays, Checkpoint
from dist_ptb.training.replica import Replica, on_devices, values
from dist_ptb.training.stepper import Stepper

Merge = Callable[[np.ndarray], np.ndarray]  # Joins the workers' arrays, each zero outside its own rows
Slots = dict[str, tuple[str, str, tf.Variable]]  # By name in a checkpoint: the weight, the slot and its variable
_LOSS_SCALE = "optimizer/loss_scale"


def whole_weights(stepper: Stepper, merge: Merge) -> Weights:
    replica = stepper.replicas[0]
    with tf.device(replica.device):
        merged = {name: tf.constant(merge(array)) for name, array in _padded_slices(replica).items()}
        return values(replica.carried.weights) | merged


def whole_arrays(stepper: Stepper) -> Arrays:
    """The arrays of a checkpoint that every replica has whole."""
    # On a CPU these are views, where `numpy()` would copy.
    return {name: np.asarray(variable.value()) for name, variable in _whole_variables(stepper.replicas[0]).items()}


def merged_arrays(stepper: Stepper, merge: Merge) -> Arrays:
    """The rest of a checkpoint, which takes every worker: sliced weights, shared slots, and the rows' state."""
    first = stepper.replicas[0]
    arrays = {f"weights/{name}": array for name, array in _padded_slices(first).items()}
    for key, (name, _, variable) in _shared_out_slots(first).items():
        arrays[key] = first.step.shares.among_zeros(name, variable.numpy())
    for name, whole in sorted(stepper.task.state_for(stepper.task.settings.batch_size).items()):
        arrays[f"state/{name}"] = np.zeros_like(whole)
        for replica in stepper.replicas:
            arrays[f"state/{name}"][replica.step.rows] = replica.carried.state[name].numpy()
    return {name: merge(array) for name, array in arrays.items()}


def restore(stepper: Stepper, checkpoint: Checkpoint) -> None:
    for replica in on_devices(stepper.replicas):
        step, carried, whole = replica.step, replica.carried, _whole_variables(replica)
        if _LOSS_SCALE not in checkpoint.arrays:  # With --precision=auto, only some devices have one.
            whole.pop(_LOSS_SCALE, None)
        batch_size, slots = step.task.settings.batch_size, _shared_out_slots(replica)
        checkpoint.require_weights(step.shapes)
        checkpoint.require_shapes(
            {name: tuple(variable.shape) for name, variable in whole.items()}
            | {f"state/{name}": (batch_size, *variable.shape[1:]) for name, variable in carried.state.items()}
            | {key: (*variable.shape[:-1], step.shapes[name][1]) for key, (name, _, variable) in slots.items()}
        )
        for key, (name, slot, variable) in slots.items():
            variable.assign(step.shares.own(name, {slot: checkpoint.arrays[key]})[slot])
        for name, variable in whole.items():
            variable.assign(checkpoint.arrays[name])
        for name, rows in step.slices.items():
            carried.weights[name].assign(checkpoint.weights[name][rows])
        for name, variable in carried.state.items():
            variable.assign(checkpoint.state[name][step.rows])


def _whole_variables(replica: Replica) -> dict[str, tf.Variable]:
    carried, step = replica.carried, replica.step
    named = {f"weights/{name}": x for name, x in carried.weights.items() if name not in step.slices}
    named |= {key: x for key, (name, slot, x) in _slots(replica).items() if not step.shares.holds(name, slot)}
    return named | ({_LOSS_SCALE: carried.loss_scale} if step.dtype == tf.float16 else {})


def _shared_out_slots(replica: Replica) -> Slots:
    return {
        key: (name, slot, x)
        for key, (name, slot, x) in _slots(replica).items()
        if replica.step.shares.holds(name, slot)
    }


def _slots(replica: Replica) -> Slots:
    return {
        f"optimizer/{name}/{slot}": (name, slot, variable)
        for name, slots in sorted(replica.carried.slots.items())
        for slot, variable in sorted(slots.items())
    }


def _padded_slices(replica: Replica) -> Arrays:
    """The sliced weights, with zeros in other workers' rows."""
    arrays = {}
    for name, rows in replica.step.slices.items():
        arrays[name] = np.zeros(replica.step.shapes[name], np.float32)
        arrays[name][rows] = replica.carried.weights[name].numpy()
    return arrays
