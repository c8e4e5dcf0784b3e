"""The Python interface: `train` a run, and `load` one to use it."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from dist_ptb.engines.launcher import read_launch, relay_termination
from dist_ptb.files import pinned
from dist_ptb.presets import configure
from dist_ptb.runtime import start_tensorflow, usable_cores
from dist_ptb.signals import Signals
from dist_ptb.store.run import Run
from dist_ptb.tasks import task_module


def train(**settings: Any) -> dict[str, Any]:
    """Trains or resumes a run. The settings are the flags of `dist_ptb.train`.

    Returns what result.json holds, and the run folder as `save_path`.
    """
    given = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
    config, launch = configure(given), read_launch()
    if config.init_from:  # The command that resumes must name this run, not whichever is latest by then.
        given["init_from"] = str(pinned(config.init_from))
        config = replace(config, init_from=given["init_from"])
    threads = config.threads or max(1, usable_cores() // launch.local_size)
    command = ["python", "-m", "dist_ptb.train"]
    with ExitStack() as stack:
        signals = stack.enter_context(Signals())
        if launch.launcher == "horovodrun":
            stack.enter_context(relay_termination())
            command = ["horovodrun", "-np", str(launch.size), *command]
        start_tensorflow(threads, max(min(threads, 8), config.cpu_replicas))
        # These import TensorFlow, which reads its environment once.
        from dist_ptb.engines.group import Group
        from dist_ptb.engines.selection import join
        from dist_ptb.training.session import Session

        group = stack.enter_context(Group(join(config, launch), config.peer_timeout, signals))
        signals.defer()
        return Session(config, given, group, threads, command).run()


def load(run: str | Path, task: str | None = None) -> Any:
    """The best checkpoint of a run, as a `LanguageModel`, a `Translator` or a `Forecaster`.

    With `task`, a run of any other task is refused.
    """
    opened = Run(run).require(task) if task else Run(run)
    checkpoint = opened.checkpoints.best()
    start_tensorflow()
    return task_module(opened.config.task, "model").load(opened, checkpoint)
