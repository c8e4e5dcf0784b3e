"""Exact log-probabilities of running text: the full softmax, in float32, over every word."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from dist_ptb.nn.cells import State
from dist_ptb.nn.compiled import Weights
from dist_ptb.nn.softmax import log_probability
from dist_ptb.tasks.language.network import Network
from dist_ptb.tasks.language.recurrence import FOLDS, Recurrence

_LOGITS_AT_ONCE = 2_600_000  # Stays in the processor's cache, whatever the vocabulary
Watcher = Callable[[np.ndarray, np.ndarray], None]  # Is shown all features [n, width] and targets [n], in order


class Streams:
    def __init__(self, network: Network) -> None:
        self.network = network
        self._recurrence = Recurrence(network)

    def _log_probabilities(self, weights: Weights, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For features [n, width] and targets [n]."""
        table, bias = weights[self.network.output_table], weights["softmax_bias"]
        block, found = self._block(weights), []
        with tf.device(table.device):
            for start in range(0, len(targets), block):
                part = slice(start, start + block)
                found.append(log_probability(padded(features[part], block), table, bias, padded(targets[part], block)))
        return np.concatenate(found)[: len(targets)]

    def score(
        self, weights: Weights, inputs: np.ndarray, targets: np.ndarray, state: State, watcher: Watcher | None = None
    ) -> tuple[np.ndarray, State]:
        """Log-probabilities [time, rows] and the last state. A negative target is padding, and scores 0.

        The softmax runs beside the recurrence, on other threads.
        """
        real = targets.ravel() >= 0
        wanted = targets.ravel()[real]
        block, seen, sent = self._block(weights), 0, 0
        waiting, parts = [], []
        with ThreadPoolExecutor(2) as pool:
            for piece, last in self._recurrence(weights, inputs, state):
                features = piece.reshape(-1, piece.shape[2])
                waiting.append(features[real[seen : seen + len(features)]])
                seen, state = seen + len(features), last
                ready = sum(map(len, waiting))
                if ready := ready if seen == len(real) else ready - ready % block:
                    batch, rest = np.split(np.vstack(waiting), [ready])
                    parts.append(pool.submit(self._log_probabilities, weights, batch, wanted[sent : sent + ready]))
                    if watcher:
                        watcher(batch, wanted[sent : sent + ready])
                    waiting, sent = [rest], sent + ready
                if len(parts) > FOLDS:
                    parts[-FOLDS - 1].result()  # Keeps features from piling up.
        scores = np.zeros(len(real), np.float32)
        scores[real] = np.concatenate([[], *(part.result() for part in parts)])
        return scores.reshape(targets.shape), state

    def _block(self, weights: Weights) -> int:
        return 2 ** int(np.clip(np.log2(_LOGITS_AT_ONCE / len(weights["softmax_bias"])), 6, 8))


def padded(array: np.ndarray, length: int) -> np.ndarray:
    if len(array) == length:
        return array
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])
