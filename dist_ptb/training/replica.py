"""One replica's variables, and reading and writing them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from dist_ptb.training.step import Carried, Step


@dataclass(frozen=True, eq=False)
class Replica:
    index: int  # In the whole job
    device: str
    step: Step
    carried: Carried  # As variables


def values(variables: Any) -> Any:
    return tf.nest.map_structure(lambda variable: variable.value(), variables)


def assign(variables: Any, old: Any, new: Any) -> None:
    """Writes only what has changed."""
    for variable, before, after in zip(*map(tf.nest.flatten, (variables, old, new)), strict=True):
        if after is not before:
            variable.assign(after, read_value=False)


def on_devices(replicas: list[Replica]) -> Iterator[Replica]:
    for replica in replicas:
        with tf.device(replica.device):
            yield replica


def new_variable(value: Any, shape: Any = None) -> tf.Variable:
    return tf.Variable(value, trainable=False, shape=shape)
