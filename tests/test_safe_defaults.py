"""Damage, failing disks, private data, open ports and sizes that cannot fit."""

import errno
import json
import os
import random
import shlex
import shutil
import signal
import stat
import subprocess
import sys

import psutil
import pytest

from dist_ptb.api import load, train
from dist_ptb.errors import TemporaryFailure, UserError
from dist_ptb.store.run import Run
from dist_ptb.system.files import mode_within
from dist_ptb.tasks.language.windows import Windows
from harness.hosts import ADDRESSES, LINK, Hosts
from harness.jobs import QUICK_HOROVODRUN, ROOT, STOCK_HOROVODRUN, TRAIN, Job, as_flags, command, losses, wait_until
from harness.samples import PAIRS, SALES, SMALL_NETWORK, generated_text
from tests.support.marks import exhaustive, needs_hosts, thorough
from tests.support.own_code import Drift
from tests.support.steps import make_task

DAMAGES = {
    "emptied": lambda content: b"",
    "halved": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "lines reversed": lambda content: b"".join(content.splitlines(keepends=True)[::-1]),
    "another object": lambda content: b'{"format_version": 2, "fingerprint": 1}',
    "a list": lambda content: b"[1]\n",
    "noise": lambda content: random.Random(0).randbytes(len(content)),
    "deleted": None,
}
USES = {
    "language": lambda run: load(run).evaluate(),
    "translate": lambda run: load(run).tokenizer.encode("the cat").ids.tolist(),
    "forecast": lambda run: load(run).collection.to_bytes(),
}


