"""dist_ptb's own training loop, assembled as `train` assembles it, with no run folder."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from dist_ptb.distributed.launchers import find_launcher
from dist_ptb.distributed.worker import joined
from dist_ptb.store.checkpoints import Progress
from dist_ptb.tasks.listing import task_class
from dist_ptb.training.request import Request

_OPEN = ExitStack()  # A benchmark's worker is one until it is killed.


def make_loop(given: dict[str, Any], data: Any = None) -> Any:
    request = Request.checked(given, data)
    group = _OPEN.enter_context(joined(request.process, find_launcher()))
    from dist_ptb.training import assembly
    from dist_ptb.training.console import Console
    from dist_ptb.training.loop import Loop

    task = task_class(request.task(None))(request.settings(None), data)
    stepper = assembly.build_stepper(group, task, assembly.agree(group, task, task.fingerprint()))
    return Loop(stepper, group, None, Console(speaks=False), Progress())


def running(loop: Any) -> Callable[[int], float]:
    """In blocks, with the workers' votes between them."""

    def run(count: int) -> float:
        last = loop.progress.step + count
        while loop.progress.step < last:
            loop.take_block(last)
        return loop.progress.recent_loss

    return run


def build(case: dict[str, Any]) -> Callable[[int], float]:
    return running(make_loop(case["settings"] | {"precision": case["precision"]}))
