"""Real processes, real signals."""

import itertools
import re
import shlex
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from dist_ptb.distributed.meeting import Meeting
from dist_ptb.store.run import Run
from harness.hosts import LINK, Hosts
from harness.jobs import HOROVODRUN, TRAIN, Job, as_flags, free_addresses, losses, wait_until
from tests.support.marks import exhaustive, needs_hosts, thorough

ENGINES = {"horovod": "horovodrun", "multi_worker": "TF_CONFIG", "ring": "TF_CONFIG"}


def each_engine(in_ci):
    return pytest.mark.parametrize("engine", [name if name == in_ci else exhaustive(name) for name in ENGINES])


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def endless(tiny, run):
    return [*TRAIN, *as_flags(tiny | {"epochs": 300, "save_path": run, "peer_timeout": 5})]


def pair(engine, line, folder):
    return Job(ENGINES[engine], [[*line, f"--strategy={engine}"]] * 2, folder / "job")


def wait_for_training(run):
    wait_until(lambda: len(losses(run)) > 10)


def saved_step(run):
    return Run(run).checkpoints.newest().progress.step


@pytest.mark.parametrize(
    ("engine", "number"),
    [
        ("horovod", signal.SIGINT),
        thorough("multi_worker", signal.SIGTERM),
        exhaustive("ring", signal.SIGHUP),
        exhaustive("horovod", signal.SIGUSR1),
    ],
)
def test_a_signal_to_one_worker_stops_all_at_one_step(endless, run, tmp_path, engine, number):
    with pair(engine, endless, tmp_path) as job:
        wait_for_training(run)
        job.send(1, number)
        assert job.codes() == [128 + number] * 2
    assert saved_step(run) == len(losses(run))
    assert all(f"saved at step {saved_step(run)}." in job.output(rank) for rank in range(2))


@pytest.mark.thorough
def test_a_worker_hears_the_sigterm_that_horovodrun_sends_to_its_children(endless, run, tmp_path):
    """Where /bin/sh is bash, the shell whose children horovodrun signals is the worker itself."""
    with Job("horovodrun", [endless], tmp_path / "job") as job:
        wait_for_training(run)
        for child in psutil.Process(job.pid(0)).children():
            child.terminate()
        assert job.codes(seconds=30) == [143]
    assert saved_step(run) == len(losses(run))


@pytest.mark.thorough
def test_sigterm_to_horovodrun_saves_and_prints_a_command_that_resumes(endless, run):
    line = [HOROVODRUN, "-np", "2", *endless]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as launcher:
        try:
            wait_for_training(run)
        finally:
            launcher.terminate()
        output = launcher.communicate(timeout=60)[0]
    step = saved_step(run)
    assert step == len(losses(run))
    resume = shlex.split(re.search("To resume: (.*horovodrun -np 2 .*)", output)[1])
    subprocess.run([*resume, f"--max_steps={step + 3}"], check=True)
    assert len(losses(run)) == step + 3


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("engine", "victim", "number"),
    [
        (engine, *loss) if i == j else exhaustive(engine, *loss)
        for i, engine in enumerate(ENGINES)
        for j, loss in enumerate([(1, signal.SIGKILL), (0, signal.SIGKILL), (1, signal.SIGSTOP)])
    ],
)
def test_a_lost_peer_ends_the_others_with_75(endless, run, tmp_path, engine, victim, number):
    with pair(engine, endless, tmp_path) as job:
        wait_for_training(run)
        job.send(victim, number)
        assert job.code(1 - victim, seconds=55) == 75, job.output(1 - victim)
    assert job.output(1 - victim).splitlines()[-1].startswith("Lost a peer")


@needs_hosts
@pytest.mark.thorough
@each_engine(in_ci="ring")
def test_a_cut_link_ends_both_sides_with_75(endless, run, tmp_path, engine):
    with (
        Hosts() as hosts,
        hosts.job(ENGINES[engine], [[*endless, f"--strategy={engine}"]] * 2, tmp_path / "job") as job,
    ):
        wait_for_training(run)
        hosts.run(1, f"ip link set {LINK} down")
        assert job.codes(seconds=55) == [75, 75]


@pytest.mark.thorough
@each_engine(in_ci="horovod")
def test_a_slow_save_is_not_a_lost_peer(endless, run, tmp_path, engine):
    slow = (
        "import time; from dist_ptb.commands import cli, train; "
        "from dist_ptb.store.checkpoints import Checkpoints as C; "
        "save = C.save; C.save = lambda *given: (time.sleep(8), save(*given)); cli.run(train.main)"
    )
    line = [sys.executable, "-c", slow, *endless[len(TRAIN) :], "--max_steps=5"]
    pair(engine, line, tmp_path).succeed()
    assert saved_step(run) == 5


