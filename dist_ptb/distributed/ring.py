"""An engine that sums around a ring of plain sockets.

TensorFlow's server listens on every interface, runs any graph that it is sent, and cannot start once a
program has built a model. This serves where one of those rules it out. It moves numbers and nothing else.
"""

import select
import socket
import threading
import time
from contextlib import suppress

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
        def over_workers(vector: tf.Tensor) -> tf.Tensor:
            with tf.device("/device:CPU:0"):
                return tf.ensure_shape(tf.numpy_function(self._all_reduce, [vector], vector.dtype), vector.shape)

        return self._through_one_device(vectors, over_workers)

    def _all_reduce(self, vector: np.ndarray) -> np.ndarray:
        """Each part is added up on its way once around the ring, and copied on its second."""
        total = vector.copy()
        parts = np.array_split(total, self.size)
        try:
            for turn in range(2 * self.size - 2):
                outgoing, part = parts[(self.rank - turn) % self.size], parts[(self.rank - turn - 1) % self.size]
                if turn < self.size - 1:
                    part += self._pass_on(outgoing, np.empty_like(part))
                else:
                    self._pass_on(outgoing, part)
        except OSError:
            self._is_broken = True
            self._next.close()  # The neighbours then fail too, and so on around the ring.
            self._previous.close()
            raise
        return total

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
