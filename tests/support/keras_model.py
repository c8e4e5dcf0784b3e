"""A Keras model with every kind of layer that could depend on the worker count, and a worker that fits it."""

import json
import os
import sys

import keras
import numpy as np
from keras import layers

from dist_ptb import api


def examples(count, seed=0):
    """The label is whether a row has more odd words than even ones. Rows end in zeros."""
    random = np.random.default_rng(seed)
    words = random.integers(1, 20, (count, 7)) * (np.arange(7) < random.integers(3, 8, (count, 1)))
    return words.astype(np.int32), (2 * (words % 2).sum(1) > (words > 0).sum(1)).astype(np.int32)


def build(seed=0):
    keras.utils.set_random_seed(seed)
    stack = [
        keras.Input((7,), dtype="int32"),
        layers.Embedding(600, 8),  # So large that its gradient travels as rows
        layers.GaussianNoise(0.01),
        layers.Conv1D(8, 3, padding="same", activation="relu"),
        layers.BatchNormalization(momentum=0.7),
        layers.Dropout(0.2),
        layers.Bidirectional(layers.GRU(6, dropout=0.1)),
        layers.Dense(2, activation="softmax", kernel_regularizer="l2"),
    ]
    return keras.Sequential(stack)


def fit(model, **settings):
    objective = {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"]}
    recipe = {"batch_size": 48, "epochs": 4, "learning_rate": 0.02, "log_every": 1}
    return api.fit(model, examples(400), validation_data=examples(101, 1), **objective, **recipe | settings)


if __name__ == "__main__":
    rank = int(
        os.environ.get("HOROVOD_RANK") or json.loads(os.environ.get("TF_CONFIG", "{}")).get("task", {}).get("index", 0)
    )
    runs = json.loads(sys.argv[1])
    if "--start" in sys.argv:
        api.start(strategy=runs[0].get("strategy", "auto"))
    for settings in runs:
        model = build(seed=rank)  # Only rank 0's initial weights may count.
        fit(model, **settings)
        np.savez(f"{settings['save_path']}-{rank}.npz", *model.get_weights())
