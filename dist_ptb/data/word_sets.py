"""The words that a step touches: a set of fixed size that every worker works out alike.

Their rows form one small dense block, so their gradient is summed with no indices sent.
"""

from collections.abc import Iterable

import numpy as np

from dist_ptb.data.windows import distinct


class WordSets:
    """Each set holds the batch's words, then words drawn by frequency to the power 0.75."""

    def __init__(self, batches: Iterable[np.ndarray], counts: np.ndarray, extra: int) -> None:
        appearances = np.zeros(len(counts))
        most = steps = 0
        for batch in batches:
            words = distinct(batch)
            appearances[words] += 1
            most, steps = max(most, len(words)), steps + 1
        self.size = min(-(-(most + extra) // 32) * 32, len(counts))

        weights = (counts + 1.0) ** 0.75
        weights /= weights.sum()
        self._cumulative = np.cumsum(weights)[:-1]
        self._places = np.zeros(len(counts), np.int32)

        # Find the number of draws that fills a set on average. Each word's chance follows from it.
        absent = 1 - appearances / steps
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
        for attempt in "drawn", "commonest":
            if attempt == "drawn":
                more = distinct(np.searchsorted(self._cumulative, np.sort(random.random(self._draws))))
            else:
                more = np.arange(self.size)
            more = random.permutation(more[~np.isin(more, words, kind="table")])
            words = np.concatenate([words, more[: self.size - len(words)]])
            if len(words) == self.size:
                break
        self._places[words] = np.arange(self.size)
        return words.astype(np.int32), self._places[batch]
