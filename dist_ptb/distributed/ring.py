"""An engine that sums around a ring of plain sockets.

TensorFlow's server listens on every interface, runs any graph that it is sent, and cannot start once a
program has built a model. This serves where one of those rules it out. It moves numbers and nothing else.
"""

import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.distributed.engine import Devices, Engine
from dist_ptb.distributed.launchers import Launcher
from dist_ptb.distributed.meeting import Meeting, hear, tell

_HEARTBEAT_SECONDS = 0.5


class RingEngine(Engine):
    """Numbers travel to the next rank. Heartbeats travel back along the same connection."""

    def __init__(self, launcher: Launcher, devices: Devices, meeting: Meeting, peer_timeout: float) -> None:
        super().__init__("ring", devices, launcher.rank, launcher.size)
        self._timeout, self._is_broken = peer_timeout, False
        with meeting:
            meeting.call_roll()
            # Rank 0's port may still be taking the roll, so the ring is closed link by link, starting from it.
            if self.rank == 0:
                self._next = _greet(meeting, self.rank, 1)
            self._previous = _accept(meeting, (self.rank - 1) % self.size)
            if self.rank != 0:
                self._next = _greet(meeting, self.rank, (self.rank + 1) % self.size)
        for connection in self._next, self._previous:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setblocking(False)
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        if not meeting.is_on_loopback:
            self.exposure = "the workers' connections cross the network"

    def lost_a_peer(self, error: tf.errors.OpError) -> bool:
        return self._is_broken

    def sum(self, vectors: list[tf.Tensor], name: str) -> list[tf.Tensor]:
        return self._through_one_device(vectors, lambda vector: self._on_host(self._all_reduce, vector, vector.shape))

    def sum_parts(self, parts: tf.Tensor, name: str) -> tf.Tensor:
        return self._on_host(lambda rows: self._reduce_scatter(list(rows.copy())), parts, parts.shape[1:])

    def gather(self, part: tf.Tensor, name: str) -> tf.Tensor:
        def gathered(own: np.ndarray) -> np.ndarray:
            rows = np.empty((self.size, len(own)), own.dtype)
            rows[self.rank] = own
            self._all_gather(list(rows))
            return rows

        return self._on_host(gathered, part, (self.size, *part.shape))

    def _on_host(self, exchange: Callable[[np.ndarray], np.ndarray], tensor: tf.Tensor, shape: Any) -> tf.Tensor:
        """TensorFlow runs such functions in the order in which they were traced, so every worker's is the same."""

        def guarded(array: np.ndarray) -> np.ndarray:
            try:
                return exchange(array)
            except OSError:
                self._is_broken = True
                self._next.close()  # The neighbours then fail too, and so on around the ring.
                self._previous.close()
                raise

        with tf.device("/device:CPU:0"):
            return tf.ensure_shape(tf.numpy_function(guarded, [tensor], tensor.dtype), shape)

    def _all_reduce(self, vector: np.ndarray) -> np.ndarray:
        total = vector.copy()
        parts = np.array_split(total, self.size)
        self._reduce_scatter(parts)
        self._all_gather(parts)
        return total

    def _reduce_scatter(self, parts: list[np.ndarray]) -> np.ndarray:
        """Each part is added up, in place, on its way around the ring to the rank of its own number."""
        for turn in range(1, self.size):
            part = parts[self.rank - turn - 1]
            part += self._pass_on(parts[self.rank - turn], np.empty_like(part))
        return parts[self.rank]

    def _all_gather(self, parts: list[np.ndarray]) -> None:
        for turn in range(self.size - 1):
            self._pass_on(parts[self.rank - turn], parts[self.rank - turn - 1])

    def _pass_on(self, outgoing: np.ndarray, incoming: np.ndarray) -> np.ndarray:
        """Sends and receives at once, since both may be larger than the sockets' buffers."""
        unsent, unfilled = outgoing.view(np.uint8).data, incoming.view(np.uint8).data
        silence, next_has_left = 0.0, False
        while unsent or unfilled:
            poll = select.poll()
            if not next_has_left:
                poll.register(self._next, select.POLLIN | (select.POLLOUT if unsent else 0))
            if unfilled:
                poll.register(self._previous, select.POLLIN)
            events = dict(poll.poll(1000 * _HEARTBEAT_SECONDS))
            silence = 0.0 if events else silence + _HEARTBEAT_SECONDS
            if silence > self._timeout:
                raise TimeoutError("the next worker is silent")
            if events.get(self._next.fileno(), 0) & ~select.POLLOUT:
                next_has_left = not self._hear_heartbeats()  # It may, once it has all of the job's last sum.
            if unsent and next_has_left:
                raise ConnectionError("the next worker has gone")
            if events.get(self._next.fileno(), 0) & select.POLLOUT and unsent:
                unsent = unsent[self._next.send(unsent) :]
            if self._previous.fileno() in events:
                received = self._previous.recv_into(unfilled)
                if not received:
                    raise ConnectionError("the previous worker has gone")
                unfilled = unfilled[received:]
        return incoming

    def _hear_heartbeats(self) -> bool:
        with suppress(ConnectionError):
            return bool(self._next.recv(4096))
        return False

    def _send_heartbeats(self) -> None:
        while not self._is_broken:
            with suppress(OSError):
                self._previous.send(b".")
            time.sleep(_HEARTBEAT_SECONDS)


def _greet(meeting: Meeting, rank: int, neighbour: int) -> socket.socket:
    connection = meeting.reach(neighbour)
    tell(connection, rank)
    return connection


def _accept(meeting: Meeting, rank: int) -> socket.socket:
    meeting.listener.settimeout(_HEARTBEAT_SECONDS)
    while True:
        meeting.check_deadline(rank)
        with suppress(OSError):
            caller = meeting.listener.accept()[0]
            if hear(caller, 5) == rank:
                return caller
