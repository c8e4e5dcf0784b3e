"""Runs the network's recurrence over text of any length, in the few shapes that are worth compiling."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import Weights
from dist_ptb.tasks.language.network import Network

FOLDS = 8
_WORDS_AT_ONCE = 2048
_WINDOW = 64  # The most time steps in one compiled call
_FIRST_OVERLAP, _LONGEST_FOLD = 12 * _WINDOW, 64 * _WINDOW
_ROUNDING = 2e-5  # Relative to 1 or to the state, whichever is larger

Piece = tuple[np.ndarray, State]  # Features [time, rows, width], and the state after them


def read(network: Network, weights: Weights, inputs: np.ndarray, state: State) -> Iterator[Piece]:
    """Yields the features of inputs [time, rows], in order."""
    overlap = _FIRST_OVERLAP
    while inputs.shape[1] == 1 and overlap < _LONGEST_FOLD and len(inputs) >= overlap + _WORDS_AT_ONCE:
        pieces = _folded(network, weights, inputs[:, 0], state, overlap)
        yield from pieces
        inputs, state = inputs[sum(len(features) for features, _ in pieces) :], pieces[-1][1]
        overlap *= 1 if len(pieces) == FOLDS else 2
    yield from _windows(network, weights, inputs, state)


def has_met(guessed: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each row of two states [parts, rows, hidden], whether they differ only by rounding."""
    return np.isclose(guessed, right, _ROUNDING, _ROUNDING).all((0, 2))


def _folded(network: Network, weights: Weights, ids: np.ndarray, state: State, overlap: int) -> list[Piece]:
    """Reads the start of one long stream as several rows, which take little longer than one.

    Each row but the first starts from a wrong state, `overlap` words early. Most networks forget that by
    then, but a row counts only if its state has met the one that the row before it ends in.
    """
    fold = min(_LONGEST_FOLD, (len(ids) - overlap) // (FOLDS * _WINDOW) * _WINDOW)
    places = np.arange(overlap + fold)[:, None] + fold * np.arange(FOLDS)
    guesses = tuple(tf.tile(part, [FOLDS, 1]) for part in state)
    features, states = zip(*_windows(network, weights, ids[places], guesses), strict=True)
    reached, last = np.array(states[overlap // _WINDOW - 1]), np.array(states[-1])  # [parts, rows, hidden]
    whole = np.concatenate(features)
    return [
        (whole[overlap if row else 0 :, row, None], tuple(map(tf.constant, last[:, row, None])))
        for row in range(1 + has_met(reached[:, 1:], last[:, :-1]).cumprod().sum())
    ]


def _windows(network: Network, weights: Weights, inputs: np.ndarray, state: State) -> Iterator[Piece]:
    window = min(_WORDS_AT_ONCE // inputs.shape[1], _WINDOW)
    whole = len(inputs) - len(inputs) % window
    for start in range(0, whole, window):
        features, state = network.compiled_features(weights, inputs[start : start + window], state)
        yield features.numpy(), state
    for ids in inputs[whole:]:  # Too few to repay compiling another shape
        features, state = network.traced_advance(weights, ids, state)
        yield features.numpy()[None], state
