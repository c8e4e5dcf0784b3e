"""What started this process, and so what its place in the job is. Each launcher is one class."""

import http.client
import ipaddress
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from dist_ptb.distributed.signals import Signals
from dist_ptb.errors import UserError

OUR_HOROVODRUN = "DIST_PTB_HOROVODRUN"  # `dist-ptb horovodrun` puts its own command line here.
# Slurm's job variables are set in a lone batch script too, so only the step's count.
_FOREIGN_SIZES = {"OMPI_COMM_WORLD_SIZE": "mpirun", "SLURM_STEP_NUM_TASKS": "srun", "PMI_SIZE": "mpiexec"}


@dataclass(frozen=True)
class Launcher:
    """None at all, which the others extend."""

    name: ClassVar[str] = "no launcher"
    engines: ClassVar[tuple[str, ...]] = ()  # That can join its workers, the usual one first
    starts_all_workers: ClassVar[bool] = True  # At once, so that none is ever restarted alone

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

    def own_gpus(self, gpus: list[Any]) -> list[Any]:
        return gpus

    def command(self, words: list[str]) -> list[str] | None:
        """The command that starts the whole job with `words` as each worker, if there is such a thing."""
        return words

    def attached(self, signals: Signals) -> Any:
        """A context in which the launcher's own stop reaches `signals`."""
        return nullcontext()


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
            if others := {*cluster, task["type"]} - {"chief", "worker"}:
                raise UserError(f"TF_CONFIG may have a chief and workers, but not {', '.join(sorted(others))}.")
            addresses = (*cluster.get("chief", []), *cluster.get("worker", []))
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
class Horovodrun(Launcher):
    name = "horovodrun"
    engines = ("horovod", "multi_worker", "ring")

    store: tuple[str, int] = ("", 0)  # Its rendezvous server
    our_command: tuple[str, ...] = ()  # If it is `dist-ptb horovodrun`

    @classmethod
    def parse(cls, environment: Mapping[str, str]) -> Launcher:
        try:
            places = (int(environment[f"HOROVOD_{name}"]) for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
            rank, size, local_rank, local_size = places
            host = environment.get("HOROVOD_GLOO_RENDEZVOUS_ADDR", "")
            port = int(environment.get("HOROVOD_GLOO_RENDEZVOUS_PORT", "0"))
        except (KeyError, ValueError) as error:
            raise UserError(f"HOROVOD_RANK is set, but not as horovodrun sets it: {error}.") from None
        ours = tuple(shlex.split(environment.get(OUR_HOROVODRUN, "")))
        return cls(rank, size, local_rank, local_size, (host, port), ours)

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


def find_launcher(environment: Mapping[str, str] = os.environ) -> Launcher:
    if "HOROVOD_RANK" in environment:
        return Horovodrun.parse(environment)
    launcher = TfConfig.parse(environment.get("TF_CONFIG", "").strip() or "{}")
    for variable, program in _FOREIGN_SIZES.items():
        if launcher.size == 1 and environment.get(variable, "1") != "1":
            raise UserError(
                f"{program} started {environment[variable]} processes that would each train alone. "
                "Launch with `dist-ptb horovodrun -np N`, or give each process its TF_CONFIG."
            )
    return launcher


def endpoint(address: str) -> tuple[str, int]:
    host, port = address.rsplit(":", 1)
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _termination_relay() -> subprocess.Popen[bytes]:
    """Starts a child that passes SIGTERM up to this process, and ends when its input is closed.

    horovodrun signals the children of the shell that it started. Where that shell has become the
    worker, as bash does, the worker would otherwise be killed with no notice.
    """
    program = (
        "import os, signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
        f"signal.signal(signal.SIGTERM, lambda *_: os.kill({os.getpid()}, signal.SIGTERM)); os.read(0, 1)"
    )
    return subprocess.Popen([sys.executable, "-ISc", program], stdin=subprocess.PIPE)
