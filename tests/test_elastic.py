"""`dist-ptb horovodrun` with the options of an elastic job."""

import re
import signal
import subprocess

import psutil
import pytest

from dist_ptb.distributed.elastic import Pool, parse_hosts
from dist_ptb.distributed.launchers import Horovodrun
from dist_ptb.errors import TemporaryFailure, UserError
from harness.jobs import QUICK_HOROVODRUN, TRAIN, as_flags, command, losses, wait_until


@pytest.mark.thorough
def test_from_three_workers_to_two_and_back(tiny, alone, tmp_path):
    settings, run, hosts = tiny | {"epochs": 900, "learning_rate": 0.002}, tmp_path / "run", tmp_path / "hosts"
    hosts.write_text("localhost:3")
    options = ["-np", "3", "--min-np", "2", "--max-np", "3", "--host-discovery-script", f"cat {hosts}"]
    line = [*QUICK_HOROVODRUN, *options, *TRAIN, *as_flags(settings), f"--save_path={run}", "--save_every=0.5"]

    def trains_on(counts):
        wait_until(lambda: re.findall(r"workers (\d),", log.read_text()) == counts)
        start = len(losses(run))
        wait_until(lambda: len(losses(run)) > start + 60)

    with (log := tmp_path / "log").open("w") as out, subprocess.Popen(line, stdout=out, stderr=out) as launcher:
        try:
            trains_on(["3"])
            next(p for p in psutil.Process(launcher.pid).children(recursive=True) if p.cmdline()[:3] == TRAIN).kill()
            hosts.write_text("localhost:2")
            trains_on(["3", "2"])
            hosts.write_text("localhost:8")
            trains_on(["3", "2", "3"])
        finally:
            launcher.terminate()
    assert launcher.returncode == 128 + signal.SIGTERM and "Traceback" not in log.read_text()
    found = losses(run)
    assert found == pytest.approx(alone(settings | {"max_steps": len(found)}), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "worker", "code", "starts", "words"),
    [
        ("--min-np 1", "true", 0, 1, ""),
        ("--min-np 1", "exit 2", 2, 1, ""),
        ("--min-np 1 --reset-limit 1", "exit 75", 75, 2, "as --reset-limit asks"),
        ("--min-np 2", "true", 2, 0, "between --min-np and --max-np"),
        ("--host-discovery-script false", "true", 2, 0, "Cannot list the hosts"),
        ("--min-np 1 --blacklist-cooldown-range 1 2", "true", 2, 0, "not supported"),
        ("--reset-limit 3", "true", 2, 0, "need --min-np"),
    ],
)
def test_what_is_restarted_and_what_is_refused(options, worker, code, starts, words):
    done = command("horovodrun", "-np", "1", *options.split(), "sh", "-c", worker)
    assert (done.returncode, done.stderr.count("tarting on 1 ")) == (code, starts) and words in done.stderr


def test_rank_0_stays_put_and_silent_hosts_are_left_out():
    listed, silent = {"new": 2, "dead": 2, "first": 2, "spare": 2}, {"dead"}
    pool = Pool(lambda: listed, lambda host: host not in silent, first_count=2, least=2, most=5, timeout=0)
    assert list(pool.enough({"first": 2, "dead": 2}).items()) == [("first", 2), ("new", 2), ("spare", 1)]
    silent |= set(listed)
    with pytest.raises(TemporaryFailure, match="0 of 2 workers"):
        pool.enough({"first": 2})


def test_a_scripts_hosts_keep_their_order():
    assert list(parse_hosts("b:2\r\n\r\n a.lan \r\nc : 0", 4).items()) == [("b", 2), ("a.lan", 4), ("c", 0)]
    for listing in "a", "a:two", "-oProxyCommand=x:1":
        with pytest.raises(ValueError, match="not HOST:SLOTS"):
            parse_hosts(listing, None)


def test_a_restart_never_begins_again_unnoticed():
    with pytest.raises(UserError, match="needs a --save_path"):
        Horovodrun(is_elastic=True).require_run_folder("", holds_run=False)
    with pytest.raises(UserError, match="moved from one"):
        Horovodrun(is_elastic=True, earlier_chief="one").require_run_folder("run", holds_run=False)
