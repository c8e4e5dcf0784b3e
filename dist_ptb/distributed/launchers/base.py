"""All that the trainer knows of a launcher."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

from dist_ptb.distributed.signals import Signals
from dist_ptb.errors import UserError
from dist_ptb.system.resources import usable_cores
from dist_ptb.system.shares import share


@dataclass(frozen=True)
class Launcher:
    """None at all, which the others extend."""

    name: ClassVar[str] = "no launcher"
    engines: ClassVar[tuple[str, ...]] = ()  # That can join its workers, the usual one first
    starts_all_workers: ClassVar[bool] = True  # At once, so that none is ever restarted alone
    chooses_gpus: ClassVar[bool] = False  # Whether CUDA_VISIBLE_DEVICES may be its choice, and not the user's

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    def addresses(self) -> tuple[str, ...]:
        """A host:port for each worker, by rank. It may wait for the others."""
        return ()

    def keeps_to_loopback(self, strategy: str) -> bool:
        """Whether the job is on one host, and should open nothing to the network."""
        return True

    def exposure(self) -> str:
        """What the launcher itself opens to the network."""
        return ""

    def threads(self) -> int:
        return max(1, usable_cores() // self.local_size)

    def own_gpus(self, gpus: list[Any]) -> list[Any]:
        return gpus

    def require_run_folder(self, save_path: str, holds_run: bool) -> None:
        """Refuses a folder in which its own restarts would not find the run."""

    def command(self, words: list[str]) -> list[str] | None:
        """The command that starts the whole job with `words` as each worker, if there is such a thing."""
        return words

    def attached(self, signals: Signals) -> Any:
        """A context in which the launcher's own stop reaches `signals`."""
        return nullcontext()


@dataclass(frozen=True)
class Scheduler(Launcher):
    """One that starts any program on a cluster, and may give each process its own cores and GPUs."""

    # Other people use a cluster's network too, and TensorFlow's server runs any graph that it is sent.
    engines = ("ring", "multi_worker")
    chooses_gpus = True

    host_cores: int = 1  # That the job has on this host
    host_gpus: int = 0  # Likewise, if it is known

    def threads(self) -> int:
        return max(1, min(usable_cores(), self.host_cores // self.local_size))

    def keeps_to_loopback(self, strategy: str) -> bool:
        return strategy != "multi_worker" and self.local_size == self.size

    def own_gpus(self, gpus: list[Any]) -> list[Any]:
        if len(gpus) < max(self.host_gpus, 2):  # It is shown only its own.
            return gpus
        if self.local_size > len(gpus):
            raise UserError(f"This host has {self.local_size} workers but {len(gpus)} GPUs. Start one for each GPU.")
        whole_shares = range(len(gpus) - len(gpus) % self.local_size)  # Every worker needs as many.
        return [gpus[index] for index in share(whole_shares, self.local_rank, self.local_size)]

    def command(self, words: list[str]) -> list[str] | None:
        return None  # Its hosts, partition and other options are not known here.
