"""The continuous cache of Grave, Joulin and Usunier (2017).

A word gets extra probability if it recently followed a context like the present one. Contexts are
compared by the cosine of the vectors that the softmax reads.
"""

import numpy as np
import tensorflow as tf

from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import compiled, graph, wide
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.text.padding import zero_padded

SIZE = 2000
_BLOCK = 256
_TUNING_WORDS = 20_000
_SHARPNESSES = (4.0, 6.0, 8.0, 11.0, 15.0, 20.0)
_SHARES = np.linspace(0, 0.4, 21)


class Cache:
    def __init__(self, scorer: Scorer, sharpnesses: tuple[float, ...], share: float = 0.0) -> None:
        self.scorer, self.sharpnesses, self.share = scorer, sharpnesses, share
        width = scorer.table.shape[1]
        self._keys, self._words = np.zeros((SIZE, width), np.float32), np.full(SIZE, -1, np.int32)

    def score(self, ids: np.ndarray, state: State, previous: int) -> tuple[np.ndarray, np.ndarray, State]:
        """The static log-probabilities, those with the cache mixed in, and the last state."""
        static, recalled, state = self.read(ids, state, previous)
        return static, _mixed(static, recalled[0], self.share), state

    def read(self, ids: np.ndarray, state: State, previous: int | None) -> tuple[np.ndarray, np.ndarray, State]:
        """The static log-probabilities [n], the cache's own probabilities [sharpnesses, n], and the last state."""
        found = []

        def recall(features: np.ndarray, targets: np.ndarray) -> None:
            for at in range(0, len(targets), _BLOCK):
                found.append(self._recall(features[at : at + _BLOCK], targets[at : at + _BLOCK]))

        static, state = self.scorer.running(ids, state, previous, recall)
        recalled = np.hstack(found)
        return static, np.where(np.isnan(recalled), np.exp(static), recalled), state

    def _recall(self, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Not a number for the very first word, when there is nothing to recall."""
        queries = features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-9)
        keys, words = np.vstack([self._keys, queries]), np.concatenate([self._words, targets])
        self._keys, self._words = keys[-SIZE:], words[-SIZE:]
        found = _attend(zero_padded(keys, SIZE + _BLOCK), zero_padded(words, SIZE + _BLOCK), self.sharpnesses)
        return found.numpy()[:, : len(targets)]


def tuned(scorer: Scorer, validation: np.ndarray) -> Cache:
    """An empty cache, with the sharpness and share that do best on the start of the validation split."""
    static, recalled, _ = Cache(scorer, _SHARPNESSES).read(validation[:_TUNING_WORDS], scorer.start, None)
    _, sharpness, share = max(
        (_mixed(static, probabilities, share).sum(), sharpness, share)
        for sharpness, probabilities in zip(_SHARPNESSES, recalled, strict=True)
        for share in _SHARES
    )
    return Cache(scorer, (sharpness,), share)


@graph
def _attend(keys: tf.Tensor, words: tf.Tensor, sharpnesses: tuple[float, ...]) -> tf.Tensor:
    """For each key after the first SIZE, the share of its attention that falls on its own word."""
    return _shares(tf.matmul(keys, keys[SIZE:], transpose_b=True), words, sharpnesses)


@compiled
def _shares(cosines: tf.Tensor, words: tf.Tensor, sharpnesses: tuple[float, ...]) -> tf.Tensor:
    places = tf.range(words.shape[0])
    age = places[SIZE:] - places[:, None]
    is_held, is_target = (age > 0) & (age <= SIZE) & (words[:, None] >= 0), words[:, None] == words[SIZE:]
    attentions = (tf.exp(sharpness * (cosines - 1)) * wide(is_held) for sharpness in sharpnesses)
    return tf.stack([tf.reduce_sum(paid * wide(is_target), 0) / tf.reduce_sum(paid, 0) for paid in attentions])


def _mixed(static: np.ndarray, recalled: np.ndarray, share: float) -> np.ndarray:
    return np.log((1 - share) * np.exp(static.astype(np.float64)) + share * recalled)
