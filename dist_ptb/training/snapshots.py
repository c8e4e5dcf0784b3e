"""Between the replicas' variables and a checkpoint's arrays, which are the same for any worker count."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from dist_ptb.nn.compiled import Weights
from dist_ptb.store.checkpoints import Arrays, Checkpoint
from dist_ptb.training.stepper import Replica, Stepper, on_devices, values

Merge = Callable[[np.ndarray], np.ndarray]  # Joins the workers' arrays, each zero outside its own rows
_LOSS_SCALE = "optimizer/loss_scale"


def whole_weights(stepper: Stepper, merge: Merge) -> Weights:
    replica = stepper.replicas[0]
    with tf.device(replica.device):
        merged = {name: tf.constant(merge(array)) for name, array in _padded_slices(replica).items()}
        return values(replica.carried.weights) | merged


def shared_arrays(stepper: Stepper) -> Arrays:
    """The arrays of a checkpoint that every replica has whole."""
    # On a CPU these are views, where `numpy()` would copy.
    return {name: np.asarray(variable.value()) for name, variable in _shared_variables(stepper.replicas[0]).items()}


def merged_arrays(stepper: Stepper, merge: Merge) -> Arrays:
    """The rest of a checkpoint, which takes every worker: sliced weights, and the state in global row order."""
    arrays = {f"weights/{name}": array for name, array in _padded_slices(stepper.replicas[0]).items()}
    for name, whole in sorted(stepper.task.state_for(stepper.task.settings.batch_size).items()):
        arrays[f"state/{name}"] = np.zeros_like(whole)
        for replica in stepper.replicas:
            arrays[f"state/{name}"][replica.step.rows] = replica.carried.state[name].numpy()
    return {name: merge(array) for name, array in arrays.items()}


def restore(stepper: Stepper, checkpoint: Checkpoint) -> None:
    for replica in on_devices(stepper.replicas):
        step, carried, shared = replica.step, replica.carried, _shared_variables(replica)
        if _LOSS_SCALE not in checkpoint.arrays:  # With --precision=auto, only some devices have one.
            shared.pop(_LOSS_SCALE, None)
        batch_size = step.task.settings.batch_size
        checkpoint.require_weights(step.shapes)
        checkpoint.require_shapes(
            {name: tuple(variable.shape) for name, variable in shared.items()}
            | {f"state/{name}": (batch_size, *variable.shape[1:]) for name, variable in carried.state.items()}
        )
        for name, variable in shared.items():
            variable.assign(checkpoint.arrays[name])
        for name, rows in step.slices.items():
            carried.weights[name].assign(checkpoint.weights[name][rows])
        for name, variable in carried.state.items():
            variable.assign(checkpoint.state[name][step.rows])


def _shared_variables(replica: Replica) -> dict[str, tf.Variable]:
    carried = replica.carried
    named = {f"weights/{name}": x for name, x in carried.weights.items() if name not in replica.step.slices}
    for name, slots in carried.slots.items():
        named |= {f"optimizer/{name}/{slot}": variable for slot, variable in slots.items()}
    return named | ({_LOSS_SCALE: carried.loss_scale} if replica.step.dtype == tf.float16 else {})


def _padded_slices(replica: Replica) -> Arrays:
    """The sliced weights, with zeros in other workers' rows."""
    arrays = {}
    for name, rows in replica.step.slices.items():
        arrays[name] = np.zeros(replica.step.shapes[name], np.float32)
        arrays[name][rows] = replica.carried.weights[name].numpy()
    return arrays
