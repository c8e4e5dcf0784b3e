"""Workers that know only rank 0's host, and their job's name, learn each other's addresses.

The name picks a few ports. Rank 0 takes the first that is free and says the name there, and the others look for it. So
jobs that share a host never collide, and nothing is sent to a port that another program holds.
"""

import itertools
import json
import random
import socket
import time
from contextlib import ExitStack, suppress

from dist_ptb.distributed.addresses import is_loopback, joined_address, listening
from dist_ptb.errors import Failure

PORTS = range(20_000, 30_000)  # Below those that Linux hands out itself
_CANDIDATES = 8
_ANSWER_SECONDS = 2


def swap_addresses(first_host: str, job: str, rank: int, size: int) -> tuple[str, ...]:
    """A host:port for each worker, by rank. It waits for them all."""
    with listening("127.0.0.1", 0) as free:  # Held until all have chosen, so that no two choose alike
        port = free.getsockname()[1]
        return _collect(first_host, job, port, size) if rank == 0 else _report(first_host, job, port, rank)


def candidate_ports(job: str) -> list[int]:
    return random.Random(job).sample(PORTS, _CANDIDATES)


def _collect(own_host: str, job: str, own_port: int, size: int) -> tuple[str, ...]:
    addresses, callers = {0: joined_address(own_host, own_port)}, {}
    with ExitStack() as closing, _first_free(own_host if is_loopback(own_host) else "", job) as listener:
        while len(addresses) < size:
            caller, (host, *_) = listener.accept()
            closing.enter_context(caller).settimeout(_ANSWER_SECONDS)
            host = host.removeprefix("::ffff:")
            with suppress(OSError, ValueError), caller.makefile("rb") as said:
                caller.sendall(_greeting(job))
                rank, port = map(int, said.readline(64).split())
                if 0 < rank < size:  # Rank 0's own name may lead its neighbours to loopback.
                    addresses[rank] = joined_address(own_host if is_loopback(host) else host, port)
                    callers[rank] = caller
        ordered = tuple(addresses[rank] for rank in range(size))
        for caller in callers.values():
            with suppress(OSError):  # The meeting that follows will name one that has gone.
                caller.sendall(json.dumps(ordered).encode())
    return ordered


def _report(first_host: str, job: str, own_port: int, rank: int) -> tuple[str, ...]:
    ports, greeting = itertools.cycle(candidate_ports(job)), _greeting(job)
    while True:
        with (
            suppress(OSError, ValueError),
            socket.create_connection((first_host, next(ports)), _ANSWER_SECONDS) as chief,
            chief.makefile("rb") as said,
        ):
            if said.readline(len(greeting)) == greeting:
                chief.sendall(b"%d %d\n" % (rank, own_port))
                chief.settimeout(None)
                return tuple(json.load(said))
        time.sleep(0.03)


def _first_free(host: str, job: str) -> socket.socket:
    for port in candidate_ports(job):
        with suppress(OSError):
            return listening(host, port)
    raise Failure(f"Cannot listen on any of the ports {candidate_ports(job)}.")


def _greeting(job: str) -> bytes:
    return f"dist_ptb job {job}\n".encode()
