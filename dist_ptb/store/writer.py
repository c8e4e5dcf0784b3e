"""Claiming a run folder and writing to it. Only rank 0 does."""

import json
import platform
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dist_ptb.config import Config, differences
from dist_ptb.errors import UserError
from dist_ptb.files import PARTIAL, atomic_write, pinned
from dist_ptb.store.checkpoints import FORMAT_VERSION, Checkpoint, Checkpoints
from dist_ptb.store.metrics import Metrics
from dist_ptb.store.run import Run

_LOCK = ".lock"
_NOT_CONTENT = {_LOCK, "lost+found", ".DS_Store", f"config.json{PARTIAL}"}


class RunWriter:
    def __init__(self, config: Config, fingerprint: str) -> None:
        """Refuses a folder that holds anything but this run, before changing anything in it."""
        self.config, self.fingerprint = config, fingerprint
        self.path = pinned(config.save_path) if config.save_path else Path("runs")
        self.metrics: Metrics | None = None
        with self._reporting_errors():
            if not config.save_path:
                self.path = _new_folder(self.path)
            self._lock = FileLock(self.path / _LOCK, thread_local=False)
            self.result = self._inspect()
            if self.result is None:
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    self._lock.acquire(timeout=1)
                except Timeout:
                    raise UserError(f"Another job is writing to {self.path}. Wait for it, or stop it.") from None
                self.result = self._inspect()  # Another job may have come and gone meanwhile.
        self.checkpoints = Checkpoints(self.path)

    def begin(self, facts: dict[str, Any], files: dict[str, bytes], measure: str) -> Checkpoint | None:
        """Readies the folder for training, and returns the checkpoint to go on from."""
        libraries = {name: metadata.version(name) for name in ("dist-ptb", "tensorflow", "numpy")}
        record = {
            "format_version": FORMAT_VERSION,
            **asdict(self.config),
            "fingerprint": self.fingerprint,
            "facts": facts,
            "versions": {"python": platform.python_version(), **libraries},
        }
        with self._reporting_errors():
            checkpoint = self.checkpoints.newest()
            self.write({"config.json": as_json(record), **files})
            for leftover in self.checkpoints.folder.glob(f"*{PARTIAL}"):
                leftover.unlink()
            self.metrics = Metrics(self.path, checkpoint.progress.step if checkpoint else 0, measure)
        return checkpoint

    def write(self, files: dict[str, bytes]) -> None:
        with self._reporting_errors():
            for name, content in files.items():
                with atomic_write(self.path / name) as file:
                    file.write(content)

    def save(self, checkpoint: Checkpoint) -> None:
        with self._reporting_errors():
            if self.metrics:
                self.metrics.sync()
            self.checkpoints.save(checkpoint, self.config.keep_checkpoints)

    def close(self) -> None:
        if self.metrics:
            self.metrics.close()
        self._lock.release()

    def _inspect(self) -> dict[str, Any] | None:
        """The result, if the run has finished."""
        if not self.path.exists() or {path.name for path in self.path.iterdir()} <= _NOT_CONTENT:
            return None
        if not (self.path / "config.json").exists():
            raise UserError(f"{self.path} holds other files, and no run. Give an empty or new --save_path.")
        run = Run(self.path)
        changed = differences(self.config.without("free"), run.config.without("free"), "now", "in the run")
        if run.record["fingerprint"] != self.fingerprint:
            changed = "; ".join(filter(None, ["the corpus (--data_path or --init_from) differs", changed]))
        if changed:
            raise UserError(f"{self.path} holds another run: {changed}. Match it, or give a new --save_path.")
        return run.result()

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"Cannot write to the run folder {self.path}: {error.strerror}.") from None


def as_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()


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
