"""Waits for all the workers of a job, before an engine does.

TensorFlow's own wait holds the interpreter lock, so no deadline or signal could end it. It also takes
whatever answers at a peer's address for that peer, even a worker left over from the job's last start.
"""

import re
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from dist_ptb.distributed.addresses import endpoint, is_loopback, joined_address, listening
from dist_ptb.errors import Failure

_PAUSE_SECONDS = 0.1
_ANSWER_SECONDS = 2


class Meeting:
    """A context that holds this worker's port, which the engine then takes over."""

    def __init__(self, addresses: tuple[str, ...], rank: int, timeout: float) -> None:
        self._addresses, self._rank, self._size = addresses, rank, len(addresses)
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self.is_on_loopback = all(is_loopback(endpoint(address)[0]) for address in addresses)
        host, self.port = endpoint(addresses[rank])
        try:
            self.listener = listening(host if self.is_on_loopback else "", self.port)
        except (OSError, OverflowError) as error:
            raise Failure(f"Cannot listen on port {self.port}: {error}") from None

    def __enter__(self) -> Meeting:
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.close()

    def call_roll(self) -> None:
        """Returns when every worker has come."""
        if self._rank == 0:
            self._take_roll(self.listener)
        else:
            self._answer_roll()

    def numeric_addresses(self) -> list[str]:
        """So that TensorFlow needs no name server."""
        return [self._numeric_address(rank) for rank in range(self._size)]

    def reach(self, rank: int) -> socket.socket:
        return self._patiently(rank, lambda: self._connect(rank))

    def _numeric_address(self, rank: int) -> str:
        def ask() -> str:
            # A peer that is handing its port to the engine resets the connections that it has not accepted.
            with self._connect(rank) as connection:
                return joined_address(*connection.getpeername()[:2])

        return f"127.0.0.1:{self.port}" if rank == self._rank else self._patiently(rank, ask)

    def _patiently[Result](self, rank: int, attempt: Callable[[], Result]) -> Result:
        while True:
            with suppress(OSError, UnicodeError):
                return attempt()
            self.check_deadline(rank)
            time.sleep(_PAUSE_SECONDS)

    def _take_roll(self, held: socket.socket) -> None:
        """Tells each caller a rank that has not called yet, or 0, until all have been told 0."""
        absent = set(range(1, self._size))
        untold = set(absent)
        held.settimeout(_PAUSE_SECONDS)
        while untold:
            self.check_deadline(*sorted(absent or untold))
            with suppress(OSError), held.accept()[0] as caller:
                rank = hear(caller, _ANSWER_SECONDS)
                absent.discard(rank)
                tell(caller, min(absent, default=0))
                if not absent:
                    untold.discard(rank)

    def _answer_roll(self) -> None:
        while True:
            awaited = 0
            with suppress(OSError, UnicodeError), self._connect(0) as chief:
                tell(chief, self._rank)
                # Rank 0 says 0 only once, so hanging up early could miss it.
                if not (awaited := hear(chief, max(self._deadline - time.monotonic(), _ANSWER_SECONDS))):
                    return
            self.check_deadline(awaited % self._size)
            time.sleep(_PAUSE_SECONDS)

    def check_deadline(self, *awaited: int) -> None:
        if time.monotonic() > self._deadline:
            others = f", and {len(awaited) - 1} more have not come" if awaited[1:] else ""
            problem = f"{self._addresses[awaited[0]]} {self._problem(awaited[0])}{others}"
            raise Failure(f"Gave up after --join_timeout={self._timeout:g} seconds: {problem}.")

    def _problem(self, rank: int) -> str:
        try:
            self._connect(rank).close()
        except socket.gaierror, UnicodeError:  # A pod's name comes with the pod.
            return "does not resolve"
        except OSError:
            return "does not answer"
        return "is open, but has not joined this job"

    def _connect(self, rank: int) -> socket.socket:
        return socket.create_connection(endpoint(self._addresses[rank]), _ANSWER_SECONDS)


def tell(connection: socket.socket, rank: int) -> None:
    connection.sendall(b"dist_ptb %d\n" % rank)


def hear(connection: socket.socket, seconds: float) -> int:
    connection.settimeout(seconds)
    if not (said := re.fullmatch(rb"dist_ptb (\d+)\n", _line(connection))):
        raise ConnectionError("not a worker that waits for its peers")
    return int(said[1])


def _line(connection: socket.socket) -> bytes:
    """Byte by byte, since what follows it may be an engine's."""
    line = b""
    while len(line) < 32 and not line.endswith(b"\n") and (byte := connection.recv(1)):
        line += byte
    return line
