"""Not a trainer: one large product a step, whose rate is the limit for all of them."""

from collections.abc import Callable
from typing import Any

from dist_ptb.runtime import start_tensorflow

SIZE = 2048


def build(case: dict[str, Any]) -> Callable[[], float]:
    start_tensorflow()
    import tensorflow as tf

    matrix = tf.cast(tf.random.uniform((SIZE, SIZE)) / 30, case["precision"])
    return lambda: float(tf.matmul(matrix, matrix)[0, 0])
