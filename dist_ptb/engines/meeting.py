"""Waits for all the workers of a `tf.distribute` job, before TensorFlow does.

TensorFlow's own wait holds the interpreter lock, so no deadline or signal could end it. It also takes
whatever answers at a peer's address for that peer, even a worker left over from the job's last start.
"""

import re
import socket
import time
from contextlib import suppress

from dist_ptb.engines.launcher import Launch
from dist_ptb.errors import Failure

_PAUSE_SECONDS = 0.1
_ANSWER_SECONDS = 2


class Meeting:
    def __init__(self, launch: Launch, timeout: float) -> None:
        self._launch, self._timeout, self._deadline = launch, timeout, time.monotonic() + timeout

    def attend(self) -> list[str]:
        """Returns each worker's numeric address, so that TensorFlow needs no name server.

        This worker's port, which TensorFlow then takes over, is held meanwhile.
        """
        own, port = self._launch.rank, self._endpoint(self._launch.rank)[1]
        with _listening(port) as held:
            if own == 0:
                self._call_roll(held)
            else:
                self._answer_roll()
            return [f"127.0.0.1:{port}" if rank == own else self._find(rank) for rank in range(self._launch.size)]

    def _call_roll(self, held: socket.socket) -> None:
        """Tells each caller a rank that has not called yet, or 0, until all have been told 0."""
        absent = set(range(1, self._launch.size))
        untold = set(absent)
        held.settimeout(_PAUSE_SECONDS)
        while untold:
            self._check_deadline(*sorted(absent or untold))
            with suppress(OSError), held.accept()[0] as caller:
                rank = _hear(caller, _ANSWER_SECONDS)
                absent.discard(rank)
                _tell(caller, min(absent, default=0))
                if not absent:
                    untold.discard(rank)

    def _answer_roll(self) -> None:
        while True:
            awaited = 0
            with suppress(OSError, UnicodeError), self._connect(0) as chief:
                _tell(chief, self._launch.rank)
                # Rank 0 says 0 only once, so hanging up early could miss it.
                if not (awaited := _hear(chief, max(self._deadline - time.monotonic(), _ANSWER_SECONDS))):
                    return
            self._check_deadline(awaited % self._launch.size)
            time.sleep(_PAUSE_SECONDS)

    def _find(self, rank: int) -> str:
        while True:
            with suppress(OSError, UnicodeError), self._connect(rank) as peer:
                host, port = peer.getpeername()[:2]
                return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            self._check_deadline(rank)
            time.sleep(_PAUSE_SECONDS)

    def _check_deadline(self, *awaited: int) -> None:
        if time.monotonic() > self._deadline:
            others = f", and {len(awaited) - 1} more have not come" if awaited[1:] else ""
            problem = f"{self._launch.addresses[awaited[0]]} {self._problem(awaited[0])}{others}"
            raise Failure(f"Gave up after --join_timeout={self._timeout:g} seconds: {problem}.")

    def _problem(self, rank: int) -> str:
        try:
            self._connect(rank).close()
        except (socket.gaierror, UnicodeError):  # A pod's name comes with the pod.
            return "does not resolve"
        except OSError:
            return "does not answer"
        return "is open, but has not joined this job"

    def _connect(self, rank: int) -> socket.socket:
        return socket.create_connection(self._endpoint(rank), _ANSWER_SECONDS)

    def _endpoint(self, rank: int) -> tuple[str, int]:
        host, port = self._launch.addresses[rank].rsplit(":", 1)
        return host.strip("[]"), int(port)


def _listening(port: int) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    try:
        family = socket.AF_INET6 if both else socket.AF_INET
        return socket.create_server(("", port), family=family, backlog=4096, dualstack_ipv6=both)
    except (OSError, OverflowError) as error:
        raise Failure(f"Cannot listen on port {port}: {error}") from None


def _tell(connection: socket.socket, rank: int) -> None:
    connection.sendall(b"dist_ptb %d\n" % rank)


def _hear(connection: socket.socket, seconds: float) -> int:
    connection.settimeout(seconds)
    if not (said := re.fullmatch(rb"dist_ptb (\d+)\n", connection.recv(32))):
        raise ConnectionError("not a worker that waits for its peers")
    return int(said[1])
