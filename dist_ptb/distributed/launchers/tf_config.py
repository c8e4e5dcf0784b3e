"""Workers that are told every address: by TF_CONFIG, or by the names that Kubeflow Trainer gives its pods."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from dist_ptb.distributed.addresses import endpoint, is_loopback
from dist_ptb.distributed.launchers.base import Launcher
from dist_ptb.errors import UserError

_TASK_TYPES = ("chief", "master", "worker")  # In the order of their ranks
FIRST_KUBEFLOW_POD = re.compile(r"(.+)-node-0-0\.\1")


@dataclass(frozen=True)
class TfConfig(Launcher):
    name = "TF_CONFIG"
    engines = ("multi_worker", "ring")
    starts_all_workers = False

    workers: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Launcher:
        try:
            config = json.loads(text)
            if not config:
                return Launcher()
            cluster, task = config["cluster"], config["task"]
            if others := {*cluster, task["type"]} - {*_TASK_TYPES}:
                raise UserError(f"TF_CONFIG may have a chief or master and workers, but not {min(others)}.")
            addresses = tuple(address for kind in _TASK_TYPES for address in cluster.get(kind, []))
            rank = addresses.index(dict(enumerate(cluster[task["type"]]))[int(task["index"])])
            hosts = [host for host, port in map(endpoint, addresses) if port]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            example = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
            raise UserError(f"TF_CONFIG is not valid ({error!r}). It should look like {example}.") from None
        if not len(addresses) == len(set(addresses)) == len(hosts):
            raise UserError("TF_CONFIG must give each worker its own host:port.")
        return cls(rank, len(addresses), hosts[:rank].count(hosts[rank]), hosts.count(hosts[rank]), addresses)

    def addresses(self) -> tuple[str, ...]:
        return self.workers

    def keeps_to_loopback(self, strategy: str) -> bool:
        return strategy != "multi_worker" and all(is_loopback(endpoint(address)[0]) for address in self.workers)

    def command(self, words: list[str]) -> list[str] | None:
        return words if self.size == 1 else None


@dataclass(frozen=True)
class Kubeflow(TfConfig):
    """A TrainJob whose runtime has the `torch` policy, which tells each pod its rank and the first pod's name."""

    name = "Kubeflow Trainer"

    @classmethod
    def of_job(cls, job: str, environment: Mapping[str, str]) -> Launcher:
        rank, size, port = (int(environment[f"PET_{name}"]) for name in ("NODE_RANK", "NNODES", "MASTER_PORT"))
        return cls(rank, size, workers=tuple(f"{job}-node-0-{index}.{job}:{port}" for index in range(size)))
