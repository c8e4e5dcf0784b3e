"""Checkpoints: one safetensors file for each saved step, with a checksum."""

import json
import sys
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy

from dist_ptb.errors import UserError
from dist_ptb.files import atomic_write

FORMAT_VERSION = 1  # Of the whole run folder


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    validations: list[tuple[int, float]] = field(default_factory=list)  # Steps and their mean losses

    @property
    def best(self) -> tuple[int, float] | None:
        return min(self.validations, key=lambda validation: validation[1], default=None)

    @property
    def last_validated(self) -> int:
        return self.validations[-1][0] if self.validations else 0


@dataclass
class Checkpoint:
    progress: Progress
    arrays: dict[str, np.ndarray]  # weights/*, optimizer/*, and state [parts, batch_size, hidden]

    @property
    def weights(self) -> dict[str, np.ndarray]:
        return {name[8:]: array for name, array in self.arrays.items() if name.startswith("weights/")}

    def to_bytes(self) -> bytes:
        progress = json.dumps(asdict(self.progress))
        checksum = _checksum(progress, self.arrays)
        metadata = {"format_version": str(FORMAT_VERSION), "progress": progress, "crc32": checksum}
        return safetensors.numpy.save(self.arrays, metadata)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        arrays = safetensors.numpy.load(content)
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        if metadata["crc32"] != _checksum(metadata["progress"], arrays):
            raise ValueError("wrong checksum")
        return cls(Progress(**json.loads(metadata["progress"])), arrays)


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        """Keeps the last `keep` checkpoints and the best."""
        progress = checkpoint.progress
        self.folder.mkdir(exist_ok=True)
        with atomic_write(self._path(progress.step)) as file:
            file.write(checkpoint.to_bytes())
        steps = self._steps()
        kept = [step for step in steps if step <= progress.step][:keep]
        for step in steps:
            if step not in kept and not (progress.best and step == progress.best[0]):
                self._path(step).unlink()

    def newest(self) -> Checkpoint | None:
        """The newest that is whole, or None if none was ever saved."""
        steps = self._steps()
        checkpoint = next(self._whole(steps), None)
        if steps and not checkpoint:
            raise UserError(f"Every checkpoint in {self.folder} is damaged. Move them away to start afresh.")
        return checkpoint

    def best(self) -> Checkpoint:
        """The best on validation, or the newest while validation is still improving."""
        newest = self.newest()
        if newest is None:
            raise UserError(f"{self.folder.parent} has no checkpoint yet.")
        best = newest.progress.best
        if best is None or best[0] == newest.progress.last_validated:
            return newest
        return next(self._whole([best[0]]), newest)

    def _whole(self, steps: list[int]) -> Iterator[Checkpoint]:
        for step in steps:
            try:
                yield Checkpoint.from_bytes(self._path(step).read_bytes())
            except (FileNotFoundError, ValueError, KeyError, safetensors.SafetensorError):
                print(f"Warning: {self._path(step)} is damaged. Falling back to another.", file=sys.stderr)

    def _steps(self) -> list[int]:
        numbers = (path.stem[5:] for path in self.folder.glob("step-*.safetensors"))
        return sorted((int(number) for number in numbers if number.isdecimal()), reverse=True)

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:09d}.safetensors"


def _checksum(progress: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(progress.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.shape}{array.dtype}".encode(), checksum)
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return f"{checksum:08x}"
