"""Starts real workers, as users' launchers do, and watches them."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from dist_ptb.store.metrics import parse_metrics

ROOT = Path(__file__).parents[1]
HOROVODRUN = str(Path(sys.executable).with_name("horovodrun"))
QUICK_HOROVODRUN = [sys.executable, "-m", "dist_ptb.horovodrun"]
# Plain horovodrun, without its slow look at how Horovod was built
_STOCK = "from horovod.runner import launch; launch.gloo_built = lambda verbose: True; launch.run_commandline()"
STOCK_HOROVODRUN = [sys.executable, "-c", _STOCK, "--gloo"]
TRAIN = [sys.executable, "-m", "dist_ptb.train"]


def as_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def command(name, *arguments, stdin="", **options):
    line = [sys.executable, "-m", f"dist_ptb.{name}", *map(str, arguments)]
    return subprocess.run(line, input=stdin, capture_output=True, encoding="utf-8", timeout=600, **options)


def losses(run):
    path = Path(run) / "metrics.jsonl"
    return [record["loss"] for record in parse_metrics(path.read_bytes() if path.exists() else b"")]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{own.getsockname()[1]}" for own in sockets]


def tf_config(addresses, rank):
    return json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}})


class Job:
    """One command line for each rank, under `launcher`: "horovodrun", "TF_CONFIG" or "" for none.

    A shell around each worker notes its pid, output and exit code. It also hides that code from
    horovodrun, which would otherwise end the other workers before they show what they do.
    """

    def __init__(self, launcher, lines, folder, addresses=None, prefix=(), first_rank=0):
        self.folder, self.size = Path(folder), len(lines)
        self.folder.mkdir(parents=True)
        scripts = []
        for rank, line in enumerate(lines):
            note = shlex.quote(str(self.folder / str(rank)))
            scripts.append(
                f"{shlex.join(map(str, line))} >{note}.log 2>&1 & echo $! >{note}.pid; wait $!; echo $? >{note}.code"
            )
        options = {"cwd": ROOT, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if launcher == "horovodrun":
            cases = " ".join(f"{rank}) {script};;" for rank, script in enumerate(scripts))
            line = [
                *prefix,
                *STOCK_HOROVODRUN,
                "-np",
                str(self.size),
                "sh",
                "-c",
                f"case $HOROVOD_RANK in {cases} esac",
            ]
            self._launchers = [subprocess.Popen(line, **options)]
        else:
            addresses = addresses or free_addresses(self.size)
            self._launchers = [
                subprocess.Popen(
                    ["sh", "-c", script],
                    env=os.environ | ({"TF_CONFIG": tf_config(addresses, rank)} if launcher else {}),
                    **options,
                )
                for rank, script in enumerate(scripts, first_rank)
            ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for rank in range(self.size):
            if self._note(rank, "pid") and not self.has_ended(rank):
                with contextlib.suppress(ProcessLookupError):
                    self.send(rank, signal.SIGKILL)
        for launcher in self._launchers:
            launcher.terminate()
            launcher.wait()

    def pid(self, rank):
        return int(wait_until(lambda: self._note(rank, "pid")))

    def send(self, rank, number):
        os.kill(self.pid(rank), number)

    def has_ended(self, rank):
        return bool(self._note(rank, "code"))

    def code(self, rank, seconds=300):
        return int(wait_until(lambda: self._note(rank, "code"), seconds))

    def codes(self, seconds=300):
        return [self.code(rank, seconds) for rank in range(self.size)]

    def succeed(self, seconds=300):
        with self:
            assert self.codes(seconds) == [0] * self.size, [self.output(rank) for rank in range(self.size)]

    def output(self, rank):
        return self._note(rank, "log")

    def _note(self, rank, kind):
        path = self.folder / f"{rank}.{kind}"
        return path.read_text().strip() if path.exists() else ""
