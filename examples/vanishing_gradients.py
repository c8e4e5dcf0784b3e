"""Why the gates exist: how much a word's loss depends on the words before it, in an Elman network and an LSTM.

Trains each for half an epoch of PTB, and draws the picture into the PNG file that it is given.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from dist_ptb.api import load, train
from dist_ptb.nn.layers import look_up
from dist_ptb.nn.softmax import softmax_loss
from dist_ptb.reader import ptb_raw_data
from dist_ptb.system import plots

DISTANCE, ROWS = 60, 200


def gradient_sizes(cell: str, ids: np.ndarray) -> np.ndarray:
    """For ids [time, rows]: the median size of the last word's gradient at each earlier input, nearest first."""
    with tempfile.TemporaryDirectory() as folder:
        only_the_cell = {
            "hidden_size": 224,
            "embedding_size": 112,
            "bigram_rows": 0,
            "shortcut": False,
            "context_decay": 0,
        }
        scorer = load(
            train(model="quick", cell=cell, epochs=0.5, save_path=folder, **only_the_cell)["save_path"]
        ).scorer
    weights, (stack,) = scorer.weights, scorer.network.towers
    inputs = look_up(weights["embedding"], ids[:-1], normalised=stack.settings.width)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs, _ = stack(weights, inputs, stack.zero_state(ROWS), None)
        loss = softmax_loss(outputs[-1] @ weights["projection"], weights["embedding"], weights["softmax_bias"], ids[-1])
    return np.median(np.linalg.norm(tape.gradient(loss, inputs), axis=2), axis=1)[::-1]


if __name__ == "__main__":
    text = np.array(ptb_raw_data()[1][: ROWS * (DISTANCE + 1)], np.int32).reshape(ROWS, -1).T
    figure = plots.new_figure(7, 4)
    axes = figure.add_subplot(yscale="log", xlabel="words back", ylabel="size of the gradient")
    for name in "elman", "lstm":
        axes.plot(range(1, DISTANCE + 1), gradient_sizes(name, text), label=name)
    axes.legend()
    Path(sys.argv[1]).write_bytes(plots.png(figure))
