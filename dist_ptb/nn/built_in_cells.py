"""The LSTM, the GRU, and Elman's and Jordan's cells."""

import numpy as np
import tensorflow as tf

from dist_ptb.nn.cell import Cell, Product, State
from dist_ptb.nn.scan import UNROLLED_STEPS


def sigmoid(x: tf.Tensor) -> tf.Tensor:
    # XLA's tanh is a short polynomial. Its sigmoid takes an exponential and a division.
    return 0.5 * tf.tanh(0.5 * x) + 0.5


def lstm(projected: tf.Tensor, state: State, product: Product) -> State:
    hidden, memory = state
    summed = projected + product("recurrent", hidden)
    scales = np.array([0.5, 0.5, 1, 0.5], np.float32)  # Three of the tanhs stand for sigmoids.
    if UNROLLED_STEPS.get() > 1:  # On a GPU, four separate tanhs join the rest of the cell in one kernel.
        gates = [tf.tanh(part * scale) for part, scale in zip(tf.split(summed, 4, axis=1), scales, strict=True)]
    else:  # On a CPU, XLA vectorises one tanh over all the gates, and not four.
        gates = tf.split(tf.tanh(summed * np.repeat(scales, hidden.shape[1])), 4, axis=1)
    input_gate, forget_gate, candidate, output_gate = gates
    memory = (0.5 * forget_gate + 0.5) * memory + (0.5 * input_gate + 0.5) * candidate
    return (0.5 * output_gate + 0.5) * tf.tanh(memory), memory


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
    "lstm": Cell(lstm, gates=4, states=2, additive=True),
    "gru": Cell(gru, gates=3),
    "elman": Cell(elman, gates=1, additive=True),
    "jordan": Cell(jordan, gates=1, square_matrices=("output",), additive=True),
}
