"""Recurrent cells: the arithmetic of one time step. `recurrent.py` derives everything else."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

State = tuple[tf.Tensor, ...]  # Each [rows, hidden]. The first is the cell's output.
Product = Callable[[str, tf.Tensor], tf.Tensor]  # Multiplies by the cell's matrix of that name.


@dataclass(frozen=True, eq=False)
class Cell:
    step: Callable[[tf.Tensor, State, Product], State]  # From the projected input, [rows, gates * hidden]
    gates: int
    states: int = 1
    square_matrices: tuple[str, ...] = ()  # Besides "recurrent", which is [hidden, gates * hidden]
    # The recurrent product is only added to the projected input, so one gradient serves both.
    additive: bool = True

    @property
    def matrices(self) -> tuple[str, ...]:
        return ("recurrent", *self.square_matrices)


def sigmoid(x: tf.Tensor) -> tf.Tensor:
    # XLA's tanh is a short polynomial. Its sigmoid takes an exponential and a division.
    return 0.5 * tf.tanh(0.5 * x) + 0.5


def lstm(projected: tf.Tensor, state: State, product: Product) -> State:
    hidden, memory = state
    # All four gates pass through one tanh, which XLA vectorises. Apart, it does not.
    halves = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), hidden.shape[1])
    gates = tf.tanh((projected + product("recurrent", hidden)) * halves)
    admit, keep, candidate, emit = tf.split(gates, 4, axis=1)
    memory = (0.5 * keep + 0.5) * memory + (0.5 * admit + 0.5) * candidate
    return (0.5 * emit + 0.5) * tf.tanh(memory), memory


def gru(projected: tf.Tensor, state: State, product: Product) -> State:
    """The reset gate acts after the product, as in cuDNN and Keras, so that one product serves."""
    (hidden,) = state
    update, reset, candidate = tf.split(projected, 3, axis=1)
    fed_update, fed_reset, fed_candidate = tf.split(product("recurrent", hidden), 3, axis=1)
    candidate = tf.tanh(candidate + sigmoid(reset + fed_reset) * fed_candidate)
    return (candidate + sigmoid(update + fed_update) * (hidden - candidate),)


def elman(projected: tf.Tensor, state: State, product: Product) -> State:
    return (tf.tanh(projected + product("recurrent", state[0])),)


def jordan(projected: tf.Tensor, state: State, product: Product) -> State:
    """The hidden layer is forgotten at each step. Only the output layer above it is fed back."""
    hidden = tf.tanh(projected + product("recurrent", state[0]))
    return (tf.tanh(product("output", hidden)),)


CELLS = {
    "lstm": Cell(lstm, gates=4, states=2),
    "gru": Cell(gru, gates=3, additive=False),
    "elman": Cell(elman, gates=1),
    "jordan": Cell(jordan, gates=1, square_matrices=("output",)),
}