@pytest.mark.thorough
@pytest.mark.parametrize("task", ["language", "translate", "forecast"])
def test_damage_to_any_file_gives_the_right_result_or_one_line(tiny, tmp_path, task):
    data = {"language": tiny, "translate": PAIRS, "forecast": SALES}[task]
    run = tmp_path / "run"
    train(**data | SMALL_NETWORK | {"epochs": 0.03}, save_path=run)
    expected, refused = USES[task](run), set()
    for path in [path for path in run.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        for damage in DAMAGES.values():
            path.write_bytes(damage(content)) if damage else path.unlink()
            try:
                Run(run).result()
                if not path.name.startswith(("events", "curves", "metrics", ".lock")):  # No command reads these.
                    assert USES[task](run) == expected, path
            except UserError as error:
                assert "\n" not in str(error)
                refused.add(path.name)
            path.write_bytes(content)
    needed = {"language": "vocab.txt", "translate": "subwords.model", "forecast": "series.json"}[task]
    assert {"config.json", "result.json", needed} <= refused


@pytest.mark.parametrize(("name", "value"), [("hidden_size", 9), ("cell", "gru"), ("dropout", "x"), ("num_layers", 2)])
def test_an_edited_config_is_refused(tiny_run, tmp_path, name, value):
    run = shutil.copytree(tiny_run, tmp_path / "run", ignore=shutil.ignore_patterns("result.json"))
    (run / "config.json").write_text(json.dumps(Run(run).record | {name: value}))
    for use in load, lambda run: train(save_path=run):
        with pytest.raises(UserError, match=r"config\.json"):
            use(run)


def test_a_resume_mends_what_it_can_make_again(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run", ignore=shutil.ignore_patterns("result.json"))
    for name in "vocab.txt", "test_ids.npy", "metrics.jsonl":
        (run / name).write_bytes(b"[1]\n7\n\xff\0")
    train(save_path=run)
    (run / "vocab.txt").write_bytes(b"\xef\xbb\xbf" + (run / "vocab.txt").read_bytes().replace(b"\n", b"\r\n"))
    assert load(run).evaluate() == load(tiny_run).evaluate()


def test_a_checkpoint_of_another_run_is_refused(tmp_path):
    for seed in 0, 1:
        train(task=Drift, seed=seed, max_steps=3 + seed, save_path=tmp_path / str(seed))
    shutil.copy(next(tmp_path.glob("1/checkpoints/*")), tmp_path / "0/checkpoints")
    with pytest.raises(UserError, match=r"step-000000004\.safetensors is from another run"):
        train(task=Drift, save_path=tmp_path / "0")


@pytest.mark.thorough
def test_a_job_follows_its_folder_and_leaves_a_namesake_alone(tiny, tiny_run, tmp_path):
    run, moved = tmp_path / "run", tmp_path / "moved"
    with Job("", [[*TRAIN, *as_flags(tiny | {"epochs": 900, "save_path": run})]], tmp_path / "job") as job:
        wait_until(lambda: losses(run))
        run.rename(moved)
        shutil.copytree(tiny_run, run)
        steps = len(losses(moved))
        wait_until(lambda: len(losses(moved)) > steps + 500)
        job.send(0, signal.SIGTERM)
        assert job.codes() == [143]
    subprocess.run(["diff", "--recursive", run, tiny_run], check=True)
    assert Run(moved).checkpoints.newest().progress.step == len(losses(moved))
    assert f"--save_path={moved}" in job.output(0)


@pytest.mark.parametrize("failures", [3, 99])
def test_an_error_of_the_disk_is_retried_and_then_allows_a_restart(tmp_path, monkeypatch, failures):
    train(task=Drift, epochs=2, max_steps=3, save_path=tmp_path)
    left, replace = [failures], os.replace

    def failing(source, *others, **options):
        if source.startswith("checkpoints") and left[0]:
            left[0] -= 1
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        replace(source, *others, **options)

    with monkeypatch.context() as patch:
        patch.setattr("dist_ptb.store.writer.RETRY_PAUSES", (0, 0, 0))
        patch.setattr(os, "replace", failing)
        if failures > 3:
            with pytest.raises(TemporaryFailure, match=r"Input/output error, in 4 tries\. To resume") as raised:
                train(task=Drift, save_path=tmp_path)
            assert raised.value.exit_code == 75
        else:
            train(task=Drift, save_path=tmp_path)
    assert train(task=Drift, save_path=tmp_path)["steps"] == len(losses(tmp_path)) == 20


@pytest.mark.parametrize(("mode", "allowed"), [(0o600, 0o600), (0o640, 0o640), (0o644, 0o644)])
def test_what_holds_the_text_is_no_more_readable_than_the_text(tmp_path, monkeypatch, mode, allowed):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "text.txt").write_text(generated_text(300), encoding="utf-8")
    (tmp_path / "text.txt").chmod(mode)
    umask = os.umask(0o022)
    try:
        train(data_path=tmp_path / "text.txt", **SMALL_NETWORK, batch_size=4, max_steps=1, save_path=tmp_path / "run")
        if mode == 0o600:
            load(tmp_path / "run").export(tmp_path / "export")
            train(
                init_from=tmp_path / "run",
                data=generated_text(300).splitlines(),
                max_steps=1,
                save_path=tmp_path / "child",
            )
    finally:
        os.umask(umask)
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*/**/*") if path.is_file()}
    assert len(modes) > 8
    assert modes == {path: 0o600 if "cache" in path.parts else allowed for path in modes}


def test_a_closed_folder_guards_its_files_copies_too(tmp_path):
    (tmp_path / "home/run").mkdir(parents=True)
    (tmp_path / "home").chmod(0o700)
    (source := tmp_path / "home/text.txt").touch(0o644)
    assert (mode_within([source], tmp_path), mode_within([source], tmp_path / "home/run")) == (0o600, 0o666)


def test_identical_splits_are_refused(tmp_path):
    for name in "train.txt", "valid.txt", "train.a", "train.b", "test.a", "test.b":
        (tmp_path / name).write_text(generated_text(300), encoding="utf-8", newline="\r\n" if "valid" in name else None)
    with pytest.raises(UserError, match="train and valid splits hold the same text"):
        train(data_path=tmp_path, save_path=tmp_path / "run")
    with pytest.raises(UserError, match="train and test splits hold the same text"):
        train(task="translate", data_path=tmp_path, source="a", target="b", save_path=tmp_path / "run")
    (tmp_path / "valid.txt").unlink()  # As it advises
    assert make_task(data_path=str(tmp_path)).steps_per_epoch


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"hidden_size": 16384}, "--hidden_size"),
        ({"num_steps": 10000}, "--num_steps"),
        (SALES | {"batch_size": 1048576}, "--batch_size"),
        (PAIRS | {"batch_size": 1048576}, "--batch_size"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_numbers(tmp_path, monkeypatch, settings, flag):
    monkeypatch.setattr("dist_ptb.training.memory.usable_memory", lambda: 16_000_000_000)
    with pytest.raises(UserError, match=rf"needs about [\d,.]+ GB of memory, and 16.0 GB is available.*{flag}"):
        train(**settings, save_path=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_start_up_does_not_grow_with_the_runs_length(tiny, monkeypatch):
    read, window = [], Windows.__getitem__
    monkeypatch.setattr(Windows, "__getitem__", lambda *given: read.append(1) or window(*given))
    assert make_task(**tiny | {"epochs": 100_000}).total_steps > 10_000_000 and len(read) <= 10_000


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("train {flags} >&- 2>&- <&-", 0),
        thorough("train {flags} >/dev/full", 0),
        ("train --hiden_size=3 2>/dev/full", 2),
        ("train --data_path=missing 2>&- >/dev/full", 2),
        ("train --help >&-", 0),
        ("score {run} <&-", 0),
        thorough("evaluate {run} >&-", 0),
        thorough("evaluate {run} >/dev/full", 1),  # Its result is lost, so it has failed.
    ],
)
def test_closed_and_unwritable_streams(tiny, tiny_run, tmp_path, line, code):
    flags = shlex.join(as_flags(tiny | {"epochs": 0.1, "save_path": tmp_path}))
    script = f"{shlex.quote(sys.executable)} -m dist_ptb.{line.format(flags=flags, run=tiny_run)}"
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert done.returncode == code and "Traceback" not in done.stderr and "Exception ignored" not in done.stderr
    assert "{flags}" not in line or Run(tmp_path).result()


