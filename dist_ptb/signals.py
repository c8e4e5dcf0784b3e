"""SIGTERM and Ctrl-C, turned into votes so that every worker stops at the same step."""

import signal
import threading
from collections.abc import Sequence
from typing import Any

from dist_ptb.errors import Stopped

STOPPING = (signal.SIGTERM, signal.SIGINT)


class Signals:
    """A context in which a signal stops the program at once, until `defer` is called."""

    def __init__(self) -> None:
        self._received: set[int] = set()
        self._deferred = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Signals":
        self._install()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def defer(self) -> None:
        self._deferred = True
        self._install()  # MultiWorkerMirroredStrategy replaces the handler of SIGTERM.

    @property
    def votes(self) -> list[bool]:
        return [number in self._received for number in STOPPING]

    def _install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in STOPPING:
                self._previous.setdefault(number, signal.signal(number, self._receive))

    def _receive(self, number: int, _: object) -> None:
        if not self._deferred:
            raise Stopped(number)
        self._received.add(number)


def stop_if_voted(votes: Sequence[float]) -> None:
    for number, count in zip(STOPPING, votes, strict=True):
        if count:
            raise Stopped(number)
