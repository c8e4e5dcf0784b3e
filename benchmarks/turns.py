"""Jobs that start once and then take short turns, so that a change in the machine's speed falls on all alike."""

import json
import os
import signal
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.report import serving
from harness.jobs import Job, wait_until

CORES = sorted(os.sched_getaffinity(0))
PATIENCE_SECONDS = 3600  # A stopped job must not take its own wait for a lost peer.
Case = dict[str, Any]
Measures = list[dict[str, float]]  # For each case, the seconds and bytes of a step


class Turns(ExitStack):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder
        self._jobs: dict[Any, Job] = {}

    def add(
        self, name: Any, start: Callable[..., Job], launcher: str, module: str, cases: list[Case], workers: int = 2
    ) -> None:
        """Starts workers, and returns when they have warmed up. Under a launcher, each is pinned to a core."""
        patient = (case | {"settings": case["settings"] | {"peer_timeout": PATIENCE_SECONDS}} for case in cases)
        serve = [*serving(module), *map(json.dumps, patient)]
        pinning = ["env", f"HOROVOD_GLOO_TIMEOUT_SECONDS={PATIENCE_SECONDS}", "taskset", "--cpu-list"]
        lines = [[*pinning, str(CORES[rank % len(CORES)]), *serve] if launcher else serve for rank in range(workers)]
        job = self.enter_context(start(launcher, lines, Path(tempfile.mkdtemp(dir=self._folder)) / "job"))
        self._jobs[name] = job
        _stop_after(job, 1)

    def medians(self, rounds: int) -> dict[Any, Measures]:
        for turn in range(2, rounds + 2):
            for job in self._jobs.values():
                for rank in range(job.size):
                    job.send(rank, signal.SIGCONT)
                _stop_after(job, turn)
        return {
            name: [
                {key: statistics.median(turn[key] for turn in case) for key in case[0]}
                for case in zip(*_turns(job, 0)[1:], strict=True)
            ]
            for name, job in self._jobs.items()
        }


def _turns(job: Job, rank: int) -> list[Measures]:
    lines = job.output(rank).splitlines()
    return [json.loads(line) for line in lines if line.startswith('[{"seconds"') and line.endswith("]")]


def _stop_after(job: Job, turns: int) -> None:
    """An idle Horovod worker still polls, and would slow whichever job has its turn."""
    for rank in range(job.size):
        wait_until(lambda rank=rank: len(_turns(job, rank)) == turns or job.has_ended(rank), 600)
        if job.has_ended(rank):
            sys.exit(job.output(rank))
    for rank in range(job.size):
        job.send(rank, signal.SIGSTOP)


def race(folder: str, trainers: dict[str, tuple[str, Case]], rounds: int = 9) -> dict[str, float]:
    """The median seconds of a step, for each trainer alone on all the cores."""
    with Turns(folder) as turns:
        for name, (module, case) in trainers.items():
            turns.add(name, Job, "", module, [case], workers=1)
        return {name: measures[0]["seconds"] for name, measures in turns.medians(rounds).items()}
