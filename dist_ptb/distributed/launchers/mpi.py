"""Workers of Open MPI's or MPICH's `mpirun`. MPI carries only their addresses."""

import os
import socket
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from dist_ptb.distributed.addresses import joined_address, listening
from dist_ptb.distributed.launchers.base import Launcher, Scheduler
from dist_ptb.errors import UserError

_PLACES = (  # The variables with the rank, the size, and those two on this host
    [f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
)
_REMEDY = (
    "Add the folder of this mpirun's libmpi to LD_LIBRARY_PATH, or build mpi4py with its mpicc: "
    "`pip install --force-reinstall --no-binary mpi4py mpi4py`."
)


@dataclass(frozen=True)
class Mpirun(Scheduler):
    name = "mpirun"

    @classmethod
    def parse(cls, environment: Mapping[str, str]) -> Launcher | None:
        for names in _PLACES:
            if names[-1] in environment:
                rank, size, local_rank, local_size = (int(environment[name]) for name in names)
                return cls(rank, size, local_rank, local_size, host_cores=os.cpu_count() or 1)
        return None

    def addresses(self) -> tuple[str, ...]:
        is_the_programs = "mpi4py.MPI" in sys.modules
        try:
            from mpi4py import MPI
        except ImportError, RuntimeError:
            raise UserError(f"mpi4py cannot load an MPI library. {_REMEDY}") from None
        if MPI.COMM_WORLD.size != self.size:
            raise UserError(f"mpi4py has loaded another MPI library than mpirun's. {_REMEDY}")
        host = "127.0.0.1" if self.local_size == self.size else socket.gethostname()
        with listening("127.0.0.1", 0) as free:  # Held until all have chosen, so that no two choose alike
            addresses = MPI.COMM_WORLD.allgather(joined_address(host, free.getsockname()[1]))
        if not is_the_programs:  # mpirun counts a process that exits without this as failed.
            MPI.Finalize()
        return tuple(addresses)

    def exposure(self) -> str:
        return "mpirun listens on free ports of every interface"
