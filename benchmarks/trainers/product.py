"""dist_ptb's own step, set up as `train` sets it up."""

import itertools
from collections.abc import Callable
from typing import Any

from dist_ptb.engines.launcher import read_launch
from dist_ptb.presets import configure
from dist_ptb.runtime import start_tensorflow, usable_cores


def make_stepper(given: dict[str, Any]) -> Any:
    threads = usable_cores()
    start_tensorflow(threads, min(threads, 8))
    import tensorflow as tf

    from dist_ptb.engines.selection import join
    from dist_ptb.tasks import task_module
    from dist_ptb.training.hardware import lane_count, preferred_precision
    from dist_ptb.training.step import Stepper

    config = configure(given)
    engine, task = join(config, read_launch()), task_module(config.task, "task").create(config, given)
    stepper = Stepper(
        task, engine, tf.as_dtype(preferred_precision(config, engine)), lane_count(config, engine, threads)
    )
    stepper.trace()
    return stepper


def build(case: dict[str, Any]) -> Callable[[], float]:
    stepper, steps = make_stepper(case["settings"] | {"precision": case["precision"]}), itertools.count(1)
    return lambda: stepper(next(steps), [False] * 3).loss
