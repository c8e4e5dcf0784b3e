"""A run in an object store is written to a working copy in the cache, and sent from there while training goes on.

Files are sent in an order that leaves a run which can be resumed, wherever the sending stops.
"""

import os
import secrets
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dist_ptb.errors import Failure, UserError
from dist_ptb.store.checkpoints import SUBFOLDER
from dist_ptb.store.run import LOCK
from dist_ptb.system.files import PARTIAL, cache_folder
from dist_ptb.system.object_store import StoreFolder, Url
from dist_ptb.system.streams import warn

_RETRY_SECONDS = 2


class _File(NamedTuple):
    """Held open for as long as its snapshot, so that it can be sent after a newer checkpoint has replaced it."""

    content: BinaryIO
    size: int
    changed_at: int


_Snapshot = dict[str, _File]


class TakenOver(UserError):
    """A store has no locks. The job that starts last takes the run, since the other may be dead."""


class Uploader:
    def __init__(self, url: Url) -> None:
        self.store, self.copy = StoreFolder(url), cache_folder("runs", url)
        self._token = secrets.token_hex(8).encode()
        self._sent: dict[str, tuple[int, int] | None] = {}  # What the store holds. None: an unknown version of it
        self._waiting: _Snapshot | None = None
        self._changed = threading.Condition()
        self._failing_since: float | None = None
        self._taken_over: TakenOver | None = None
        self._is_sending = self._is_closed = False

    def open(self) -> None:
        """Takes the run, and makes the copy equal to it. The caller has locked the copy."""
        last_writer = self._last_writer()
        is_ahead = (
            "config.json" in self.store.names() and bool(last_writer) and last_writer == (self.copy / LOCK).read_bytes()
        )
        if is_ahead:  # The last job ran here, and may have ended before it had sent everything.
            self._token = last_writer
        else:
            (self.copy / LOCK).write_bytes(b"")
            self._empty_copy()
            self.store.write(LOCK, self._token)
        self._sent = {name: None for name in self.store.versions() if name not in ("", LOCK)}
        if is_ahead:
            self._send(self._snapshot())
        else:
            self.store.download({name: self.copy / name for name in self._sent})
            self._sent = {name: file[1:] for name, file in self._snapshot().items()}
            (self.copy / LOCK).write_bytes(self._token)
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def remove_discarded(self) -> None:
        """What a new start has deleted goes at once: a result or a checkpoint from a future that is being replaced."""
        for name in sorted(self._sent.keys() - self._snapshot().keys(), key=_turn, reverse=True):
            self.store.remove(name)
            del self._sent[name]

    def submit(self) -> None:
        """The copy as it is now is sent in the background, unless a later state of it comes first."""
        if self._taken_over:
            raise self._taken_over
        with self._changed:
            self._waiting = self._snapshot()
            self._changed.notify_all()

    def wait(self, patience: float) -> bool:
        """Whether everything has been sent. It gives up once the store has been failing for `patience` seconds."""
        started = time.monotonic()
        with self._changed:
            while (self._waiting is not None or self._is_sending) and not (self._taken_over or self._is_closed):
                if self._failing_since and time.monotonic() - max(self._failing_since, started) > patience:
                    break
                self._changed.wait(0.2)
            if self._taken_over:
                raise self._taken_over
            return self._waiting is None and not self._is_sending

    def close(self) -> None:
        """The copy stays if it has anything that the store lacks."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            if self._sent == {name: file[1:] for name, file in self._snapshot().items()}:
                (self.copy / LOCK).write_bytes(b"")
                self._empty_copy()

    def _keep_sending(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting is not None or self._is_closed)
                if self._is_closed or self._waiting is None:
                    return
                snapshot, self._waiting, self._is_sending = self._waiting, None, True
            is_sent = self._try_to_send(snapshot)
            with self._changed:
                self._waiting = self._waiting if is_sent or self._waiting is not None else snapshot
                self._is_sending = False
                self._changed.notify_all()
            if self._taken_over:
                return
            if not is_sent:
                time.sleep(_RETRY_SECONDS)

    def _try_to_send(self, snapshot: _Snapshot) -> bool:
        try:
            self._send(snapshot)
        except TakenOver as error:
            self._taken_over = error
            return False
        except (Failure, OSError) as error:  # Credentials that have run out may be renewed too.
            if not self._failing_since:
                warn(f"{error} The run goes on in {self.copy}, and is sent when the store is back.")
                self._failing_since = time.monotonic()
            return False
        if self._failing_since:
            warn(f"The store is back, and {self.store.path} has caught up.")
            self._failing_since = None
        return True

    def _send(self, snapshot: _Snapshot) -> None:
        changed = [name for name, file in snapshot.items() if self._sent.get(name) != file[1:]]
        for name in [*sorted(changed, key=_turn), *(self._sent.keys() - snapshot.keys())]:
            if self._is_closed:
                return
            if self._last_writer() != self._token:
                raise TakenOver(f"Another job has taken over {self.store.path}. This one's work is in {self.copy}.")
            if file := snapshot.get(name):
                self._sent[name] = None  # A request that fails may have arrived all the same.
                file.content.seek(0)
                self.store.write(name, file.content.read(file.size))
                self._sent[name] = file[1:]
            else:
                self.store.remove(name)
                del self._sent[name]

    def _last_writer(self) -> bytes:
        with suppress(FileNotFoundError):
            return self.store.read(LOCK)
        return b""

    def _snapshot(self) -> _Snapshot:
        snapshot = {}
        for path in self.copy.rglob("*"):
            if path.is_file() and path.name != LOCK and not path.name.endswith(PARTIAL):
                file = path.open("rb")
                status = os.fstat(file.fileno())
                snapshot[str(path.relative_to(self.copy))] = _File(file, status.st_size, status.st_mtime_ns)
        return snapshot

    def _empty_copy(self) -> None:
        for path in self.copy.iterdir():
            if path.name != LOCK:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def _turn(name: str) -> tuple[int, str]:
    """The settings make it a run, a checkpoint needs the logs up to its step, and the result says that it is over."""
    return {"config.json": 0, SUBFOLDER: 2, "result.json": 3}.get(name.partition("/")[0], 1), name
