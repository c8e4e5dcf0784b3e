"""Usage: dist-ptb horovodrun -np WORKERS [OPTIONS] COMMAND

Horovod's own launcher on Gloo, with the options of `horovodrun --help`. It starts several seconds sooner, keeps a
job on one host to loopback, and ends with a failed worker's exit code and no traceback.

With --min-np, --max-np or --host-discovery-script the job is elastic: when it loses or gains a worker, it restarts from
its checkpoint on the new count. That needs a --save_path.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
from typing import Any

from dist_ptb.commands import cli
from dist_ptb.distributed import elastic
from dist_ptb.distributed.launchers.horovodrun import ELASTIC_HOSTS, OUR_HOROVODRUN
from dist_ptb.distributed.signals import UNLESS_IGNORED
from dist_ptb.errors import Failure, TemporaryFailure, UserError, no_horovod

_OURS = (sys.executable, "-m", "dist_ptb.horovodrun")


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
    os.environ[OUR_HOROVODRUN] = shlex.join([*_OURS, *options])
    for number in UNLESS_IGNORED:  # Horovod stops its workers in good order only on SIGTERM and SIGINT.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))
    if hosts := os.environ.get(ELASTIC_HOSTS):  # This is one start of an elastic job.
        count = sum(int(host.rpartition(":")[2]) for host in hosts.split(","))
        vars(arguments).update(
            hosts=hosts, num_proc=count, hostfile=None, min_num_proc=None, host_discovery_script=None
        )
    elif _is_elastic(arguments):
        raise SystemExit(elastic.supervise([*_OURS, *words], _pool(arguments), arguments.reset_limit))
    launch.parse_args = lambda: arguments
    # The project builds Horovod with Gloo, and finding that out costs an import of TensorFlow.
    launch.gloo_built = lambda verbose: True
    if _is_on_one_host(arguments):
        _keep_store_on_loopback()
    try:
        launch.run_commandline()
    except (RuntimeError, ValueError) as error:
        if code := re.search(r"Exit code: (-?\d+)", str(error)):
            raise SystemExit(int(code[1]) if int(code[1]) > 0 else 128 - int(code[1])) from None
        raise (TemporaryFailure if ELASTIC_HOSTS in os.environ else Failure)(str(error)) from None


def _is_elastic(arguments: Any) -> bool:
    """Also refuses the options that would do nothing."""
    if arguments.cooldown_range:
        raise UserError("--blacklist-cooldown-range is not supported: a host is used whenever it answers over SSH.")
    if arguments.host_discovery_script and (arguments.hosts or arguments.hostfile):
        raise UserError("Give --host-discovery-script or a list of hosts, not both.")
    if arguments.slots and not arguments.host_discovery_script:
        raise UserError("--slots-per-host needs --host-discovery-script.")
    is_elastic = bool(arguments.host_discovery_script or arguments.min_num_proc or arguments.max_num_proc)
    if not is_elastic and (arguments.elastic_timeout, arguments.reset_limit) != (None, None):
        raise UserError("--elastic-timeout and --reset-limit need --min-np or --host-discovery-script.")
    return is_elastic


def _pool(arguments: Any) -> elastic.Pool:
    from horovod.runner.common.util import hosts
    from horovod.runner.util import network, remote

    def listed() -> dict[str, int]:
        if not arguments.host_discovery_script:
            return dict(hosts.parse_hosts_and_slots(_fixed_hosts(arguments))[1])
        script = subprocess.run(arguments.host_discovery_script, shell=True, stdout=subprocess.PIPE, check=True)
        return elastic.parse_hosts(script.stdout.decode("utf-8-sig"), arguments.slots)

    def answers(host: str) -> bool:
        line = remote.get_remote_command("true", host, arguments.ssh_port, arguments.ssh_identity_file, timeout_s=5)
        quiet: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return not network.filter_local_addresses([host]) or subprocess.call(shlex.split(line), **quiet) == 0

    least, most = arguments.min_num_proc or arguments.num_proc, arguments.max_num_proc or sys.maxsize
    if not 1 <= least <= arguments.num_proc <= most:
        raise UserError("-np must lie between --min-np and --max-np.")
    timeout = arguments.elastic_timeout or float(os.environ.get("HOROVOD_ELASTIC_TIMEOUT", "600"))
    return elastic.Pool(listed, answers, arguments.num_proc, least, most, timeout)


def _fixed_hosts(arguments: Any) -> str:
    from horovod.runner.common.util import hosts

    in_file = hosts.parse_host_files(arguments.hostfile) if arguments.hostfile else ""
    return str(arguments.hosts or in_file or f"localhost:{arguments.num_proc}")


def _is_on_one_host(arguments: Any) -> bool:
    from horovod.runner.common.util import hosts
    from horovod.runner.util import network

    return not network.filter_local_addresses(hosts.parse_hosts_and_slots(_fixed_hosts(arguments))[0])


def _keep_store_on_loopback() -> None:
    """Horovod has no option for this."""
    from horovod.runner.http import http_server

    def on_loopback(make_server: Any) -> tuple[Any, int]:
        server = make_server(("127.0.0.1", 0))
        return server, server.server_address[1]

    http_server.find_port = on_loopback
