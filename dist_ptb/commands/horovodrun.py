"""Usage: dist-ptb horovodrun -np WORKERS [OPTIONS] COMMAND

Horovod's own launcher on Gloo, with the options of `horovodrun --help`. It starts several seconds sooner, keeps a
job on one host to loopback, and ends with a failed worker's exit code and no traceback.
"""

import os
import re
import shlex
import signal
import sys
from typing import Any

from dist_ptb.commands import cli
from dist_ptb.distributed.launchers import OUR_HOROVODRUN
from dist_ptb.distributed.signals import UNLESS_IGNORED
from dist_ptb.errors import Failure, no_horovod


def main() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        print(__doc__, end="")
        return
    try:
        from horovod.runner import launch
    except ImportError as error:
        raise no_horovod(error) from None
    cli.prints_only_progress()
    words = sys.argv[1:]
    sys.argv.insert(1, "--gloo")
    arguments = launch.parse_args()
    options = words[: len(words) - len(arguments.command)]
    os.environ[OUR_HOROVODRUN] = shlex.join([sys.executable, "-m", "dist_ptb.horovodrun", *options])
    # The project builds Horovod with Gloo, and finding that out costs an import of TensorFlow.
    launch.gloo_built = lambda verbose: True
    if _is_on_one_host(arguments):
        _keep_store_on_loopback()
    for number in UNLESS_IGNORED:  # Horovod stops its workers in good order only on SIGTERM and SIGINT.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        launch.run_commandline()
    except (RuntimeError, ValueError) as error:
        if code := re.search(r"Exit code: (-?\d+)", str(error)):
            raise SystemExit(int(code[1]) if int(code[1]) > 0 else 128 - int(code[1])) from None
        raise Failure(str(error)) from None


def _is_on_one_host(arguments: Any) -> bool:
    from horovod.runner.common.util import hosts
    from horovod.runner.util import network

    listed = arguments.hosts or (hosts.parse_host_files(arguments.hostfile) if arguments.hostfile else "localhost:1")
    remote = network.filter_local_addresses(hosts.parse_hosts_and_slots(listed)[0])
    return not (remote or arguments.host_discovery_script)


def _keep_store_on_loopback() -> None:
    """Horovod has no option for this."""
    from horovod.runner.http import http_server

    def on_loopback(make_server: Any) -> tuple[Any, int]:
        server = make_server(("127.0.0.1", 0))
        return server, server.server_address[1]

    http_server.find_port = on_loopback
