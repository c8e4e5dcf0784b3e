"""Three Keras models, trained by `api.fit`'s loop, by `model.fit`, or by a hand-written loop on stock Horovod."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.trainers import product, repeating
from dist_ptb import api  # noqa: F401  # As a user's program does, before it builds a model

LOSS, ROWS, WORDS = "sparse_categorical_crossentropy", 4096, 10_000


def model_and_data(name: str) -> tuple[Any, tuple[np.ndarray, np.ndarray]]:
    import keras
    from keras import layers

    random = np.random.default_rng(0)
    if name == "convolutional":  # The sizes of Keras's MNIST example, with batch normalisation
        data = random.random((ROWS, 28, 28, 1), np.float32)
        x = inputs = keras.Input(data.shape[1:])
        for filters in 32, 64:
            x = layers.MaxPooling2D()(layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(filters, 3)(x))))
        x = layers.Flatten()(x)
    else:
        data = random.integers(WORDS, size=(ROWS, 64), dtype=np.int32)
        inputs = keras.Input(data.shape[1:], dtype="int32")
        x = layers.Embedding(WORDS, 128)(inputs)
        for _ in range(2 if name == "Transformer" else 0):
            x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.MultiHeadAttention(4, 32)(x, x)))
            widened = layers.Dense(512, activation="relu")(x)
            x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.Dense(128)(widened)))
        x = layers.GlobalAveragePooling1D()(x) if name == "Transformer" else layers.LSTM(128)(x)
    outputs = layers.Dense(10, activation="softmax")(layers.Dropout(0.2)(x))
    return keras.Model(inputs, outputs), (data, random.integers(10, size=ROWS, dtype=np.int32))


def build(case: dict[str, Any]) -> Callable[[int], float]:
    model, data = model_and_data(case["model"])
    return {"dist_ptb": ours, "Keras": keras_fit, "Horovod": horovod_loop}[case["trainer"]](model, data, case)


def ours(model: Any, data: Any, case: dict[str, Any]) -> Callable[[int], float]:
    from dist_ptb.tasks.keras.problem import Problem

    settings = case["settings"] | {"task": "keras", "epochs": 1000, "batch_size": case["batch_size"]}
    return product.running(product.make_loop(settings, Problem(model, data, None, None, {"loss": LOSS})))


def keras_fit(model: Any, data: Any, case: dict[str, Any]) -> Callable[[int], float]:
    """With ready-made batches, several steps a call, no progress bar and no clipping."""
    import tensorflow as tf

    model.compile("adamw", LOSS, jit_compile=case["xla"], steps_per_execution=case["warm_up"])
    batches = tf.data.Dataset.from_tensor_slices(data).batch(case["batch_size"], drop_remainder=True).cache()
    for _ in batches:  # Fills the cache
        pass
    endless = batches.repeat().prefetch(2)
    return lambda count: model.fit(endless, steps_per_epoch=count, shuffle=False, verbose=0).history["loss"][-1]


def horovod_loop(model: Any, data: Any, case: dict[str, Any]) -> Callable[[int], float]:
    import horovod.tensorflow as hvd
    import keras
    import tensorflow as tf

    hvd.init()
    rows, weights = case["batch_size"] // hvd.size(), model.trainable_weights
    starts = range(hvd.rank() * rows, ROWS, case["batch_size"])
    batches = itertools.cycle([[tf.constant(part[start : start + rows]) for part in data] for start in starts])
    optimizer, loss_of = keras.optimizers.AdamW(), keras.losses.SparseCategoricalCrossentropy()
    optimizer.build(weights)
    update = tf.function(lambda gradients: optimizer.apply(gradients, weights), jit_compile=True)

    @tf.function(jit_compile=case["xla"])
    def differentiate(x: tf.Tensor, y: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            loss = loss_of(y, model(x, training=True))
        return loss, tape.gradient(loss, weights)

    @tf.function
    def train(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        loss, gradients = differentiate(x, y)
        update(hvd.grouped_allreduce(gradients))  # An embedding's gradient travels as its rows and their ids.
        return loss

    return repeating(lambda: train(*next(batches)))
