"""The continuous cache of Grave, Joulin and Usunier (2017).

A word gets extra probability if it recently followed a context like the present one. Contexts are
compared by the cosine of the vectors that the softmax reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from dist_ptb.nn.cells import State
from dist_ptb.tasks.language.scorer import Scorer

SIZE = 2000
_TUNING_WORDS = 20_000
_SHARPNESSES = (4.0, 6.0, 8.0, 11.0, 15.0, 20.0)
_SHARES = np.linspace(0, 0.4, 21)


@dataclass
class Cache:
    scorer: Scorer
    sharpnesses: tuple[float, ...]
    share: float = 0.0
    _keys: list[np.ndarray] = field(default_factory=list)
    _words: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))

    def score(self, ids: np.ndarray, state: State, previous: int) -> tuple[np.ndarray, np.ndarray, State]:
        """The static log-probabilities, those with the cache mixed in, and the last state."""
        static, recalled, states = zip(*self.windows(ids, state, previous), strict=True)
        return np.hstack(static), _mixed(np.hstack(static), np.hstack(recalled)[0], self.share), states[-1]

    def windows(self, ids: np.ndarray, state: State, previous: int) -> Iterator[tuple[np.ndarray, np.ndarray, State]]:
        """Yields log-probabilities [n], the cache's own probabilities [sharpnesses, n], and the state."""
        streams, weights, done = self.scorer.streams, self.scorer.weights, 0
        for features, last in streams.features(weights, self.scorer.inputs(ids, previous)[:, None], state):
            targets = ids[done : done + len(features)]
            done += len(features)
            static = streams.log_probabilities(weights, features, targets)
            recalled = self._recall(features, targets)
            yield static, np.where(np.isnan(recalled), np.exp(static), recalled), last

    def _recall(self, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Not a number for the very first word, when there is nothing to recall."""
        queries = features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-9)
        keys, words = np.vstack([*self._keys, queries]), np.concatenate([self._words, targets])
        self._keys, self._words = [keys[-SIZE:]], words[-SIZE:]
        age = np.arange(len(words) - len(targets), len(words))[:, None] - np.arange(len(words))
        closeness = np.where((age > 0) & (age <= SIZE), queries @ keys.T - 1, -np.inf)
        is_target = words == targets[:, None]
        attentions = (np.exp(sharpness * closeness) for sharpness in self.sharpnesses)
        with np.errstate(invalid="ignore"):
            return np.array([attention.sum(1, where=is_target) / attention.sum(1) for attention in attentions])


def tuned(scorer: Scorer, validation: np.ndarray) -> Cache:
    """An empty cache, with the sharpness and share that do best on the start of the validation split."""
    windows = Cache(scorer, _SHARPNESSES).windows(validation[:_TUNING_WORDS], scorer.start, scorer.vocabulary.end)
    static, recalled, _ = zip(*windows, strict=True)
    _, sharpness, share = max(
        (_mixed(np.hstack(static), own, share).sum(), sharpness, share)
        for sharpness, own in zip(_SHARPNESSES, np.hstack(recalled), strict=True)
        for share in _SHARES
    )
    return Cache(scorer, (sharpness,), share)


def _mixed(static: np.ndarray, recalled: np.ndarray, share: float) -> np.ndarray:
    return np.log((1 - share) * np.exp(static.astype(np.float64)) + share * recalled)