def listening_addresses(process):
    found = set()
    for member in process, *process.children(recursive=True):
        try:
            found |= {socket.laddr.ip for socket in member.net_connections() if socket.status == psutil.CONN_LISTEN}
        except psutil.NoSuchProcess:
            continue
    return found


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("launcher", "flags", "is_open"),
    [
        (QUICK_HOROVODRUN, [], False),
        exhaustive(QUICK_HOROVODRUN, ["--plan=gpu", "--num_steps=3"], False),
        exhaustive(QUICK_HOROVODRUN, ["--strategy=multi_worker"], False),
        (STOCK_HOROVODRUN, ["--strategy=multi_worker"], True),
    ],
)
def test_a_job_on_one_host_listens_only_on_loopback_or_says_so(tiny, tmp_path, launcher, flags, is_open):
    line = [*launcher, "-np", "2", *TRAIN, *as_flags(tiny | {"epochs": 300, "save_path": tmp_path}), *flags]
    seen = set()
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            wait_until(lambda: seen.update(listening_addresses(psutil.Process(process.pid))) or losses(tmp_path))
        finally:
            process.send_signal(signal.SIGTERM if is_open else signal.SIGHUP)
        output = process.communicate(timeout=60)[0]
    assert seen and all(address.startswith("127.") for address in seen) != is_open, seen
    assert ("Open, with no authentication" in output) == is_open
    assert Run(tmp_path).checkpoints.newest().progress.step == len(losses(tmp_path))


@needs_hosts
@pytest.mark.thorough
def test_gloo_is_avoided_on_a_host_whose_name_leads_off_loopback(tiny, tmp_path):
    line = [*QUICK_HOROVODRUN, "-np", "2", *TRAIN, *as_flags(tiny | {"max_steps": 3, "save_path": tmp_path})]
    with Hosts() as hosts:
        output = subprocess.run([*hosts.on(0), *line], capture_output=True, text=True, check=True).stdout
    assert "ring (picked by auto, in place of horovod" in output and "Open, with" not in output


