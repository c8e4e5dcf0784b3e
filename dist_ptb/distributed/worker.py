"""Becoming a worker: starting TensorFlow, hearing signals and joining the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dist_ptb.distributed.launchers import Launcher
from dist_ptb.distributed.signals import Signals
from dist_ptb.settings.trainer import ProcessSettings
from dist_ptb.system.runtime import keep_compiled_programs, start_tensorflow

if TYPE_CHECKING:
    from dist_ptb.distributed.group import Group


@contextmanager
def joined(settings: ProcessSettings, launcher: Launcher) -> Iterator[Group]:
    threads = settings.threads or launcher.threads()
    with Signals() as signals, launcher.attached(signals):
        if settings.compile_cache:
            keep_compiled_programs(settings.compile_cache)
        start_tensorflow(threads, max(min(threads, 8), settings.cpu_replicas, settings.num_gpus))
        # These import TensorFlow, which reads its environment once.
        from dist_ptb.distributed.group import Group
        from dist_ptb.distributed.selection import join

        with Group(join(settings, launcher, threads), settings.peer_timeout, signals) as group:
            signals.defer()
            yield group
