"""Defaults that follow the size of the data."""

from collections.abc import Mapping

import numpy as np


def interpolated(values: Mapping[float, float], size: float) -> float:
    """Between two known sizes, the value moves in step with the logarithm of the size."""
    sizes = sorted(values)
    return float(np.interp(np.log(size), np.log(sizes), [values[known] for known in sizes]))
