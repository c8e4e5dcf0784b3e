"""A real S3 server on loopback, and a gate before it that can be shut."""

import contextlib
import json
import shutil
import socket
import subprocess
import threading
from pathlib import Path

from harness.jobs import free_addresses, wait_until

KEY, SECRET = "test-key-7f3a", "test-secret-91c4"


def can_run_s3():
    return bool(shutil.which("weed"))


def s3_variables(port):
    """With these, a client looks nowhere else for an endpoint or for credentials."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
        "no_proxy": "127.0.0.1",
    }


@contextlib.contextmanager
def seaweed(folder):
    """Yields the port of SeaweedFS's S3 server."""
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (Path(folder) / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = {name: int(at.split(":")[1]) for name, at in zip(names, free_addresses(len(names)), strict=True)}
    options = ["-ip=127.0.0.1", "-dir=.", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    options += ["-volume.max=100", "-master.volumeSizeLimitMB=64", "-filer.localSocket=f", "-s3.localSocket=s"]
    options += [f"-{name}={port}" for name, port in ports.items()]
    with (Path(folder) / "weed.log").open("w") as log:
        server = subprocess.Popen(["weed", "server", *options], cwd=folder, stdout=log, stderr=log)
    try:
        wait_until(lambda: _is_open(ports["s3.port"]))
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()


class Gate:
    """Passes connections on to a port, while `is_open`. The request that holds `stall_at` is left half sent."""

    def __init__(self, target):
        self.is_open, self.stall_at, self.has_stalled = True, None, threading.Event()
        self._target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                for pair in ends, ends[::-1]:
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source, sink):
        allowance = float("inf")
        with contextlib.suppress(OSError), source:
            while (content := source.recv(4096)) and self.is_open:
                allowance = 20_000 if self.stall_at and self.stall_at in content else allowance - len(content)
                if allowance > 0:
                    sink.sendall(content)
                else:
                    self.has_stalled.set()
            sink.shutdown(socket.SHUT_RDWR)


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
