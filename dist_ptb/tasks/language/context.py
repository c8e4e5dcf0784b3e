"""A moving average of the recent inputs, which is added to the output.

The softmax is tied to the embedding, so this raises the odds of the words that the text has just used, and of others
like them. The recurrent layer need not spend its units on that.
"""

import numpy as np
import tensorflow as tf

from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import wide

_CHUNK = 64  # Time steps in one product
_SCALE, _GATE_SCALE = 0.1, 0.02  # They set how quickly the gate learns.


def parts(width: int, hidden: int) -> int:
    """How many parts of the state, each [rows, hidden], the average takes up."""
    return -(-width // hidden)


def averages(inputs: tf.Tensor, state: State, decay: float) -> tuple[tf.Tensor, State]:
    """For inputs [time, rows, width]: the average up to each, scaled to the size of one input, and the next state."""
    length, _, width = inputs.shape
    inputs = tf.stop_gradient(inputs)  # A gradient through here costs time, and gains next to nothing.
    last, found = tf.reshape(tf.concat(state, 1)[:, :width], [1, -1]), []
    for start in range(0, length, _CHUNK):
        times = np.arange(min(_CHUNK, length - start))
        shares = np.tril(decay ** np.abs(times[:, None] - times)) * np.sqrt(1 - decay**2)
        chunk = tf.reshape(wide(inputs[start : start + _CHUNK]), [len(times), -1])
        found.append(tf.matmul(np.float32(shares), chunk) + np.float32(decay ** (times[:, None] + 1)) * last)
        last = found[-1][-1:]
    spare = len(state) * state[0].shape[1] - width
    kept = tf.pad(tf.reshape(last, [-1, width]), [(0, 0), (0, spare)])
    return tf.reshape(tf.concat(found, 0), [length, -1, width]), tuple(tf.split(kept, len(state), 1))


def gated(average: tf.Tensor, outputs: tf.Tensor, gate: tf.Tensor) -> tf.Tensor:
    """The outputs [..., hidden] decide how much of the average to use. `gate` is their weights, then a bias."""
    amount = gate[-1] + _GATE_SCALE * tf.reduce_sum(wide(outputs) * gate[:-1], -1, keepdims=True)
    return tf.cast(_SCALE * amount * average, outputs.dtype)
