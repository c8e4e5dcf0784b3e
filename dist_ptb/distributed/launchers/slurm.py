"""Workers of Slurm's `srun`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dist_ptb.distributed.launchers.base import Launcher, Scheduler
from dist_ptb.distributed.rendezvous import swap_addresses


@dataclass(frozen=True)
class Srun(Scheduler):
    name = "srun"

    first_node: str = ""
    step: str = ""  # Tells it from every other job's steps

    @classmethod
    def parse(cls, environment: Mapping[str, str]) -> Launcher | None:
        # A lone batch script has the job's variables but not a step's.
        if environment.get("SLURM_STEP_NUM_TASKS", "1") == "1" or _is_alone_in_a_shell(environment):
            return None
        rank, size, local_rank, node, cores = (
            int(environment[f"SLURM_{name}"])
            for name in ("PROCID", "STEP_NUM_TASKS", "LOCALID", "NODEID", "CPUS_ON_NODE")
        )
        local_size = _tasks_by_node(environment["SLURM_STEP_TASKS_PER_NODE"])[node]
        host_gpus = int(environment.get("SLURM_GPUS_ON_NODE", "0"))
        first_node = _first_name(environment["SLURM_STEP_NODELIST"])
        step = f"{environment['SLURM_JOB_ID']}.{environment['SLURM_STEP_ID']}"
        return cls(rank, size, local_rank, local_size, cores, host_gpus, first_node, step)

    def addresses(self) -> tuple[str, ...]:
        host = "127.0.0.1" if self.local_size == self.size else self.first_node
        return swap_addresses(host, self.step, self.rank, self.size)


def _is_alone_in_a_shell(environment: Mapping[str, str]) -> bool:
    """With --pty, only one task has the shell. But all that is started from there inherits SLURM_PTY_PORT.

    The tasks of a further srun differ in that Slurm gives each a pipe to read, and not a terminal or /dev/null.
    """
    tasks_input = f"/proc/{environment.get('SLURM_TASK_PID')}/fd/0"
    return "SLURM_PTY_PORT" in environment and not Path(tasks_input).is_fifo()


def _tasks_by_node(text: str) -> list[int]:
    """From a list such as 2(x3),1."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]


def _first_name(nodes: str) -> str:
    """From a list such as rack[2-3]-gpu[07,09-12],login."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]
