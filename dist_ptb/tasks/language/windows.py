"""A stream of ids as batch rows and windows, addressed by step."""

import numpy as np

from dist_ptb.errors import UserError
from dist_ptb.tasks.language.stored_ids import StoredIds


class Windows:
    """Cuts the stream into equal rows. Each step takes the next window of every row.

    With a `seed`, each epoch after the first starts the rows at a new place, wrapping at the end.
    """

    def __init__(self, ids: np.ndarray | StoredIds, rows: int, length: int, seed: int | None = None) -> None:
        self.ids, self.length, self.seed = ids, length, seed
        row_length = len(ids) // rows
        self.per_epoch = (row_length - 1) // length
        if self.per_epoch < 1:
            raise UserError(
                f"The training text has {len(ids):,} tokens, but --batch_size={rows} and --num_steps={length} "
                f"need {rows * (length + 1):,}. Lower them, or bring more text."
            )
        self.words = rows * (length + 1)  # In a window
        self._first = np.arange(rows)[:, None] * row_length + np.arange(-1, length + 1)

    def __getitem__(self, index: int) -> np.ndarray:
        """[rows, length + 1]: inputs are all but the last column, and targets all but the first."""
        return self.with_previous(index)[:, 1:]

    def with_previous(self, index: int) -> np.ndarray:
        """With one more column before it."""
        epoch, window = divmod(index, self.per_epoch)
        shift = 0 if self.seed is None else epoch * (2_654_435_761 + self.seed) % len(self.ids)
        return self.ids.take(self._first + (window * self.length + shift), mode="wrap")
