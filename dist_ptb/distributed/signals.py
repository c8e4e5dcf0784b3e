"""Signals that stop a run, turned into votes so that every worker stops at the same step."""

import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import Any

from dist_ptb.errors import Stopped

# A closed terminal sends SIGHUP, and Slurm warns of its time limit with SIGUSR1.
UNLESS_IGNORED = (signal.SIGHUP, signal.SIGUSR1)
STOPPING = (signal.SIGTERM, signal.SIGINT, *UNLESS_IGNORED)


class Signals:
    """A context in which a signal stops the program at once, until `defer` is called."""

    def __init__(self) -> None:
        self._received: set[int] = set()
        self._deferred = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Signals:
        self._install()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def defer(self) -> None:
        self._deferred = True
        self._install()  # MultiWorkerMirroredStrategy replaces the handler of SIGTERM.

    def request_stop(self, number: int) -> None:
        """From any thread, as if that signal had come."""
        self._received.add(number)
        if not self._deferred and self._previous:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    @property
    def votes(self) -> dict[str, bool]:
        return {number.name: number in self._received for number in STOPPING}

    def _install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in STOPPING:
                if number not in UNLESS_IGNORED or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup
                    self._previous.setdefault(number, signal.signal(number, self._receive))

    def _receive(self, number: int, _: object) -> None:
        if not self._deferred:
            raise Stopped(number)
        self._received.add(number)


def companion(program: str) -> subprocess.Popen[bytes]:
    """A small Python child that ignores Ctrl-C. Its input is closed when its context is left, or this process ends."""
    prelude = "import os, select, signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
    return subprocess.Popen([sys.executable, "-ISc", prelude + program], stdin=subprocess.PIPE)


def stop_if_voted(votes: Mapping[str, int]) -> None:
    for number in STOPPING:
        if votes[number.name]:
            raise Stopped(number)
