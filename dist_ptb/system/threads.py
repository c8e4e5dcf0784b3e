"""Threads: ones that can be abandoned, and ones that do not interrupt."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress


def in_background[Result](work: Callable[[], Result]) -> Future[Result]:
    """Unlike an executor's thread, this one does not hold up the program's exit."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextmanager
def batch_scheduling() -> Iterator[None]:
    """Threads started in here get Linux's SCHED_BATCH policy, so they do not preempt another when they wake.

    On a busy core, Gloo's socket thread otherwise preempts the holder of a lock, and then spins on that lock.
    """
    with ExitStack() as restoring:
        with suppress(AttributeError, OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restoring.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
