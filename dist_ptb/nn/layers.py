"""The parts that the tasks' networks are built from: embeddings, and stacks of recurrent layers."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from dist_ptb.config import Config
from dist_ptb.nn.cells import CELLS, Cell, State
from dist_ptb.nn.compiled import Weights, fused
from dist_ptb.nn.dropout import Noise, dropout
from dist_ptb.nn.recurrent import advance, recurrent

Arrays = dict[str, np.ndarray]


def uniform(random: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return (2 * random.random((rows, columns), np.float32) - 1) * rows**-0.5


def vocabulary_weights(random: np.random.Generator, counts: np.ndarray, width: int) -> Arrays:
    """An embedding, and an output bias that predicts each word by its frequency."""
    return {
        "embedding": 0.05 * random.standard_normal((len(counts), width), np.float32),
        "softmax_bias": np.log((counts + 1) / (counts + 1).sum()).astype(np.float32),
    }


def look_up(table: tf.Tensor, ids: tf.Tensor, *, normalised: int, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """Layer-normalises each run of `normalised` columns, with no weights: the next matrix supplies them."""
    vectors = tf.gather(table, ids)
    if normalised:
        runs = tf.reshape(vectors, [-1, normalised])
        runs -= tf.reduce_mean(runs, 1, keepdims=True)
        runs *= tf.math.rsqrt(tf.reduce_mean(tf.square(runs), 1, keepdims=True) + 1e-5)
        vectors = tf.ensure_shape(tf.reshape(runs, tf.shape(vectors)), vectors.shape)
    return tf.cast(vectors, dtype)


embed = fused(look_up)


@dataclass(frozen=True)
class Stack:
    """Recurrent layers, with dropout on each one's output. Its state is one flat tuple."""

    name: str
    config: Config

    @property
    def cell(self) -> Cell:
        return CELLS[self.config.cell]

    @property
    def state_parts(self) -> int:
        return self.config.num_layers * self.cell.states

    def initial_weights(self, random: np.random.Generator, input_size: int) -> Arrays:
        hidden = self.config.hidden_size
        gates = self.cell.gates * hidden
        weights: Arrays = {}
        for layer in range(self.config.num_layers):
            own = {
                "input": uniform(random, hidden if layer else input_size, gates),
                "recurrent": uniform(random, hidden, gates),
                "bias": np.zeros(gates, np.float32),
                **{name: uniform(random, hidden, hidden) for name in self.cell.square_matrices},
            }
            weights |= {f"{self.name}{layer}/{name}": array for name, array in own.items()}
        return weights

    def zero_state(self, rows: int | tf.Tensor) -> State:
        return (tf.zeros([rows, self.config.hidden_size]),) * self.state_parts

    def __call__(
        self, weights: Weights, inputs: tf.Tensor, state: State, noise: Noise | None
    ) -> tuple[tf.Tensor, State]:
        """From inputs [time, rows, width] to outputs [time, rows, hidden] and the last state."""
        last: State = ()
        for layer in range(self.config.num_layers):
            own, own_state = self._layer(layer, weights, state)
            inputs, own_state = recurrent(self.cell, own, inputs, own_state)
            inputs = dropout(inputs, self.config.dropout, noise, f"{self.name}{layer}")
            last += own_state
        return inputs, last

    def advance(self, weights: Weights, inputs: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """One step from inputs [rows, width], for decoding."""
        last: State = ()
        for layer in range(self.config.num_layers):
            own, own_state = self._layer(layer, weights, state)
            own_state = advance(self.cell, own, inputs, own_state)
            inputs = own_state[0]
            last += own_state
        return inputs, last

    def _layer(self, layer: int, weights: Weights, state: State) -> tuple[Weights, State]:
        names = ("input", "bias", *self.cell.matrices)
        own = {name: weights[f"{self.name}{layer}/{name}"] for name in names}
        return own, tuple(state[layer * self.cell.states : (layer + 1) * self.cell.states])
