"""The competitors on TensorFlow: Keras's LSTM with and without XLA, and BlockLSTM; alone or on stock Horovod."""

import itertools
import os
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.trainers import repeating
from dist_ptb.system.resources import usable_cores

tf.config.threading.set_intra_op_parallelism_threads(usable_cores())
hvd = None
if "HOROVOD_RANK" in os.environ:
    import horovod.tensorflow as hvd

    hvd.init()


class BlockLstm(keras.layers.Layer):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.kernel = self.add_weight(shape=(2 * size, 4 * size), initializer="glorot_uniform")
        self.bias = self.add_weight(shape=(4 * size,), initializer="zeros")

    def call(self, inputs: tf.Tensor, initial_state: list[tf.Tensor]) -> tuple[tf.Tensor, ...]:
        """Time-major, unlike Keras's own."""
        hidden, memory = initial_state
        unused = dict.fromkeys(("wci", "wcf", "wco"), tf.zeros(hidden.shape[1]))
        found = tf.raw_ops.BlockLSTMV2(
            seq_len_max=inputs.shape[0],
            x=inputs,
            cs_prev=memory,
            h_prev=hidden,
            w=self.kernel.value,
            b=self.bias.value,
            **unused,
        )
        return found.h, found.h[-1], found.cs[-1]


def build(case: dict[str, Any]) -> Callable[[int], float]:
    """The tutorial's network and optimizer."""
    keras.mixed_precision.set_global_policy("float32" if case["precision"] == "float32" else "mixed_bfloat16")
    rank, workers = (hvd.rank(), hvd.size()) if hvd else (0, 1)
    size, rows, is_block = case["hidden_size"], case["batch_size"] // workers, case["kernel"] == "block"
    batches = np.load(case["batches"])["ids"][:, rank * rows : (rank + 1) * rows]
    batches = itertools.cycle([tf.constant(ids.T if is_block else ids) for ids in batches])

    embedding, softmax = keras.layers.Embedding(case["vocabulary"], size), keras.layers.Dense(case["vocabulary"])
    layers = [
        BlockLstm(size) if is_block else keras.layers.LSTM(size, return_sequences=True, return_state=True)
        for _ in range(case["num_layers"])
    ]
    dropout = keras.layers.Dropout(case["dropout"])
    state = [[tf.zeros((rows, size), softmax.compute_dtype)] * 2 for _ in layers]

    def forward(ids: tf.Tensor, state: list[Any]) -> tuple[tf.Tensor, list[Any]]:
        inputs, targets = (ids[:-1], ids[1:]) if is_block else (ids[:, :-1], ids[:, 1:])
        outputs, last = dropout(embedding(inputs), training=True), []
        for layer, own in zip(layers, state, strict=True):
            outputs, *own = layer(outputs, initial_state=own)
            outputs = dropout(outputs, training=True)
            last.append(own)
        logits = tf.cast(softmax(tf.reshape(outputs, [-1, size])), tf.float32)
        return tf.reduce_sum(
            tf.nn.sparse_softmax_cross_entropy_with_logits(tf.reshape(targets, [-1]), logits)
        ) / rows, last

    tf.function(forward).get_concrete_function(next(batches), state)  # Makes the weights.
    weights = [weight.value for layer in (embedding, *layers, softmax) for weight in layer.trainable_weights]
    with_xla = case["kernel"] == "xla"

    def differentiate(ids: tf.Tensor, state: list[Any]) -> Any:
        with tf.GradientTape() as tape:
            loss, state = forward(ids, state)
        tape = hvd.DistributedGradientTape(tape) if hvd and not with_xla else tape
        return loss, state, tape.gradient(loss, weights)

    @tf.function(jit_compile=with_xla and not hvd)
    def train(ids: tf.Tensor, state: list[Any]) -> tuple[tf.Tensor, list[Any]]:
        if hvd and with_xla:  # Horovod's ops cannot be compiled, so they follow the compiled gradient.
            loss, state, gradients = tf.function(differentiate, jit_compile=True)(ids, state)
            gradients = [hvd.allreduce(gradient) for gradient in gradients]
        else:
            loss, state, gradients = differentiate(ids, state)
        gradients, _ = tf.clip_by_global_norm(gradients, case["max_grad_norm"])
        for weight, gradient in zip(weights, gradients, strict=True):  # At the tutorial's rate of 1
            weight.scatter_sub(gradient) if isinstance(gradient, tf.IndexedSlices) else weight.assign_sub(gradient)
        return loss, state

    def step() -> float:
        nonlocal state
        loss, state = train(next(batches), state)
        return float(loss) / case["num_steps"]

    return repeating(step)
