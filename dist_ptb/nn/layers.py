"""The parts that the tasks' networks are built from: embeddings, and stacks of recurrent layers."""

import math
from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from dist_ptb.nn.built_in_cells import CELLS
from dist_ptb.nn.cell import Cell, State
from dist_ptb.nn.compiled import Weights, fused
from dist_ptb.nn.dropout import Noise, dropout
from dist_ptb.nn.recurrent import advance, recurrent
from dist_ptb.settings.declaration import plain
from dist_ptb.settings.recurrent import RecurrentSettings

Arrays = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]


def count_weights(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def uniform(random: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return (2 * random.random((rows, columns), np.float32) - 1) * rows**-0.5


def drawn(random: np.random.Generator, shapes: Shapes, zeros: Container[str] = ()) -> Arrays:
    """Matrices start uniform, unless they are among `zeros`, and biases at zero."""
    return {
        name: np.zeros(shape, np.float32) if len(shape) == 1 or name in zeros else uniform(random, *shape)
        for name, shape in shapes.items()
    }


def vocabulary_weights(random: np.random.Generator, counts: np.ndarray, width: int) -> Arrays:
    """An embedding, and an output bias that predicts each word by its frequency."""
    return {
        "embedding": 0.05 * random.standard_normal((len(counts), width), np.float32),
        "softmax_bias": np.log((counts + 1) / (counts + 1).sum()).astype(np.float32),
    }


def look_up(
    table: tf.Tensor, ids: tf.Tensor, *added: tf.Tensor, normalised: int, dtype: tf.DType = tf.float32
) -> tf.Tensor:
    """Layer-normalises each run of `normalised` columns, with no weights: the next matrix supplies them."""
    vectors = sum(added, start=tf.gather(table, ids))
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
    settings: RecurrentSettings

    @property
    def cell(self) -> Cell:
        return self.settings.cell if isinstance(self.settings.cell, Cell) else CELLS[self.settings.cell]

    @property
    def description(self) -> str:
        cell = plain(self.settings.cell).rpartition(":")[2]
        return f"{self.settings.num_layers} x {self.settings.hidden_size} {cell}"

    @property
    def state_parts(self) -> int:
        return self.settings.num_layers * self.cell.states

    def shapes(self, input_size: int) -> Shapes:
        hidden = self.settings.hidden_size
        gates = self.cell.gates * hidden
        shapes: Shapes = {}
        for layer in range(self.settings.num_layers):
            layer_shapes = {
                "input": (hidden if layer else input_size, gates),
                "recurrent": (hidden, gates),
                "bias": (gates,),
                **dict.fromkeys(self.cell.square_matrices, (hidden, hidden)),
            }
            shapes |= {f"{self.name}{layer}/{name}": shape for name, shape in layer_shapes.items()}
        return shapes

    def floats_per_position(self) -> int:
        """About how many the backward pass keeps for each row and time step."""
        return self.settings.num_layers * self.settings.hidden_size * (3 * self.cell.gates + self.cell.states + 3)

    def zero_state(self, rows: int | tf.Tensor) -> State:
        return (tf.zeros([rows, self.settings.hidden_size]),) * self.state_parts

    def __call__(
        self, weights: Weights, inputs: tf.Tensor, state: State, noise: Noise | None
    ) -> tuple[tf.Tensor, State]:
        """From inputs [time, rows, width] to outputs [time, rows, hidden] and the last state."""
        last: State = ()
        for layer in range(self.settings.num_layers):
            layer_weights, layer_state = self._layer(layer, weights, state)
            inputs, layer_state = recurrent(self.cell, layer_weights, inputs, layer_state)
            inputs = dropout(inputs, self.settings.dropout, noise, f"{self.name}{layer}")
            last += layer_state
        return inputs, last

    def advance(self, weights: Weights, inputs: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """One step from inputs [rows, width], for decoding."""
        last: State = ()
        for layer in range(self.settings.num_layers):
            layer_weights, layer_state = self._layer(layer, weights, state)
            layer_state = advance(self.cell, layer_weights, inputs, layer_state)
            inputs = layer_state[0]
            last += layer_state
        return inputs, last

    def _layer(self, layer: int, weights: Weights, state: State) -> tuple[Weights, State]:
        names = ("input", "bias", *self.cell.matrices)
        layer_weights = {name: weights[f"{self.name}{layer}/{name}"] for name in names}
        return layer_weights, tuple(state[layer * self.cell.states : (layer + 1) * self.cell.states])