@pytest.mark.thorough
def test_a_full_disk_is_reported_by_every_worker_and_loses_nothing(endless, run, tmp_path):
    subprocess.run([*endless, "--max_steps=5"], check=True)
    limit = next(run.glob("checkpoints/*")).stat().st_size // 2
    program = f"import resource as r, dist_ptb.commands.train as t; r.setrlimit(r.RLIMIT_FSIZE, ({limit},) * 2); "
    program += "t.cli.run(t.main)"
    line = [sys.executable, "-c", program, *endless[len(TRAIN) :], "--max_steps=10"]
    with Job("TF_CONFIG", [line] * 2, tmp_path / "job") as job:
        assert job.codes() == [2, 2]
    assert all("Cannot write to the run folder" in job.output(rank) for rank in range(2))
    assert saved_step(run) == 5 and len(list(run.glob("checkpoints/*"))) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["", "--dropout=0.2"], "--dropout is 0.1 on worker 0 but 0.2 on worker 1"),
        (["", "--vocab_size=50"], "different data"),
        thorough(["", "--data_path="], "different data"),
        (["--batch_size=1"] * 2, "2 replicas but only 1 rows"),
        (["--save_path=/dev/null/run"] * 2, "Cannot write to the run folder"),
    ],
)
def test_workers_refuse_together_before_the_first_step(endless, run, tmp_path, flags, message):
    with Job("TF_CONFIG", [[*endless, *flag.split()] for flag in flags], tmp_path / "job") as job:
        assert job.codes() == [2, 2]
    assert all(message in job.output(rank) and "\n" not in job.output(rank) for rank in range(2))
    assert not run.exists()


@pytest.mark.parametrize("absent", ["name", "port"])
def test_a_worker_whose_peers_never_come_names_them_and_exits(endless, tmp_path, absent):
    addresses = free_addresses(2)
    if absent == "name":  # An empty label fails to resolve with no query sent.
        addresses[1] = "no..such:2222"
    started = time.monotonic()
    with Job("TF_CONFIG", [[*endless, "--join_timeout=3"]], tmp_path / "job", addresses) as job:
        assert job.codes() == [1]
    assert addresses[1] in job.output(0) and time.monotonic() - started > 3


@pytest.mark.thorough
def test_workers_that_have_met_need_no_name_server_and_no_proxy(endless, run, tmp_path):
    """Only Python can resolve these names, as if the name server had failed just after the meeting."""
    program = (
        "import socket as s, dist_ptb.commands.train as t; find = s.getaddrinfo; "
        "s.getaddrinfo = lambda _, *rest: find('127.0.0.1', *rest); t.cli.run(t.main)"
    )
    *addresses, closed = free_addresses(3)
    line = ["env", f"grpc_proxy=http://{closed}", sys.executable, "-c", program, *endless[len(TRAIN) :]]
    names = [address.replace("127.0.0.1", "no..such") for address in addresses]
    Job("TF_CONFIG", [[*line, "--max_steps=5"]] * 2, tmp_path / "job", names).succeed(seconds=60)
    assert saved_step(run) == 5


@pytest.mark.thorough
@pytest.mark.parametrize("lost", [0, exhaustive(1)])
def test_a_replacement_waits_for_its_peer_to_be_replaced_too(endless, run, tmp_path, lost):
    """A worker lost before the first sum leaves the other waiting, with its port still open."""
    line, addresses = [*endless, "--max_steps=5", "--peer_timeout=20", "--strategy=multi_worker"], free_addresses(2)
    program = "import os, dist_ptb.commands.train as t; from dist_ptb.distributed.signals import Signals; "
    program += "Signals.defer = lambda _: os._exit(9); t.cli.run(t.main)"

    def start(rank, words, name):
        return Job("TF_CONFIG", [words], tmp_path / name, addresses, first_rank=rank)

    with start(1 - lost, line, "survivor") as survivor:
        with start(lost, [sys.executable, "-c", program, *line[len(TRAIN) :]], "lost") as first:
            assert first.codes() == [9], first.output(0)
        with start(lost, line, "replacement") as replacement:
            assert survivor.codes() == [75], survivor.output(0)
            start(1 - lost, line, "last").succeed(seconds=60)
            assert replacement.codes() == [0], replacement.output(0)
    assert saved_step(run) == 5


def test_a_worker_that_waits_for_its_peers_obeys_sigterm(endless, tmp_path):
    addresses = free_addresses(2)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(addresses[0].split(":")[1]))) == 0

    with Job("TF_CONFIG", [endless], tmp_path / "job", addresses) as job:
        wait_until(is_listening)
        job.send(0, signal.SIGTERM)
        assert job.codes(seconds=30) == [143]


