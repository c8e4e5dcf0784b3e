"""The contract of a recurrent cell: the arithmetic of one time step. `recurrent.py` derives everything else."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

State = tuple[Any, ...]  # Tensors [rows, hidden]. The first is the cell's output.
Product = Callable[[str, Any], Any]  # Multiplies [rows, hidden] by the cell's matrix of that name, once a step.


@dataclass(frozen=True, eq=False)
class Cell:
    step: Callable[[Any, State, Product], State]  # From the projected input, [rows, gates * hidden]
    gates: int
    states: int = 1
    square_matrices: tuple[str, ...] = ()  # Besides "recurrent", which is [hidden, gates * hidden]
    # Set it if the recurrent product is only added to the projected input. One gradient then serves both.
    additive: bool = False

    @property
    def matrices(self) -> tuple[str, ...]:
        return ("recurrent", *self.square_matrices)
