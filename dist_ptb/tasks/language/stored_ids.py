"""Ids that stay on disk. A memory map would come to hold all that training has read."""

import os
import weakref
from pathlib import Path

import numpy as np

_READ_AHEAD = 1024  # Ids of each row


class StoredIds:
    """Has as much of an array's interface as `Windows` needs."""

    def __init__(self, path: Path, places: range) -> None:
        self._places, self._descriptor = places, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._ahead = np.zeros(0, int), np.zeros((0, 0), np.int32)  # Where each row starts, and its ids

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, part: slice) -> np.ndarray:
        places = self._places[part]
        return np.frombuffer(os.pread(self._descriptor, 4 * len(places), 4 * places.start), np.int32)

    def take(self, places: np.ndarray, mode: str = "wrap") -> np.ndarray:
        """For places [rows, length] that count up along each row."""
        (starts, rows), length = self._ahead, places.shape[1]
        offset = places[0, 0] - starts[0] if len(starts) == len(places) else -1
        if not (0 <= offset <= rows.shape[1] - length and (places[:, 0] - starts == offset).all()):
            starts, offset = places[:, 0], 0
            rows = np.stack([self._wrapped(start, length + _READ_AHEAD) for start in (starts % len(self)).tolist()])
            self._ahead = starts, rows
        return rows[:, offset : offset + length]

    def _wrapped(self, start: int, length: int) -> np.ndarray:
        ids = self[start : start + length]
        return ids if len(ids) == length else np.concatenate([ids, self._wrapped(0, length - len(ids))])