@each_engine(in_ci="multi_worker")
@pytest.mark.thorough
def test_a_long_compile_is_not_a_lost_peer(endless, run, tmp_path, engine):
    """One worker's first call takes three times --peer_timeout, with no allowance left to hide behind."""
    slow = (
        "import time; from dist_ptb.commands import cli, train; from dist_ptb.system.runtime import import_tensorflow; "
        "import_tensorflow(); from dist_ptb.training.program import Program as P; call, pauses = P.__call__, [15]; "
        "P.__call__ = lambda *given: (time.sleep(pauses.pop() if pauses else 0), call(*given))[1]; cli.run(train.main)"
    )
    flags = [*endless[len(TRAIN) :], "--max_steps=5", f"--strategy={engine}"]
    Job(ENGINES[engine], [[*TRAIN, *flags], [sys.executable, "-c", slow, *flags]], tmp_path / "job").succeed()
    assert saved_step(run) == 5


@each_engine(in_ci="multi_worker")
@pytest.mark.thorough
def test_a_worker_that_freezes_while_compiling_is_still_lost(endless, tmp_path, engine):
    frozen = (
        "import os; from dist_ptb.commands import cli, train; from dist_ptb.system.runtime import import_tensorflow; "
        "import_tensorflow(); from dist_ptb.training.program import Program as P; "
        "P.__call__ = lambda *given: os.kill(os.getpid(), 19); cli.run(train.main)"
    )
    flags = [*endless[len(TRAIN) :], f"--strategy={engine}", "--join_timeout=20"]
    with Job(ENGINES[engine], [[*TRAIN, *flags], [sys.executable, "-c", frozen, *flags]], tmp_path / "job") as job:
        assert job.code(0, seconds=120) == 75, job.output(0)


@pytest.mark.thorough
@pytest.mark.parametrize("engine", [exhaustive("horovod"), "multi_worker", exhaustive("ring")])
def test_a_calling_program_gets_an_error_for_a_frozen_peer_and_can_exit(tiny, run, tmp_path, engine):
    settings = tiny | {"epochs": 300, "save_path": str(run), "peer_timeout": 4, "strategy": engine}
    program = (
        "from dist_ptb import api, errors\n"
        f"try: api.train(**{settings})\n"
        "except errors.PeerLost as error: print('caught', error, flush=True)"
    )
    with Job(ENGINES[engine], [[sys.executable, "-c", program]] * 2, tmp_path / "job") as job:
        wait_for_training(run)
        job.send(1, signal.SIGSTOP)
        job.code(0, seconds=60)
        assert "caught Lost a peer" in job.output(0)


@pytest.mark.thorough
def test_a_hangup_is_ignored_under_nohup(endless, run, tmp_path):
    with Job("", [["nohup", *endless]], tmp_path / "job") as job:
        wait_for_training(run)
        job.send(0, signal.SIGHUP)
        steps = len(losses(run))
        wait_until(lambda: len(losses(run)) > steps + 1000 or job.has_ended(0))
        job.send(0, signal.SIGUSR1)
        assert job.codes() == [128 + signal.SIGUSR1]


@pytest.mark.parametrize("rank", [0, thorough(1)])
def test_a_worker_restarted_alone_on_a_finished_run_exits_0(tiny_run, tmp_path, rank):
    line = [*TRAIN, f"--save_path={tiny_run}", "--strategy=multi_worker"]
    with Job("TF_CONFIG", [line], tmp_path / "job", free_addresses(2), first_rank=rank) as job:
        assert job.codes(seconds=60) == [0] and "is finished" in job.output(0)


def test_a_connection_that_is_reset_while_joining_is_tried_again(monkeypatch):
    addresses, connect, tries = tuple(free_addresses(2)), Meeting._connect, itertools.count()
    monkeypatch.setattr(Meeting, "_connect", lambda *given: connect(*given) if next(tries) else socket.socket())
    with Meeting(addresses, 0, 5) as meeting, Meeting(addresses, 1, 5):
        assert meeting.numeric_addresses() == list(addresses)


@pytest.mark.thorough
def test_a_peer_that_goes_just_after_the_roll_call_is_not_awaited_for_ever(tiny, tmp_path):
    addresses = free_addresses(2)
    line = [*TRAIN, *as_flags(tiny), "--strategy=multi_worker", "--peer_timeout=1", f"--save_path={tmp_path}/run"]
    with Job("TF_CONFIG", [line], tmp_path / "job", addresses) as job:
        with Meeting(tuple(addresses), 1, 120) as meeting:
            meeting.call_roll()
            meeting.listener.accept()  # Rank 0 has asked for this worker's address.
            time.sleep(0.5)
        assert job.code(0, 90) in (75, 137) and "Lost a peer while joining" in job.output(0)
