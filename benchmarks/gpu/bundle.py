"""The files of an exported step, which NumPy alone can read.

NAME.mlir is the step, and NAME.refresh.mlir.gz renews Muon's whiteners. Both take what is carried from step to step and
return it, and the step also takes a queue of 20 batches. NAME.json has the settings, and NAME.npz the arguments.
"""

import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np

LARGEST_STORED = 20_000  # Larger weights are drawn again from a seed, which keeps the folder small.


def stand_in(shape: tuple[int, ...], spread: float, seed: int) -> np.ndarray:
    """Uniform, with the standard deviation `spread`."""
    return (2 * np.random.default_rng(seed).random(shape, np.float32) - 1) * np.float32(3**0.5 * spread)


def write_program(folder: Path, name: str, text: str) -> None:
    """Only each preset's own step is left as plain text."""
    if "." in name:
        (folder / f"{name}.mlir.gz").write_bytes(gzip.compress(text.encode(), 1))
    else:
        (folder / f"{name}.mlir").write_text(text)


def read_program(folder: Path, name: str) -> str:
    if "." in name:
        return gzip.decompress((folder / f"{name}.mlir.gz").read_bytes()).decode()
    return (folder / f"{name}.mlir").read_text()


def names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.json"))


def read(folder: Path, name: str) -> tuple[dict[str, Any], list[np.ndarray]]:
    case, stored = json.loads((folder / f"{name}.json").read_text()), np.load(folder / f"{name}.npz")
    drawn = {int(place): stand_in(shape, spread, int(place)) for place, (shape, spread) in case["drawn"].items()}
    return case, [drawn[place] if place in drawn else stored[str(place)] for place in range(case["arguments"])]
