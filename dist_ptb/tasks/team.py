"""The workers of a job, as a task's final test sees them."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Team:
    rank: int
    size: int
    gather: Callable[[bytes], list[bytes]]  # Every worker's, by rank

    def map(self, function: Callable[[Any], Sequence[Any]], items: Sequence[Any]) -> list[np.ndarray]:
        """Each worker calls `function` on its share of the items, and all get what it would have made of them all.

        It returns several arrays, each with a row for every item that it is given.
        """
        if self.size == 1:
            return [np.asarray(array) for array in function(items)]
        own, packed = items[self.rank :: self.size], io.BytesIO()
        np.savez(packed, *(function(own) if len(own) else ()))
        shares = [list(np.load(io.BytesIO(content)).values()) for content in self.gather(packed.getvalue())]
        order = np.argsort(np.arange(len(items)) % self.size, kind="stable").argsort()
        return [np.concatenate(parts)[order] for parts in zip(*filter(None, shares), strict=True)]


ALONE = Team(0, 1, lambda content: [content])
