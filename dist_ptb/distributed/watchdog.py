"""Notices a silent worker. Nothing can interrupt a collective, so each waits on a thread that can be left."""

import atexit
import os
import signal
import subprocess
from collections.abc import Callable
from concurrent.futures import wait

import tensorflow as tf

from dist_ptb.distributed.engine import Engine
from dist_ptb.distributed.signals import companion
from dist_ptb.errors import PeerLost
from dist_ptb.system.threads import in_background

_TICK = 0.25
_EXIT_SECONDS = 10


class Watchdog:
    def __init__(self, engine: Engine, timeout: float) -> None:
        self.engine, self.timeout = engine, timeout

    def call[Result](
        self, work: Callable[[], Result], allowance: float = 0, is_compiling: Callable[[], bool] = lambda: False
    ) -> Result:
        """Does `work`, which holds a collective and may take `allowance` seconds itself.

        Compiling may take any time. Meanwhile only the engine's own heartbeats can find a worker lost.
        """
        if self.engine.size == 1:
            return work()
        future, waited = in_background(work), 0.0
        # Ticks are counted, not the clock, so that suspending the whole job does not trip it.
        while not wait([future], _TICK).done:
            waited = 0.0 if is_compiling() else waited + _TICK
            if waited > self.timeout + allowance:
                raise _lost(f"no answer for {waited:.0f} seconds")
        try:
            return future.result()
        except tf.errors.OpError as error:
            if not self.engine.lost_a_peer(error):
                raise
            raise _lost(f"its connection failed ({type(error).__name__})") from None


def killed_after(seconds: float, message: str) -> subprocess.Popen[bytes]:
    """A context for a wait that holds the interpreter lock, which only another process can end."""
    return companion(
        f"if not select.select([0], [], [], {seconds})[0]:\n"
        f"    print({message!r}, file=sys.stderr, flush=True); os.kill({os.getpid()}, signal.SIGKILL)"
    )


def _lost(how: str) -> PeerLost:
    # The engines' exit handlers may wait for the lost worker. This bounds that, once the program chooses to exit.
    atexit.register(signal.alarm, _EXIT_SECONDS)
    return PeerLost(f"Lost a peer: {how}.")
