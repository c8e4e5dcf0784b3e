"""Workers of `horovodrun`, or of `dist-ptb horovodrun`."""

import http.client
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dist_ptb.distributed.addresses import is_loopback
from dist_ptb.distributed.launchers.base import Launcher
from dist_ptb.distributed.signals import Signals, companion
from dist_ptb.errors import UserError

# What `dist-ptb horovodrun` tells its workers
OUR_HOROVODRUN = "DIST_PTB_HOROVODRUN"  # Its own command line
ELASTIC_HOSTS = "DIST_PTB_ELASTIC_HOSTS"  # The hosts of this start, if the job is elastic
EARLIER_CHIEF = "DIST_PTB_EARLIER_CHIEF"  # The host that rank 0 first had, if it is now on another


@dataclass(frozen=True)
class Horovodrun(Launcher):
    name = "horovodrun"
    engines = ("horovod", "multi_worker", "ring")

    store: tuple[str, int] = ("", 0)  # Its rendezvous server
    our_command: tuple[str, ...] = ()  # If it is `dist-ptb horovodrun`
    is_elastic: bool = False
    earlier_chief: str = ""

    @classmethod
    def parse(cls, environment: Mapping[str, str]) -> Launcher:
        if environment.get("HOROVOD_ELASTIC") == "1":
            raise UserError("For an elastic job, use `dist-ptb horovodrun` with the same options, and a --save_path.")
        try:
            places = (int(environment[f"HOROVOD_{name}"]) for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
            rank, size, local_rank, local_size = places
            host = environment.get("HOROVOD_GLOO_RENDEZVOUS_ADDR", "")
            port = int(environment.get("HOROVOD_GLOO_RENDEZVOUS_PORT", "0"))
        except (KeyError, ValueError) as error:
            raise UserError(f"HOROVOD_RANK is set, but not as horovodrun sets it: {error}.") from None
        ours = tuple(shlex.split(environment.get(OUR_HOROVODRUN, "")))
        elastic = ELASTIC_HOSTS in environment, environment.get(EARLIER_CHIEF, "")
        return cls(rank, size, local_rank, local_size, (host, port), ours, *elastic)

    def addresses(self) -> tuple[str, ...]:
        """Swapped through the launcher's store. Horovod's collectives would start TensorFlow's runtime too soon."""
        with socket.create_connection(self.store) as route, socket.socket() as free:
            free.bind((route.getsockname()[0], 0))
            self._ask_store("PUT", self.rank, "{}:{}".format(*free.getsockname()))
            addresses: list[str] = []
            while len(addresses) < self.size:
                if address := self._ask_store("GET", len(addresses)):
                    addresses.append(address)
                else:
                    time.sleep(0.05)
        return tuple(addresses)

    def keeps_to_loopback(self, strategy: str) -> bool:
        return bool(self.our_command) and is_loopback(self.store[0])

    def exposure(self) -> str:
        if self.keeps_to_loopback("auto") or not self.store[1]:
            return ""
        remedy = " (`dist-ptb horovodrun` keeps one host's job on loopback)" if is_loopback(self.store[0]) else ""
        return f"horovodrun's rendezvous server listens on port {self.store[1]} of every interface{remedy}"

    def own_gpus(self, gpus: list[Any]) -> list[Any]:
        if gpus and self.local_size > len(gpus):
            raise UserError(f"This host has {self.local_size} workers but {len(gpus)} GPUs. Lower -np.")
        return gpus[self.local_rank : self.local_rank + 1]

    def require_run_folder(self, save_path: str, holds_run: bool) -> None:
        if self.is_elastic and not save_path:
            raise UserError("An elastic job needs a --save_path, from which each of its restarts resumes.")
        if self.earlier_chief and not holds_run:
            raise UserError(
                f"Rank 0 has moved from {self.earlier_chief} to a host on which {save_path} holds no run. "
                "Copy the run to shared storage or an object store, and give that as --save_path."
            )

    def command(self, words: list[str]) -> list[str] | None:
        if self.our_command:
            return [*self.our_command, *words]
        if self.local_size < self.size:  # Its hosts and its SSH options are not known here.
            return None
        beside_python = Path(sys.executable).with_name("horovodrun")
        return [str(beside_python) if beside_python.exists() else "horovodrun", "-np", str(self.size), *words]

    @contextmanager
    def attached(self, signals: Signals) -> Iterator[None]:
        detached = threading.Event()
        if self.store[1]:
            threading.Thread(target=self._stop_when_gone, args=(signals, detached), daemon=True).start()
        with _termination_relay():
            try:
                yield
            finally:
                detached.set()

    def _stop_when_gone(self, signals: Signals, detached: threading.Event) -> None:
        """Stopping horovodrun ends only its SSH clients, so a remote worker has to notice for itself."""
        while not detached.wait(0.5):
            try:
                socket.create_connection(self.store, 5).close()
            except ConnectionRefusedError:
                signals.request_stop(signal.SIGHUP)
                return
            except OSError:  # A network that has failed is the watchdog's to report.
                pass

    def _ask_store(self, method: str, rank: int, body: str | None = None) -> str:
        """Horovod's own client would go through any http_proxy, and unpickle what it is sent."""
        with closing(http.client.HTTPConnection(*self.store, timeout=30)) as connection:
            connection.request(method, f"/dist_ptb/{rank}", body)
            response = connection.getresponse()
            return response.read().decode() if response.status == http.client.OK else ""


def _termination_relay() -> subprocess.Popen[bytes]:
    """Starts a child that passes SIGTERM up to this process, and ends when its input is closed.

    horovodrun signals the children of the shell that it started. Where that shell has become the
    worker, as bash does, the worker would otherwise be killed with no notice.
    """
    return companion(f"signal.signal(signal.SIGTERM, lambda *_: os.kill({os.getpid()}, signal.SIGTERM)); os.read(0, 1)")
