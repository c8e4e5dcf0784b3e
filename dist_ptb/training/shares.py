"""Sharing Muon's update among the workers, each of which does that of some columns of every wide matrix.

Gradients go to the columns' owner and directions come back, in as many bytes as one sum would take.
Every worker keeps the whole weights, but only its own columns of their slots.
"""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from dist_ptb.nn.compiled import Weights, wide
from dist_ptb.nn.layers import Arrays, Shapes
from dist_ptb.training.optimizers import Muon


@dataclass(frozen=True, eq=False)
class Shares:
    """All shares of a matrix are of one width, so the last may be padded with zeros."""

    shapes: Shapes  # Of the whole matrices
    place: int  # Of this worker
    size: int

    def width(self, name: str) -> int:
        return -(-self.shapes[name][1] // self.size)

    def to_owners(self, gradients: Weights, dtype: tf.DType) -> tf.Tensor:
        """[workers, numbers]: a row for each owner."""
        parts = []
        for name, (rows, columns) in self.shapes.items():
            padded = tf.pad(tf.cast(gradients[name], dtype), [(0, 0), (0, self.size * self.width(name) - columns)])
            by_owner = tf.transpose(tf.reshape(padded, [rows, self.size, -1]), [1, 0, 2])
            parts.append(tf.reshape(by_owner, [self.size, -1]))
        return tf.concat(parts, 1)

    def unpacked(self, vector: tf.Tensor) -> Weights:
        """One worker's columns of each matrix."""
        return {name: part[0] for name, part in self._split(vector[None]).items()}

    def packed(self, columns: Weights, dtype: tf.DType) -> tf.Tensor:
        return tf.concat([tf.cast(tf.reshape(columns[name], [-1]), dtype) for name in self.shapes], 0)

    def from_owners(self, vectors: tf.Tensor) -> Weights:
        """Whole matrices, from a row for each owner."""
        matrices = {}
        for name, by_owner in self._split(vectors).items():
            rows, columns = self.shapes[name]
            matrices[name] = tf.reshape(tf.transpose(by_owner, [1, 0, 2]), [rows, -1])[:, :columns]
        return matrices

    def holds(self, name: str, slot: str) -> bool:
        """Whether each worker has only its own columns of this slot."""
        return name in self.shapes and slot in Muon.COLUMN_SLOTS

    def own(self, name: str, slots: Arrays) -> Arrays:
        """This worker's part of a weight's whole slots."""

        def columns(array: np.ndarray) -> np.ndarray:
            part = np.zeros((*array.shape[:-1], self.width(name)), array.dtype)
            held = array[..., self._columns(name)]
            part[..., : held.shape[-1]] = held
            return part

        return {slot: columns(array) if self.holds(name, slot) else array for slot, array in slots.items()}

    def among_zeros(self, name: str, part: np.ndarray) -> np.ndarray:
        """A whole slot, with zeros in the other workers' columns."""
        whole = np.zeros((*part.shape[:-1], self.size * self.width(name)), part.dtype)
        whole[..., self._columns(name)] = part
        return whole[..., : self.shapes[name][1]]

    def _columns(self, name: str) -> slice:
        return slice(self.place * self.width(name), (self.place + 1) * self.width(name))

    def _split(self, vectors: tf.Tensor) -> Weights:
        """Each matrix as [vectors, rows, a share's width]."""
        shapes = {name: (rows, self.width(name)) for name, (rows, _) in self.shapes.items()}
        parts = tf.split(wide(vectors), [rows * width for rows, width in shapes.values()], 1)
        return {name: tf.reshape(part, [-1, *shapes[name]]) for name, part in zip(shapes, parts, strict=True)}
