"""Trainers that `serve.py` can time: the product and its competitors."""

from collections.abc import Callable
from typing import Any


def repeating(step: Callable[[], Any]) -> Callable[[int], float]:
    """Only the last step's loss is read."""
    return lambda count: float([step() for _ in range(count)][-1])
