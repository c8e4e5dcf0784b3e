"""What the launcher's environment says about this process's place in the job."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from dist_ptb.errors import UserError

# Slurm's job variables are set in a lone batch script too, so only the step's count.
_FOREIGN_SIZES = {"OMPI_COMM_WORLD_SIZE": "mpirun", "SLURM_STEP_NUM_TASKS": "srun", "PMI_SIZE": "mpiexec"}


@dataclass(frozen=True)
class Launch:
    launcher: str = ""  # "horovodrun", "TF_CONFIG" or none
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    addresses: tuple[str, ...] = ()  # By rank, where the launcher gives them


def read_launch(environment: Mapping[str, str] = os.environ) -> Launch:
    if "HOROVOD_RANK" in environment:
        names = "RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"
        try:
            rank, size, local_rank, local_size = (int(environment[f"HOROVOD_{name}"]) for name in names)
        except (KeyError, ValueError) as error:
            raise UserError(f"HOROVOD_RANK is set, but not as horovodrun sets it: {error}.") from None
        return Launch("horovodrun", rank, size, local_rank, local_size)
    launch = _from_tf_config(environment.get("TF_CONFIG", "").strip() or "{}")
    for variable, launcher in _FOREIGN_SIZES.items():
        if launch.size == 1 and environment.get(variable, "1") != "1":
            raise UserError(
                f"{launcher} started {environment[variable]} processes that would each train alone. "
                "Launch with `horovodrun --gloo -np N`, or give each process its TF_CONFIG."
            )
    return launch


def _from_tf_config(text: str) -> Launch:
    try:
        config = json.loads(text)
        if not config:
            return Launch()
        cluster, task = config["cluster"], config["task"]
        if others := {*cluster, task["type"]} - {"chief", "worker"}:
            raise UserError(f"TF_CONFIG may have a chief and workers, but not {', '.join(sorted(others))}.")
        addresses = (*cluster.get("chief", []), *cluster.get("worker", []))
        rank = addresses.index(dict(enumerate(cluster[task["type"]]))[int(task["index"])])
        hosts = [host for host, port in (address.rsplit(":", 1) for address in addresses) if int(port)]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        example = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        raise UserError(f"TF_CONFIG is not valid ({error!r}). It should look like {example}.") from None
    if not len(addresses) == len(set(addresses)) == len(hosts):
        raise UserError("TF_CONFIG must give each worker its own host:port.")
    local_rank, local_size = hosts[:rank].count(hosts[rank]), hosts.count(hosts[rank])
    return Launch("TF_CONFIG", rank, len(addresses), local_rank, local_size, addresses)


def relay_termination() -> subprocess.Popen[bytes]:
    """Starts a child that passes SIGTERM up to this process, and ends when its input is closed.

    horovodrun signals the children of the shell that it started. Where that shell has become the
    worker, as bash does, the worker would otherwise be killed with no notice.
    """
    program = (
        "import os, signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
        f"signal.signal(signal.SIGTERM, lambda *_: os.kill({os.getpid()}, signal.SIGTERM)); os.read(0, 1)"
    )
    return subprocess.Popen([sys.executable, "-ISc", program], stdin=subprocess.PIPE)
