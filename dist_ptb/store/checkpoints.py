"""Checkpoints: one safetensors file for each saved step, with a checksum and the identity of its run."""

import json
import re
import zlib
from dataclasses import asdict, dataclass, field

import numpy as np
import safetensors.numpy

from dist_ptb.errors import UserError
from dist_ptb.store import format_1
from dist_ptb.system.files import PARTIAL, Folder
from dist_ptb.system.object_store import StoreFolder
from dist_ptb.system.streams import warn

FORMAT_VERSION = 2  # Of the whole run folder
SUBFOLDER = "checkpoints"
Arrays = dict[str, np.ndarray]
_CHANGED = "The model's code or the run's config.json has changed."


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    validations: list[tuple[int, float]] = field(default_factory=list)  # Steps and their mean losses
    best_measures: dict[str, float] = field(default_factory=dict)  # All that the best validation reported
    initial_validation: float | None = None  # The mean loss before the first step, if it was measured
    first_loss: float | None = None  # In training
    recent_loss: float | None = None
    skipped_steps: int = 0  # Whose float16 gradient overflowed

    def advance(self, loss: float, is_skipped: bool) -> None:
        self.step += 1
        self.skipped_steps += is_skipped
        self.first_loss = loss if self.step == 1 else self.first_loss
        self.recent_loss = loss if self.recent_loss is None else 0.9 * self.recent_loss + 0.1 * loss

    def add_validation(self, loss: float, measures: dict[str, float]) -> None:
        if self.best is None or loss < self.best[1]:
            self.best_measures = measures
        self.validations.append((self.step, loss))

    @property
    def best(self) -> tuple[int, float] | None:
        return min(self.validations, key=lambda validation: validation[1], default=None)

    @property
    def last_validated(self) -> int:
        return self.validations[-1][0] if self.validations else 0

    @property
    def has_learned(self) -> bool:
        """Whether the training loss is below where it began."""
        return self.first_loss is None or self.recent_loss is None or self.recent_loss < self.first_loss


@dataclass
class Checkpoint:
    progress: Progress
    arrays: Arrays  # weights/*, optimizer/*, and state/* with the batch's rows first
    run_id: str = ""  # Format 1 has none.

    @property
    def weights(self) -> Arrays:
        return self._under("weights/")

    @property
    def state(self) -> Arrays:
        return self._under("state/")

    def require_weights(self, shapes: dict[str, tuple[int, ...]]) -> None:
        self.require_shapes({f"weights/{name}": shape for name, shape in shapes.items()})
        if extra := self.weights.keys() - shapes.keys():
            raise UserError(f"The checkpoint does not fit this model, which has no {min(extra)}. {_CHANGED}")

    def require_shapes(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Refuses to stand in for arrays that it does not hold."""
        for name, shape in shapes.items():
            found = self.arrays[name].shape if name in self.arrays else "absent"
            if found != shape:
                raise UserError(
                    f"The checkpoint does not fit this model: {name} is {found} in it, but {shape} here. {_CHANGED}"
                )

    def to_bytes(self) -> bytes:
        progress = json.dumps(asdict(self.progress))
        checksum = _checksum(self.run_id + progress, self.arrays)
        metadata = {"format_version": str(FORMAT_VERSION), "run_id": self.run_id, "progress": progress}
        arrays = {name: np.require(array, requirements="C") for name, array in self.arrays.items()}
        return safetensors.numpy.save(arrays, metadata | {"crc32": checksum})

    @classmethod
    def from_bytes(cls, content: bytes) -> Checkpoint:
        arrays = safetensors.numpy.load(content)
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        run_id = metadata.get("run_id", "")
        if metadata["crc32"] != _checksum(run_id + metadata["progress"], arrays):
            raise ValueError("wrong checksum")
        return cls(Progress(**json.loads(metadata["progress"])), format_1.upgraded_arrays(arrays), run_id)

    def _under(self, prefix: str) -> Arrays:
        return {name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)}


class Checkpoints:
    def __init__(self, folder: Folder | StoreFolder, run_ids: set[str]) -> None:
        """`run_ids` are the identities that this run's own checkpoints carry."""
        self.folder, self.run_ids = folder, run_ids

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        """Keeps the last `keep` checkpoints and the best."""
        progress = checkpoint.progress
        self.folder.write(_name(progress.step), checkpoint.to_bytes())
        steps = self.steps()
        kept = [step for step in steps if step <= progress.step][:keep]
        for step in steps:
            if step not in kept and not (progress.best and step == progress.best[0]):
                self.folder.remove(_name(step))

    def newest(self) -> Checkpoint | None:
        """The newest that is whole, or None if none was ever saved."""
        steps = self.steps()
        for place, step in enumerate(steps):
            if checkpoint := self.read(step):
                for damaged in steps[:place]:
                    self._warn(damaged, step)
                return checkpoint
        if steps:
            folder = self.folder.path / SUBFOLDER
            raise UserError(f"Every checkpoint in {folder} is damaged. Restore them, or train into a new --save_path.")
        return None

    def best(self) -> Checkpoint:
        """The best on validation, or the newest while validation is still improving."""
        newest = self.newest()
        if newest is None:
            raise UserError(f"{self.folder.path} has no checkpoint yet.")
        best = newest.progress.best
        if best is None or best[0] == newest.progress.last_validated:
            return newest
        if checkpoint := self.read(best[0]):
            return checkpoint
        self._warn(best[0], newest.progress.step)
        return newest

    def read(self, step: int) -> Checkpoint | None:
        """None if it is damaged."""
        try:
            checkpoint = Checkpoint.from_bytes(self.folder.read(_name(step)))
        except FileNotFoundError, IsADirectoryError, ValueError, KeyError, TypeError, safetensors.SafetensorError:
            return None
        if checkpoint.run_id not in self.run_ids or checkpoint.progress.step != step:
            raise UserError(f"{self.folder.path / _name(step)} is from another run, or renamed. Move it away.")
        return checkpoint

    def steps(self) -> list[int]:
        """Newest first."""
        matches = (re.fullmatch(r"step-(\d{9,})\.safetensors", name) for name in self.folder.names(SUBFOLDER))
        return sorted((int(match[1]) for match in matches if match), reverse=True)

    def discard_after(self, step: int) -> None:
        for later in self.steps():
            if later > step:
                self.folder.remove(_name(later))

    def discard_partial(self) -> None:
        for name in self.folder.names(SUBFOLDER):
            if name.endswith(PARTIAL):
                self.folder.remove(f"{SUBFOLDER}/{name}")

    def _warn(self, damaged: int, used: int) -> None:
        warn(f"Warning: {self.folder.path / _name(damaged)} is damaged. Falling back to step {used}.")


def _name(step: int) -> str:
    return f"{SUBFOLDER}/step-{step:09d}.safetensors"


def _checksum(text: str, arrays: Arrays) -> str:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.shape}{array.dtype}".encode(), checksum)
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return f"{checksum:08x}"
