"""The words that a step touches: a set of fixed size that every worker works out alike.

Their rows form one small dense block, so their gradient is summed with no indices sent.
"""

import math

import numpy as np

from dist_ptb.tasks.language.windows import Windows

_MOST_SURVEYED_STEPS, _MOST_SURVEYED_WORDS = 10_000, 12_000_000
_SLACK = 1.05
_BUCKETS = 1 << 17


class WordSets:
    """Each set holds the batch's words, then words drawn by frequency to the power 0.75."""

    def __init__(self, windows: Windows, steps: int, counts: np.ndarray, extra: int) -> None:
        """Surveys the first `steps` batches, or a spread of them, so that a long run starts as soon as a short one."""
        surveyed = min(steps, _MOST_SURVEYED_STEPS, max(_MOST_SURVEYED_WORDS // windows.words, 1))
        appearances, most = np.zeros(len(counts)), 0
        for index in range(surveyed):
            words = distinct(windows[index * steps // surveyed])
            appearances[words] += 1
            most = max(most, len(words))
        needed = most + extra if surveyed == steps else max(most + extra, math.ceil(_SLACK * most))
        self.size = min(_rounded_up(needed), len(counts))

        weights = (counts + 1.0) ** 0.75
        weights /= weights.sum()
        self._cumulative = np.cumsum(weights)[:-1]
        edges = self._cumulative.searchsorted(np.arange(_BUCKETS + 1) / _BUCKETS).astype(np.int32)
        self._buckets = np.where(edges[:-1] == edges[1:], edges[:-1], -1)
        self._places = np.zeros(len(counts), np.int32)
        self._is_free = np.ones(len(counts), bool)

        # Find the number of draws that fills a set on average. Each word's chance follows from it.
        absent = 1 - appearances / surveyed
        low, high = 0.0, 1e3 * len(counts)
        for _ in range(40):
            draws = (low + high) / 2
            chance = 1 - absent * np.exp(-draws * weights)
            low, high = (draws, high) if chance.sum() < self.size else (low, draws)
        self.log_chance = np.log(chance).astype(np.float32)
        self._draws = int(min(1.5 * draws, 4 * self.size)) + 32

    def choose(self, batch: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The set, and the batch as places in it."""
        words, size = distinct(batch), self.size
        while size < len(words):  # A batch that the survey missed. It takes another shape, which is compiled anew.
            size = min(_rounded_up(size + size // 4 + 1), len(self._places))
        words = self._filled(words, distinct(self._words_at(random.random(self._draws))), size, random)
        if len(words) < size:
            words = self._filled(words, np.arange(size), size, random)
        self._places[words] = np.arange(size)
        return words.astype(np.int32), self._places.take(batch)

    def _words_at(self, draws: np.ndarray) -> np.ndarray:
        """Inverts the cumulative distribution. Most draws fall in a bucket of one word, and need no search."""
        words = self._buckets.take((draws * _BUCKETS).astype(np.intp))
        unsure = np.flatnonzero(words < 0)
        words[unsure] = self._cumulative.searchsorted(draws.take(unsure))
        return words

    def _filled(self, words: np.ndarray, candidates: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
        self._is_free[words] = False
        more = candidates.compress(self._is_free.take(candidates))
        self._is_free[words] = True
        random.shuffle(more)
        return np.concatenate([words, more[: size - len(words)]])


def distinct(ids: np.ndarray) -> np.ndarray:
    """Like `np.unique`, which is ten times slower on a batch."""
    ordered = np.sort(ids, axis=None)
    is_new = np.empty(len(ordered), bool)
    is_new[0] = True
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return ordered.compress(is_new).astype(np.intp)


def _rounded_up(size: int) -> int:
    return -(-size // 32) * 32
