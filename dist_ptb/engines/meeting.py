"""Waits for all the workers of a `tf.distribute` job, before TensorFlow does.

TensorFlow's own wait holds the interpreter lock, so no deadline or signal could end it.
"""

import socket
import time

from dist_ptb.engines.launcher import Launch
from dist_ptb.errors import Failure


def meet(launch: Launch, timeout: float) -> None:
    """Holds this worker's port, which TensorFlow then takes over, until each peer's has answered once."""
    deadline = time.monotonic() + timeout
    port = _host_and_port(launch.addresses[launch.rank])[1]
    both = socket.has_dualstack_ipv6()
    try:
        family = socket.AF_INET6 if both else socket.AF_INET
        held = socket.create_server(("", port), family=family, backlog=4096, dualstack_ipv6=both)
    except (OSError, OverflowError) as error:
        raise Failure(f"Cannot listen on port {port}: {error}") from None
    with held:
        absent = dict.fromkeys(address for rank, address in enumerate(launch.addresses) if rank != launch.rank)
        while absent := {address: problem for address in absent if (problem := _knock(address))}:
            if time.monotonic() > deadline:
                problems = "; ".join(f"{address} {problem}" for address, problem in absent.items())
                raise Failure(f"Gave up after --join_timeout={timeout:g} seconds: {problems}.")
            time.sleep(0.25)


def _knock(address: str) -> str | None:
    try:
        socket.create_connection(_host_and_port(address), timeout=2).close()
    except (socket.gaierror, UnicodeError):  # A pod's name comes with the pod.
        return "does not resolve"
    except OSError:
        return "does not answer"
    return None


def _host_and_port(address: str) -> tuple[str, int]:
    host, port = address.rsplit(":", 1)
    return host.strip("[]"), int(port)
