"""Ends a worker whose peer has gone silent. Nothing can interrupt a collective that waits."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from dist_ptb.engines.base import Engine
from dist_ptb.errors import PeerLost

_TICK = 0.25
_REMEDY = "Start the same command again to resume from the last checkpoint."


class Watchdog:
    def __init__(self, engine: Engine, timeout: float) -> None:
        self.engine, self.timeout = engine, timeout
        self._wait: list[float] | None = None  # The current wait's limit, and its length so far
        self.closed = threading.Event()
        if engine.size > 1:
            threading.Thread(target=self._watch, daemon=True).start()

    @contextmanager
    def waiting(self, allowance: float = 0) -> Iterator[None]:
        """Wraps a call that holds a collective. `allowance` is for the call's own work."""
        self._wait = [self.timeout + allowance, 0]
        try:
            yield
        except tf.errors.OpError as error:
            if self.engine.size == 1 or not self.engine.lost_a_peer(error):
                raise
            raise PeerLost(f"Lost a peer: its connection failed ({type(error).__name__}). {_REMEDY}") from error
        finally:
            self._wait = None

    def _watch(self) -> None:
        # Ticks are counted, not the clock, so that suspending the whole job does not trip it.
        while not self.closed.wait(_TICK):
            if wait := self._wait:
                wait[1] += _TICK
                if wait[1] > wait[0]:
                    message = f"Lost a peer: no answer for {wait[0]:.0f} seconds. {_REMEDY}"
                    print(message, file=sys.stderr, flush=True)
                    os._exit(PeerLost.exit_code)
