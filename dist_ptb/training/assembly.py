"""From a task to a stepper that is ready to run, with all the workers agreed on what they train."""

import zlib

import safetensors.numpy
import tensorflow as tf

from dist_ptb.distributed.group import Group
from dist_ptb.errors import UserError
from dist_ptb.settings.declaration import differences
from dist_ptb.store.checkpoints import Arrays
from dist_ptb.tasks.base import Task, as_arrays
from dist_ptb.training import memory, placement
from dist_ptb.training.stepper import Stepper


def agree(group: Group, task: Task, fingerprint: str) -> tf.DType:
    """Refuses workers that would train different models. Returns the precision that suits them all."""
    settings, devices = task.settings, group.engine.devices
    shared = {name: value for name, value in settings.as_json().items() if settings.declared[name].shared}
    facts = {
        "settings": shared | {"plan": devices.plan.name},
        "fingerprint": fingerprint,
        "devices": f"{len(devices.names)} {'GPU' if devices.are_gpus else 'CPU'}",
        "precision": placement.preferred_precision(settings, devices),
    }
    chief, *others = everyone = group.gather(facts)
    for rank, other in enumerate(others, 1):
        if other["devices"] != chief["devices"]:
            raise UserError(
                f"Worker 0 has {chief['devices']} but worker {rank} has {other['devices']}. Give all the same."
            )
        if other["fingerprint"] != chief["fingerprint"]:
            raise UserError(f"Workers 0 and {rank} have different data (--data_path). Give all the same.")
        if changed := differences(chief["settings"], other["settings"], "on worker 0", f"on worker {rank}"):
            raise UserError(f"The workers' flags differ: {changed}.")
    precisions = {worker["precision"] for worker in everyone}
    return tf.as_dtype(precisions.pop() if len(precisions) == 1 else "float32")


def build_stepper(group: Group, task: Task, dtype: tf.DType, local_workers: int = 1) -> Stepper:
    def draw_weights() -> Arrays:
        placement.require_rows_for_all(task, group.engine)
        memory.require_room(task, group.engine, local_workers)
        return as_arrays(task.initial_weights())

    def trace() -> Stepper:
        stepper = Stepper(task, group.engine, dtype, weights)
        stepper.program(stepper.feeder.chunk_with(1))
        return stepper

    weights = _as_on_chief(group, group.together(draw_weights))
    return group.together(trace)


def _as_on_chief(group: Group, weights: Arrays) -> Arrays:
    """A user's initial weights, such as a Keras model's, may have been drawn afresh in each process."""
    if group.engine.size == 1:
        return weights
    shapes = {name: list(array.shape) for name, array in weights.items()}
    checksum = sum(zlib.crc32(array.tobytes()) for array in weights.values())
    everyone = group.gather([shapes, checksum])
    if any(other_shapes != shapes for other_shapes, _ in everyone):
        raise UserError("The workers' models have different weights. Run the same program on all.")
    if all(other_checksum == checksum for _, other_checksum in everyone):
        return weights
    contiguous = {name: array.copy() for name, array in weights.items()}
    chiefs = group.from_chief(contiguous if group.is_chief else None, safetensors.numpy.save, safetensors.numpy.load)
    assert chiefs is not None
    return {name: chiefs[name] for name in weights}