@pytest.fixture
def ssh_hosts(tmp_path):
    """Two hosts, with a real sshd on the second. Gives the start of a command on the first that can reach it."""
    if not os.path.exists("/usr/sbin/sshd"):
        pytest.skip("needs openssh-server")
    for name in "host_key", "user_key":
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    options = f"-f /dev/null -h {tmp_path}/host_key -o AuthorizedKeysFile={tmp_path}/user_key.pub -o StrictModes=no"
    server = f"mount -t tmpfs none /run && mkdir /run/sshd && exec /usr/sbin/sshd -D {options} -o PidFile=none"
    (tmp_path / "bin").mkdir()
    client = f"{shutil.which('ssh')} -F /dev/null -i {tmp_path}/user_key -o UserKnownHostsFile=/dev/null"
    (tmp_path / "bin/ssh").write_text(f'#!/bin/sh\nexec {client} "$@"\n')
    (tmp_path / "bin/ssh").chmod(0o755)
    with Hosts() as hosts, subprocess.Popen([*hosts.on(1), "unshare", "--mount", "sh", "-c", server]) as sshd:
        try:
            wait_until(lambda: b":22 " in hosts.run(1, "ss -ltn"))
            yield [*hosts.on(0), "env", f"PATH={tmp_path}/bin:{os.environ['PATH']}", f"HOME={tmp_path}"]
        finally:
            for child in psutil.Process(sshd.pid).children(recursive=True):
                child.kill()
            sshd.terminate()


@pytest.mark.thorough
@needs_hosts
@pytest.mark.parametrize("number", [exhaustive(signal.SIGTERM), signal.SIGKILL])
def test_workers_behind_ssh_save_and_leave_when_their_launcher_has_gone(ssh_hosts, tiny, tmp_path, number):
    run = tmp_path / "run"
    launch = [*ssh_hosts, *STOCK_HOROVODRUN, "-np", "2", "-H", f"{ADDRESSES[1]}:2", "--network-interface", LINK]
    line = [*launch, *TRAIN, *as_flags(tiny | {"epochs": 900, "save_path": run})]
    with subprocess.Popen(line, cwd=ROOT) as launcher:
        try:
            wait_until(lambda: losses(run))
            workers = [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == line[len(launch) :]]
        finally:
            launcher.send_signal(number)
    try:
        assert len(workers) == 2 and not psutil.wait_procs(workers, 30)[1]
    finally:
        for worker in filter(psutil.Process.is_running, workers):
            worker.kill()
    steps = Run(run).checkpoints.newest().progress.step
    assert steps == len(losses(run))
    assert command("train", f"--save_path={run}", f"--max_steps={steps + 1}").returncode == 0


@needs_hosts
@pytest.mark.thorough
def test_the_chosen_gpus_reach_remote_hosts(ssh_hosts, tmp_path):
    (tmp_path / "dist_ptb").mkdir()  # A stand-in for the trainer, since `python -m` looks in the current folder first
    (tmp_path / "dist_ptb/__init__.py").write_text(f"__path__.append({str(ROOT / 'dist_ptb')!r})")
    (tmp_path / "dist_ptb/train.py").write_text("import os; print('sees', os.environ.get('CUDA_VISIBLE_DEVICES'))")
    line = [*ssh_hosts, f"PYTHON={sys.executable}", ROOT / "launch/gpu.sh", "--gpus=2,3", f"--hosts={ADDRESSES[1]}:2"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout.count("sees 2,3") == 2, done.stdout + done.stderr


@needs_hosts
@pytest.mark.thorough
def test_an_elastic_job_leaves_out_a_host_that_does_not_answer(ssh_hosts):
    hosts = f"{ADDRESSES[1].rpartition('.')[0]}.9:2,{ADDRESSES[1]}:2"
    options = ["-np", "2", "--min-np", "2", "-H", hosts, "--network-interface", LINK]
    line = [*ssh_hosts, *QUICK_HOROVODRUN, *options, "sh", "-c", "echo one of $HOROVOD_SIZE"]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and done.stdout.count("one of 2") == 2, done.stderr
    assert f"Starting on 2 workers: {ADDRESSES[1]}:2\n" in done.stderr
