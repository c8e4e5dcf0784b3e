"""The contract of a recurrent cell: the arithmetic of one time step. `recurrent.py` derives everything else."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

State = tuple[Any, ...]  # Tensors [rows, hidden]. The first is the cell's output.
Product = Callable[[str, Any], Any]  # Multiplies [rows, hidden] by the cell's matrix of that name, once a step.


@dataclass(frozen=True, eq=False)
class Cell:
    """A recurrent cell, given as the arithmetic of one time step.

    `step(projected, state, product)` returns the next state, a tuple of `states` tensors [rows, hidden] whose first is
    the output. `projected` is the transformed input, [rows, gates * hidden]. `product(name, x)` multiplies `x` by the
    matrix "recurrent" or by one of `square_matrices`. Set `additive` if the recurrent product is only added to
    `projected`, since one gradient then serves both.
    """

    step: Callable[[Any, State, Product], State]
    gates: int
    states: int = 1
    square_matrices: tuple[str, ...] = ()  # Besides "recurrent", which is [hidden, gates * hidden]
    additive: bool = False

    @property
    def matrices(self) -> tuple[str, ...]:
        return ("recurrent", *self.square_matrices)
