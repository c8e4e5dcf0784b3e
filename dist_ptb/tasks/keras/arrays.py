"""A Keras data set as NumPy arrays: any nesting of inputs, targets and sample weights, addressed by row."""

from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.store.checkpoints import Arrays
from dist_ptb.tasks.base import as_arrays, digest

_HASHED_BYTES = 1 << 26


class Examples:
    def __init__(self, data: Any, name: str, sample_weight: Any = None) -> None:
        """`data` is x, (x, y) or (x, y, sample_weight). A memory map stays on disk."""
        if isinstance(data, tf.data.Dataset) or hasattr(data, "__next__") or hasattr(data, "on_epoch_end"):
            raise UserError(
                f"{name} is a {type(data).__name__}, whose batches cannot be found again from the step. "
                "Give arrays, or a function of the step."
            )
        parts = list(data) if isinstance(data, tuple) else [data]
        if not 1 <= len(parts) <= 3:
            raise UserError(f"{name} must be x, (x, y) or (x, y, sample_weight), not a tuple of {len(parts)}.")
        x, y, weights = [*parts, None, None][:3]
        weights = weights if sample_weight is None else sample_weight
        self.structure = {
            key: _nested(part) for key, part in {"x": x, "y": y, "w": weights}.items() if part is not None
        }
        self.arrays = {f"{place:03}": array for place, array in enumerate(tf.nest.flatten(self.structure))}
        lengths = {len(array) if array.ndim else 0 for array in self.arrays.values()}
        if len(lengths) != 1 or 0 in lengths:
            raise UserError(f"The arrays of {name} must all have as many rows, and some: they have {sorted(lengths)}.")
        (self.count,) = lengths

    def take(self, rows: np.ndarray | slice) -> Arrays:
        return as_arrays({name: array[rows] for name, array in self.arrays.items()})

    def unflattened(self, rows: dict[str, Any]) -> tuple[Any, Any, Any]:
        """x, y and sample_weight, from what `take` gave."""
        parts = tf.nest.pack_sequence_as(self.structure, [rows[name] for name in self.arrays])
        return parts["x"], parts.get("y"), parts.get("w")

    def fingerprint(self) -> str:
        """Of evenly spaced rows, where reading them all would hold up the start."""
        stride = sum(array.nbytes for array in self.arrays.values()) // _HASHED_BYTES + 1
        return digest([np.array(self.count), *self.take(slice(None, None, stride)).values()])

    def files(self) -> list[str]:
        return [str(array.filename) for array in self.arrays.values() if getattr(array, "filename", None)]


def _nested(part: Any) -> Any:
    """A list of arrays is several inputs, and a list of numbers or of lists is one."""
    if isinstance(part, dict):
        return {name: _nested(value) for name, value in part.items()}
    if isinstance(part, tuple | list) and part and all(getattr(x, "ndim", 0) or isinstance(x, dict) for x in part):
        return type(part)(map(_nested, part))
    array = part if isinstance(part, np.ndarray) else np.asarray(part)
    return array.astype(object) if array.dtype.kind in "US" else array
