"""Tasks and steppers in this process, without a run folder."""

import tensorflow as tf

from dist_ptb.distributed.engine import Devices, Engine
from dist_ptb.distributed.tf_distribute import mirrored
from dist_ptb.system import plan as plans
from dist_ptb.tasks.base import as_arrays
from dist_ptb.tasks.listing import task_class
from dist_ptb.training.request import Request
from dist_ptb.training.stepper import Stepper


def make_settings(**given):
    return Request.checked(given).settings(None)


def make_task(**given):
    return task_class(given.get("task", "language"))(make_settings(**given))


def make_stepper(task, replicas=1, plan=plans.CPU, dtype=tf.float32, threads=1):
    devices = Devices(tuple(f"/device:CPU:{index}" for index in range(replicas)), plan, threads)
    engine = mirrored(devices) if replicas > 1 else Engine("single", devices)
    return Stepper(task, engine, tf.as_dtype(dtype), as_arrays(task.initial_weights()))


def stepped_losses(settings, *arguments, **options):
    stepper = make_stepper(make_task(**settings), *arguments, **options)
    return [result.loss for result in stepper.run(range(1, settings["max_steps"] + 1))]
