"""Exact log-probabilities of ids, with the full softmax in float32: as rows of running text, or line by line."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import Weights
from dist_ptb.nn.softmax import log_probability
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.system.resources import usable_cores
from dist_ptb.tasks.language import affixes, recurrence
from dist_ptb.tasks.language.network import STATE, Network
from dist_ptb.text.padding import padded_rows, zero_padded

_ROWS, _SHORT_ROWS = 128, 4
_LOGITS_AT_ONCE = 2_600_000  # Stays in the processor's cache, whatever the vocabulary
Watcher = Callable[[np.ndarray, np.ndarray], None]  # Is shown all features [n, width] and targets [n], in order


class Scorer:
    def __init__(self, network: Network, weights: Weights, first: int, start: State = ()) -> None:
        """`first` is the id that stands before a text. `start` is the state of one row that has read nothing."""
        self.network, self.weights, self.first = network, weights, first
        self.start = start or network.zero_state(1)
        self._block = 2 ** int(np.clip(np.log2(_LOGITS_AT_ONCE / len(weights["softmax_bias"])), 6, 8))

    @classmethod
    def of(cls, network: Network, checkpoint: Checkpoint, words: list[str], first: int) -> Scorer:
        weights = affixes.merged({name: tf.constant(array) for name, array in checkpoint.weights.items()}, words)
        # A model trained on running text has hardly seen a zero state. So text starts from the mean of
        # the states that training left.
        start = tuple(map(tf.constant, checkpoint.state[STATE].mean(0)[:, None]))
        return cls(network, weights, first, network.running_state(start))

    @property
    def table(self) -> tf.Tensor:
        return self.weights[self.network.output_table]

    def running(
        self, ids: np.ndarray, state: State, previous: int | None = None, watcher: Watcher | None = None
    ) -> tuple[np.ndarray, State]:
        """Scores ids that follow `previous`, or else `first`. The state has not yet read the last of them."""
        inputs = np.concatenate([[self.first if previous is None else previous], ids[:-1]], dtype=np.int32)
        scores, state = self.rows(inputs[:, None], ids[:, None], state, watcher)
        return scores[:, 0], state

    def separate(self, sentences: list[np.ndarray]) -> list[np.ndarray]:
        """Scores each sentence from the start state, in batches of like length."""
        order = sorted(range(len(sentences)), key=lambda index: -len(sentences[index]))
        with ThreadPoolExecutor(min(usable_cores(), 4)) as pool:
            batches = pool.map(self._batch, _batches([sentences[index] for index in order]))
            by_index = dict(zip(order, (scores for batch in batches for scores in batch), strict=True))
        return [by_index[index] for index in range(len(sentences))]

    def rows(
        self, inputs: np.ndarray, targets: np.ndarray, state: State, watcher: Watcher | None = None
    ) -> tuple[np.ndarray, State]:
        """Log-probabilities [time, rows] and the last state. A negative target is padding, and scores 0.

        The softmax runs beside the recurrence, on other threads.
        """
        is_real = targets.ravel() >= 0
        wanted = targets.ravel()[is_real]
        waiting = np.zeros((0, self.table.shape[1]), np.float32)
        read = sent = 0
        parts: list[Future[np.ndarray]] = []
        with ThreadPoolExecutor(2) as pool:
            for piece, last_state in recurrence.read(self.network, self.weights, inputs, state):
                features = piece.reshape(-1, piece.shape[2])
                waiting = np.vstack([waiting, features[is_real[read : read + len(features)]]])
                read, state = read + len(features), last_state
                # Only the last block is padded.
                count = len(waiting) if read == len(is_real) else len(waiting) - len(waiting) % self._block
                if count:
                    ready = waiting[:count], wanted[sent : sent + count]
                    parts.append(pool.submit(self._log_probabilities, *ready))
                    if watcher:
                        watcher(*ready)
                    waiting, sent = waiting[count:], sent + count
                if len(parts) > recurrence.FOLDS:
                    parts[-recurrence.FOLDS - 1].result()  # Keeps features from piling up.
        scores = np.zeros(len(is_real), np.float32)
        scores[is_real] = np.concatenate([[], *(part.result() for part in parts)])
        return scores.reshape(targets.shape), state

    def _batch(self, sentences: list[np.ndarray]) -> list[np.ndarray]:
        rows = _ROWS if len(sentences) > _SHORT_ROWS else _SHORT_ROWS
        targets = padded_rows(sentences, rows, len(sentences[0])).T
        inputs = np.vstack([np.full((1, rows), self.first, np.int32), targets[:-1].clip(0)])
        scores, _ = self.rows(inputs, targets, tuple(tf.tile(part, [rows, 1]) for part in self.start))
        return [scores[: len(ids), row] for row, ids in enumerate(sentences)]

    def _log_probabilities(self, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For features [n, width] and targets [n]."""
        found = []
        with tf.device(self.table.device):
            for start in range(0, len(targets), self._block):
                block, ids = (zero_padded(x[start : start + self._block], self._block) for x in (features, targets))
                found.append(log_probability(block, self.table, self.weights["softmax_bias"], ids))
        return np.concatenate(found)[: len(targets)]


def _batches(longest_first: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    start = 0
    while start < len(longest_first):
        # A few long lines must not be padded out to a full batch.
        quarter = start + _ROWS // 4
        is_full = quarter < len(longest_first) and len(longest_first[start]) <= 4 * len(longest_first[quarter])
        stop = start + (_ROWS if is_full else _SHORT_ROWS)
        yield longest_first[start:stop]
        start = stop
