"""Claiming a run folder and writing to it. Only rank 0 does."""

import fcntl
import json
import platform
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dist_ptb.errors import TemporaryFailure, UserError
from dist_ptb.store import metrics
from dist_ptb.store.checkpoints import FORMAT_VERSION, SUBFOLDER, Checkpoint, Checkpoints
from dist_ptb.store.run import LOCK, Run, checksum, run_ids
from dist_ptb.store.uploader import Uploader
from dist_ptb.system.files import LASTING_ERRORS, Folder, mode_within, pinned
from dist_ptb.system.object_store import Url

RETRY_PAUSES = (0.2, 1, 2, 4)  # Seconds
_LOCK_SECONDS = 6  # Long enough for the workers of a stopped launcher to save and leave


class RunWriter:
    def __init__(self, save_path: str, expected: dict[str, Any] | None, sources: Iterable[Path | Url]) -> None:
        """Locks the folder. `expected` is the record that it was seen to hold, and `sources` are the data's files."""
        target = self._target = pinned(save_path) if save_path else Path("runs")
        self.uploader = self._retrying(lambda: Uploader(target)) if isinstance(target, Url) else None
        self.record: dict[str, Any] = {}
        self.metrics: metrics.Metrics | None = None
        if not save_path:
            self._target = self._retrying(lambda: _new_folder(Path(target)))
        path = self.uploader.copy if self.uploader else Path(self._target)
        self._retrying(lambda: path.mkdir(parents=True, exist_ok=True))
        self.folder = self._retrying(lambda: Folder(path))
        self.folder.mode = self._retrying(lambda: mode_within([*sources, path / "config.json"], path))
        self._lock = self._retrying(self._locked)
        if self.uploader:
            with ExitStack() as on_failure:
                on_failure.callback(self._lock.close)
                self._retrying(self.uploader.open)
                on_failure.pop_all()
        found = self._retrying(lambda: Run.find(self.folder))
        self._earlier = found.record if found else {}
        if self._earlier.get("run_id") != (expected or {}).get("run_id"):
            self.close()
            raise UserError(f"Another job has just written to {self.path}. Give another --save_path.")
        identity = {
            "run_id": self._earlier.get("run_id") or secrets.token_hex(8),
            "first_format": self._earlier.get("first_format", FORMAT_VERSION),
        }
        self.record = {"format_version": FORMAT_VERSION, **identity}
        self.checkpoints = Checkpoints(self.folder, run_ids(identity))

    @property
    def path(self) -> Path | Url:
        return self.uploader.store.path if self.uploader else self.folder.path

    def checkpoint_to_resume(self, is_retry: bool) -> Checkpoint | None:
        """A retry of a run that failed goes back to before its trouble began."""
        if is_retry:
            self._retrying(lambda: self.checkpoints.discard_after(self._earlier["retry_from"]))
        return self._retrying(self.checkpoints.newest)

    def begin(self, record: dict[str, Any], files: dict[str, bytes], step: int) -> None:
        """Readies the folder for training on from `step`."""
        libraries = {name: metadata.version(name) for name in ("dist-ptb", "tensorflow", "numpy")}
        self.record |= record | {
            "files": {name: checksum(name, content) for name, content in files.items()},
            "versions": {"python": platform.python_version(), **libraries},
        }

        def tidy() -> None:
            self.folder.remove("result.json")  # First, so that a run that is trained longer never looks finished
            self.checkpoints.discard_partial()
            for name in [*self.folder.names(), *(f"{SUBFOLDER}/{name}" for name in self.folder.names(SUBFOLDER))]:
                self.folder.restrict(name)

        self._retrying(tidy)
        if self.uploader:
            self.uploader.remove_discarded()
        self.write({"config.json": as_json(self.record), **files})
        self.metrics = self._retrying(lambda: metrics.Metrics(self.folder, step))
        if not self._earlier:  # Until a store has the settings, no later start would know of this run.
            self.finish_uploads(sum(RETRY_PAUSES))

    def write(self, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            self._retrying(lambda: self.folder.write(name, content))  # noqa: B023
        self._upload()

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        checkpoint.run_id = self.record["run_id"]
        if self.metrics:
            self._retrying(self.metrics.sync)
        self._retrying(lambda: self.checkpoints.save(checkpoint, keep))
        self._upload()

    def finish_uploads(self, patience: float) -> None:
        """Waits until the store has everything, or has been failing for `patience` seconds."""
        self._upload()
        if self.uploader and not self.uploader.wait(patience):
            raise TemporaryFailure(
                f"{self.path} lacks the latest work, which is kept in {self.uploader.copy} on rank 0's host. "
                "The next start there sends it."
            )

    def best(self) -> Checkpoint:
        return self._retrying(self.checkpoints.best)

    def logged_steps(self) -> list[dict[str, Any]]:
        return metrics.parse_metrics(self._retrying(lambda: self.folder.read(metrics.NAME)))

    def mark_failed(self, can_go_back: bool) -> int:
        """Lets the next start change the rate. Returns the step that it will then go on from."""
        steps = self.checkpoints.steps() if can_go_back else []
        sound = (found for found in map(self.checkpoints.read, steps) if found and found.progress.has_learned)
        step = next((checkpoint.progress.step for checkpoint in sound), 0)
        self.write({"config.json": as_json(self.record | {"retry_from": step})})
        return step

    def close(self) -> None:
        if self.metrics:
            self.metrics.close()
        if self.uploader:
            self.uploader.close()
        self._lock.close()

    def _upload(self) -> None:
        if self.uploader:
            self._retrying(self.uploader.submit)

    def _locked(self) -> BinaryIO:
        file, deadline = self.folder.open(LOCK, "ab"), time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return file
            time.sleep(0.1)
        file.close()
        raise UserError(f"Another job is writing to {self.path}. Wait for it, or stop it.")

    def _retrying[Result](self, work: Callable[[], Result]) -> Result:
        return retrying(work, f"Cannot write to the run folder {self._target}")


def retrying[Result](work: Callable[[], Result], problem: str) -> Result:
    """Tries again after an error that may pass. If it does not, the job ends in a way that allows a restart."""
    pauses = list(RETRY_PAUSES)
    while True:
        try:
            return work()
        except OSError as error:
            if error.errno in LASTING_ERRORS:
                raise UserError(f"{problem}: {error.strerror}.") from None
            if not pauses:
                raise TemporaryFailure(f"{problem}: {error.strerror}, in {len(RETRY_PAUSES) + 1} tries.") from None
            time.sleep(pauses.pop(0))


def as_json(value: Any) -> bytes:
    """NumPy's and TensorFlow's numbers become plain ones."""
    return (json.dumps(value, indent=2, default=lambda numbers: np.asarray(numbers).tolist()) + "\n").encode()


def _new_folder(runs: Path) -> Path:
    runs.mkdir(exist_ok=True)
    folder = runs / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    folder.mkdir()
    link = folder / "latest"
    with suppress(OSError):  # The run matters more than a link that this file system may not allow.
        link.symlink_to(folder.name)
        try:
            link.replace(runs / "latest")
        finally:
            link.unlink(missing_ok=True)
    return folder
