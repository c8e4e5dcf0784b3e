"""Not a trainer: one large product a step, whose rate is the limit for all of them."""

from collections.abc import Callable
from typing import Any

from benchmarks.trainers import repeating
from dist_ptb.system.runtime import start_tensorflow

SIZE = 2048


def build(case: dict[str, Any]) -> Callable[[int], float]:
    start_tensorflow()
    import tensorflow as tf

    matrix = tf.cast(tf.random.uniform((SIZE, SIZE)) / 30, case["precision"])
    return repeating(lambda: tf.matmul(matrix, matrix)[0, 0])
