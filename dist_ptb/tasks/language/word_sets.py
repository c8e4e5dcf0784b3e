"""The words that a step touches: a set of fixed size that every worker works out alike.

Their rows form one small dense block, so their gradient is summed with no indices sent.
"""

import math

import numpy as np

from dist_ptb.tasks.language.windows import Windows

_MOST_SURVEYED_STEPS, _MOST_SURVEYED_WORDS = 10_000, 12_000_000
_SURVEYED_UNIONS = 200
_SLACK = 1.05
_BUCKETS = 1 << 17


class WordSets:
    """Each set holds the batch's words, then words drawn by frequency to the power 0.75."""

    def __init__(self, windows: Windows | _Groups, steps: int, counts: np.ndarray, extra: int) -> None:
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
        words = distinct(batch)
        size = _grown(self.size, len(words), len(self._places))
        words = self._filled(words, self.drawn(random), size, random)
        if len(words) < size:
            words = self._filled(words, np.arange(size), size, random)
        return words.astype(np.int32), self.places(words, batch)

    def drawn(self, random: np.random.Generator) -> np.ndarray:
        return distinct(self._words_at(random.random(self._draws)))

    def places(self, words: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Where each of the ids stands among the words."""
        self._places[words] = np.arange(len(words))
        return self._places.take(ids)

    def absent(self, words: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """The candidates that are not among the words."""
        self._is_free[words] = False
        found = candidates.compress(self._is_free.take(candidates))
        self._is_free[words] = True
        return found

    def _words_at(self, draws: np.ndarray) -> np.ndarray:
        """Inverts the cumulative distribution. Most draws fall in a bucket of one word, and need no search."""
        words = self._buckets.take((draws * _BUCKETS).astype(np.intp))
        unsure = np.flatnonzero(words < 0)
        words[unsure] = self._cumulative.searchsorted(draws.take(unsure))
        return words

    def _filled(self, words: np.ndarray, candidates: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
        more = self.absent(words, candidates)
        random.shuffle(more)
        return np.concatenate([words, more[: size - len(words)]])


class GroupSets:
    """A set for each fixed group of the batch's rows, so that no word's softmax grows with the batch.

    The groups fill up from the same draws. That keeps their union small, and it is the union that travels.
    """

    def __init__(self, windows: Windows, steps: int, counts: np.ndarray, extra: int, groups: list[range]) -> None:
        self.groups, self._words = groups, len(counts)
        self._sets = WordSets(_Groups(windows, groups), steps * len(groups), counts, extra)
        self.size, self.log_chance = self._sets.size, self._sets.log_chance
        surveyed = (windows[index * steps // _SURVEYED_UNIONS] for index in range(_SURVEYED_UNIONS))
        most = max(len(distinct(self._drawn(batch, np.random.default_rng(0)))) for batch in surveyed)
        self.union_size = min(_rounded_up(math.ceil(_SLACK * most)), len(counts))

    def choose(self, batch: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The union, the batch and the sets [groups, size] as places in it, and the batch as places in its sets."""
        sets = self._drawn(batch, random)
        union = distinct(sets)
        size = _grown(self.union_size, len(union), self._words)
        union = np.concatenate([union, self._sets.absent(union, np.arange(size))[: size - len(union)]])
        in_sets = [self._sets.places(words, batch[rows]) for words, rows in zip(sets, self.groups, strict=True)]
        in_union = (self._sets.places(union, ids) for ids in (batch, sets))
        return union.astype(np.int32), *in_union, np.concatenate(in_sets)

    def _drawn(self, batch: np.ndarray, random: np.random.Generator) -> np.ndarray:
        own = [distinct(batch[rows]) for rows in self.groups]
        size = _grown(self.size, max(map(len, own)), self._words)
        drawn = random.permutation(self._sets.drawn(random))
        candidates = np.concatenate([drawn, self._sets.absent(drawn, np.arange(size))])[:size]
        return np.stack([np.concatenate([words, self._sets.absent(words, candidates)])[:size] for words in own])


class _Groups:
    """Each window's groups of rows, one after another."""

    def __init__(self, windows: Windows, groups: list[range]) -> None:
        self._windows, self._groups = windows, groups
        self.words = windows.words  # All of them are read for any one group.

    def __getitem__(self, index: int) -> np.ndarray:
        # A survey takes every so many, so the group must not follow from the index's remainder.
        window = index // len(self._groups)
        return self._windows[window][self._groups[(index + window) % len(self._groups)]]


def distinct(ids: np.ndarray) -> np.ndarray:
    """Like `np.unique`, which is ten times slower on a batch."""
    ordered = np.sort(ids, axis=None)
    is_new = np.empty(len(ordered), bool)
    is_new[0] = True
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return ordered.compress(is_new).astype(np.intp)


def _grown(size: int, needed: int, most: int) -> int:
    """A batch that the survey missed takes another shape, which is compiled anew."""
    while size < needed:
        size = min(_rounded_up(size + size // 4 + 1), most)
    return size


def _rounded_up(size: int) -> int:
    return -(-size // 32) * 32
