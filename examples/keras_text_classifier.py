"""A Keras model on any number of workers. It learns to tell PTB's sentences from ones with two words swapped.

python examples/keras_text_classifier.py RUN [EPOCHS]
dist-ptb horovodrun -np 2 python examples/keras_text_classifier.py RUN
"""

import sys

import keras
import numpy as np
from keras import layers

from dist_ptb import api
from dist_ptb.reader import ptb_raw_data

LENGTH = 8


def examples(ids: list[int], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Runs of words, of which every other one has its middle two swapped."""
    words = np.array(ids[: count * LENGTH], np.int32).reshape(count, LENGTH)
    is_swapped = np.arange(count) % 2
    words[is_swapped == 1, 3:5] = words[is_swapped == 1, 4:2:-1]
    return words, is_swapped


def classifier(vocabulary_size: int) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((LENGTH,), dtype="int32"),
            layers.Embedding(vocabulary_size, 32),
            layers.Conv1D(64, 3, padding="same", activation="relu"),
            layers.BatchNormalization(momentum=0.9),
            layers.Dropout(0.2),
            layers.Bidirectional(layers.GRU(32)),
            layers.Dense(2, activation="softmax"),
        ]
    )


if __name__ == "__main__":
    rank = api.start()  # Before the model is built, so that GPUs can use NCCL
    train_ids, valid_ids, _, vocabulary_size = ptb_raw_data()
    keras.utils.set_random_seed(0)
    model, validation = classifier(vocabulary_size), examples(valid_ids, 2000)
    api.fit(
        model,
        examples(train_ids, 100_000),
        validation_data=validation,
        loss="sparse_categorical_crossentropy",
        metrics=["accuracy"],
        batch_size=128,
        learning_rate=0.005,
        epochs=float(sys.argv[2]) if sys.argv[2:] else 2,
        save_path=sys.argv[1],
    )
    if rank == 0:  # Every worker's model now holds the best weights.
        guesses = np.argmax(model(validation[0]), axis=1)
        print(f"The model gets {np.mean(guesses == validation[1]):.1%} of the held-out examples right.")
