"""What started this process, and so what its place in the job is. Each launcher is one class."""

import os
from collections.abc import Mapping

from dist_ptb.distributed.launchers.base import Launcher
from dist_ptb.distributed.launchers.horovodrun import Horovodrun
from dist_ptb.distributed.launchers.mpi import Mpirun
from dist_ptb.distributed.launchers.slurm import Srun
from dist_ptb.distributed.launchers.tf_config import FIRST_KUBEFLOW_POD, Kubeflow, TfConfig
from dist_ptb.errors import UserError

__all__ = ["Horovodrun", "Kubeflow", "Launcher", "Mpirun", "Srun", "TfConfig", "find_launcher"]


def find_launcher(environment: Mapping[str, str] = os.environ) -> Launcher:
    """Launchers can start one another, as Slurm does mpirun, so the innermost kind is tried first."""
    if "HOROVOD_RANK" in environment:
        return Horovodrun.parse(environment)
    configured = TfConfig.parse(environment.get("TF_CONFIG", "").strip() or "{}")
    if configured.size > 1:
        return configured
    try:
        scheduled = _scheduled(environment)
    except (KeyError, ValueError, IndexError) as error:
        raise UserError(f"A launcher has set only some of its variables, or set one wrongly: {error!r}.") from None
    return scheduled if scheduled and scheduled.size > 1 else configured


def _scheduled(environment: Mapping[str, str]) -> Launcher | None:
    if found := Mpirun.parse(environment) or Srun.parse(environment):
        return found
    if first_pod := FIRST_KUBEFLOW_POD.fullmatch(environment.get("PET_MASTER_ADDR", "")):
        return Kubeflow.of_job(first_pod[1], environment)
    if environment.get("PMI_SIZE", "1") != "1":
        raise UserError(
            f"An unknown launcher started {environment['PMI_SIZE']} processes that would each train alone. "
            "Launch with srun, mpirun or `dist-ptb horovodrun`, or give each process its TF_CONFIG."
        )
    return None
