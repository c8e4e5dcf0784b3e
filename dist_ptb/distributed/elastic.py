"""A job that goes on with the workers that it has. The count never changes the model, so a restart is all it takes."""

import itertools
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from dist_ptb.distributed.launchers.horovodrun import EARLIER_CHIEF, ELASTIC_HOSTS
from dist_ptb.errors import Failure, Stopped, TemporaryFailure, UserError
from dist_ptb.system.streams import warn

Hosts = dict[str, int]  # The workers on each, with rank 0's host first
_POLL_SECONDS = 1
_FINAL_CODES = (0, Failure.exit_code, UserError.exit_code)  # Starting again would end the same way.
_MOST_FAILURES, _HEALTHY_SECONDS = 5, 600  # In a row on the same hosts, each sooner than that after its start


@dataclass
class Pool:
    listed: Callable[[], Hosts]  # Those that the job may use now
    answers: Callable[[str], bool]
    first_count: int  # Of workers, for the first start
    least: int
    most: int
    timeout: float  # Seconds to wait for enough of them
    _last_listed: Hosts | None = field(default=None, init=False)

    def available(self, current: Hosts, are_running: bool) -> Hosts:
        """Hosts keep their order, so that rank 0 stays where the run folder is."""
        listed = self._listed()
        names = [name for name in dict.fromkeys([*current, *listed]) if listed.get(name, 0) > 0]
        with ThreadPoolExecutor(32) as threads:
            are_up = list(threads.map(lambda name: (are_running and name in current) or self.answers(name), names))
        hosts: Hosts = {}
        for name in itertools.compress(names, are_up):
            if room := self.most - sum(hosts.values()):
                hosts[name] = min(listed[name], room)
        return hosts

    def enough(self, earlier: Hosts) -> Hosts:
        needed, deadline = self.least if earlier else self.first_count, time.monotonic() + self.timeout
        for attempt in itertools.count():
            hosts = self.available(earlier, are_running=False)
            count = sum(hosts.values())
            if count >= needed:
                break
            if time.monotonic() > deadline:
                raise TemporaryFailure(f"Gave up after {self.timeout:g} seconds, with {count} of {needed} workers.")
            if not attempt:
                warn(f"Waiting for {needed} workers. The hosts that answer have room for {count}.")
            time.sleep(_POLL_SECONDS)
        return hosts

    def _listed(self) -> Hosts:
        try:
            self._last_listed = self.listed()
        except (subprocess.CalledProcessError, ValueError, OSError) as error:
            if self._last_listed is None:  # Later on, a script that fails for a while must not end the job.
                raise UserError(f"Cannot list the hosts: {str(error).rstrip('.')}.") from None
        return self._last_listed


def parse_hosts(listing: str, usual_slots: int | None) -> Hosts:
    """Horovod's own parser loses the order, so rank 0 would have another host each time that the job is launched."""
    hosts = {}
    for line in filter(None, map(str.strip, listing.splitlines())):
        found = re.fullmatch(r"(\w[\w.-]*)(?:\s*:\s*(\d+))?", line)
        if not found or not (found[2] or usual_slots):
            raise ValueError(f"{line[:60]!r} is not HOST:SLOTS, nor a HOST with --slots-per-host")
        hosts[found[1]] = int(found[2] or usual_slots or 0)
    return hosts


def supervise(command: list[str], pool: Pool, most_restarts: int | None) -> int:
    """Runs `command`, which starts the job on the hosts in ELASTIC_HOSTS, until the job ends. Returns its exit code."""
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, _stop)
    hosts = pool.enough({})
    first_chief, restarts, failures = next(iter(hosts)), 0, 0
    while True:
        listing = ",".join(f"{name}:{slots}" for name, slots in hosts.items())
        warn(f"{'Restarting' if restarts else 'Starting'} on {sum(hosts.values())} workers: {listing}")
        moved = {} if next(iter(hosts)) == first_chief else {EARLIER_CHIEF: first_chief}
        started = time.monotonic()
        code = _run_until_change(command, {ELASTIC_HOSTS: listing} | moved, pool, hosts)
        if code is not None and code in _FINAL_CODES:
            return code
        if restarts == most_restarts:
            raise TemporaryFailure(f"Gave up after {restarts} restarts, as --reset-limit asks.")
        earlier, hosts = hosts, pool.enough(hosts)
        is_futile = code and hosts == earlier and time.monotonic() - started < _HEALTHY_SECONDS
        failures = failures + 1 if is_futile else 0
        if failures == _MOST_FAILURES:
            raise TemporaryFailure(f"Gave up after {failures} failures in a row, the last with exit code {code}.")
        restarts += 1


def _run_until_change(command: list[str], variables: dict[str, str], pool: Pool, hosts: Hosts) -> int | None:
    """The job's exit code, or None if it was stopped because its hosts have changed."""
    with subprocess.Popen(command, env=os.environ | variables) as job:
        try:
            while pool.available(hosts, are_running=True) == hosts:
                with suppress(subprocess.TimeoutExpired):
                    return job.wait(_POLL_SECONDS)
            return job.poll()
        finally:
            job.terminate()  # Its workers save first.


def _stop(number: int, _: object) -> None:
    raise Stopped(number)
