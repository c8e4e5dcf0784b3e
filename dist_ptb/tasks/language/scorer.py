"""A checkpoint's log-probabilities for ids: as running text, or sentence by sentence."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from dist_ptb.data.vocabulary import Vocabulary
from dist_ptb.nn.cells import State
from dist_ptb.runtime import usable_cores
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.tasks.language.streams import Streams, Watcher

_ROWS = 128
_SHORT_ROWS = 4


class Scorer:
    def __init__(self, streams: Streams, vocabulary: Vocabulary, checkpoint: Checkpoint) -> None:
        self.streams, self.vocabulary = streams, vocabulary
        self.weights = {name: tf.constant(array) for name, array in checkpoint.weights.items()}
        # A model trained on running text has hardly seen a zero state. So text starts from the mean of
        # the states that training left, with an end mark as its first input.
        self.start: State = tuple(tf.constant(part.mean(0, keepdims=True)) for part in checkpoint.arrays["state"])

    def running(
        self, ids: np.ndarray, state: State, previous: int | None = None, watcher: Watcher | None = None
    ) -> tuple[np.ndarray, State]:
        """Scores ids that follow `previous`, or else an end mark. The state has not yet read the last of them."""
        inputs = np.concatenate([[self.vocabulary.end if previous is None else previous], ids[:-1]], dtype=np.int32)
        scores, state = self.streams.score(self.weights, inputs[:, None], ids[:, None], state, watcher)
        return scores[:, 0], state

    def separate(self, sentences: list[np.ndarray]) -> list[np.ndarray]:
        """Scores each sentence from the start state, in batches of like length."""
        order = sorted(range(len(sentences)), key=lambda index: -len(sentences[index]))
        batches = []
        while order:
            # A few long lines must not be padded out to a full batch.
            is_full = len(order) > _ROWS // 4 and len(sentences[order[0]]) <= 4 * len(sentences[order[_ROWS // 4]])
            rows = _ROWS if is_full else _SHORT_ROWS
            batches.append((order[:rows], rows))
            del order[:rows]
        with ThreadPoolExecutor(min(usable_cores(), 4)) as pool:
            scored = pool.map(lambda batch: self._batch([sentences[i] for i in batch[0]], batch[1]), batches)
            by_index = {
                i: s for (chosen, _), own in zip(batches, scored, strict=True) for i, s in zip(chosen, own, strict=True)
            }
        return [by_index[index] for index in range(len(sentences))]

    def _batch(self, sentences: list[np.ndarray], rows: int) -> list[np.ndarray]:
        targets = np.full((len(sentences[0]), rows), -1, np.int32)
        for row, ids in enumerate(sentences):
            targets[: len(ids), row] = ids
        inputs = np.vstack([np.full((1, rows), self.vocabulary.end, np.int32), targets[:-1].clip(0)])
        state = tuple(tf.tile(part, [rows, 1]) for part in self.start)
        scores, _ = self.streams.score(self.weights, inputs, targets, state)
        return [scores[: len(ids), row] for row, ids in enumerate(sentences)]
