"""A cell of your own: the minimal gated unit of Zhou et al. (2016), which has one gate where a GRU has two.

python examples/new_cell.py RUN [EPOCHS]
dist-ptb horovodrun -np 2 python examples/new_cell.py RUN
dist-ptb train --cell=examples.new_cell:MINIMAL_GATED_UNIT --model=quick
"""

import sys

import tensorflow as tf

from dist_ptb import api


def minimal_gated_unit(projected, state, product):
    """`projected` is [rows, 2 * hidden], and so is the recurrent product. The trainer derives the backward pass."""
    (hidden,) = state
    gate_input, candidate_input = tf.split(projected, 2, axis=1)
    gate_feedback, candidate_feedback = tf.split(product("recurrent", hidden), 2, axis=1)
    gate = tf.sigmoid(gate_input + gate_feedback)
    candidate = tf.tanh(candidate_input + gate * candidate_feedback)
    return ((1 - gate) * hidden + gate * candidate,)


MINIMAL_GATED_UNIT = api.Cell(minimal_gated_unit, gates=2)

if __name__ == "__main__":
    rank, run, epochs = api.start(), sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 1
    api.train(cell=MINIMAL_GATED_UNIT, model="quick", epochs=epochs, save_path=run)
    if rank == 0:  # A run never imports code, so the cell is given again.
        print("the company", api.load(run, cell=MINIMAL_GATED_UNIT).generate("the company", words=20, seed=0))
