"""Runs and data in a real S3 server, and in an emulator of Google's store, both on loopback."""

import itertools
import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from dist_ptb.api import load, train
from dist_ptb.errors import TemporaryFailure, UserError
from dist_ptb.store.metrics import parse_metrics
from dist_ptb.store.run import Run
from dist_ptb.system import object_store
from dist_ptb.system.downloads import readable_path
from dist_ptb.system.object_store import StoreFolder, Url
from dist_ptb.training import session
from harness.jobs import TRAIN, Job, as_flags, command, free_addresses, losses, wait_until
from harness.samples import PAIRS, SALES
from harness.stores import KEY, SECRET, Gate, can_run_s3, s3_variables, seaweed
from tests.support.steps import make_task

pytestmark = [pytest.mark.thorough, pytest.mark.xdist_group("stores")]
_numbers = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not can_run_s3():
        pytest.skip("needs SeaweedFS's `weed`")
    with seaweed(tmp_path_factory.mktemp("weed")) as port, pytest.MonkeyPatch.context() as patch:
        gate = Gate(port)
        for name, value in s3_variables(gate.port).items():
            patch.setenv(name, value)
        object_store._client("s3").mkdir("bucket")
        yield gate
        gate.close()


@pytest.fixture
def gate(server):
    yield server
    server.is_open, server.stall_at = True, None


@pytest.fixture
def url(gate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Url(f"s3://bucket/test {next(_numbers)}")


def stored_losses(url):
    return [record["loss"] for record in parse_metrics(StoreFolder(url).read("metrics.jsonl"))]


def upload(folder, url):
    for path in Path(folder).iterdir():
        StoreFolder(url).write(path.name, path.read_bytes())


def test_everything_from_and_to_the_store(tiny, tiny_run, corpus, url, tmp_path, capsys):
    upload(corpus, url / "text")
    train(**tiny | {"data_path": url / "text"}, save_path=f"{url}/run/", max_steps=30, keep_checkpoints=2)
    result = train(save_path=url / "run")
    assert result["save_path"] == url / "run" and os.listdir() == ["cache"]
    assert stored_losses(url / "run") == pytest.approx(losses(tiny_run), rel=1e-4)
    assert len(Run(url / "run").checkpoints.steps()) == 2
    assert [path.name for path in tmp_path.glob("cache/*/runs-*/*")] == [".lock"]
    assert load(url / "run").evaluate(url / "text/test.txt")["perplexity"] == pytest.approx(result["test_perplexity"])

    load(url / "run").export(url / "export")
    assert load(url / "export").generate("w1", seed=1) == load(url / "run").generate("w1", seed=1)
    with pytest.raises(UserError, match="not empty"):
        load(url / "run").export(url / "export")
    done = command("compare", url / "run", tiny_run, f"--plot={url}/curves.png")
    assert "test_perplexity" in done.stdout and StoreFolder(url).read("curves.png").startswith(b"\x89PNG")

    train(init_from=url / "run", save_path="tuned", max_steps=2)
    train(init_from=url / "run", save_path="tuned", max_steps=3)
    assert stat.S_IMODE(os.stat("tuned/vocab.txt").st_mode) == 0o600

    train(save_path=url / "run", epochs=4, max_steps=result["steps"] + 1)
    assert Run(url / "run").result() is None
    store = StoreFolder(url)
    written = b"".join(map(store.read, store.versions())) + "".join(capsys.readouterr()).encode() + done.stderr.encode()
    assert KEY.encode() not in written and SECRET.encode() not in written


@pytest.mark.parametrize("task", [PAIRS, SALES], ids=["translate", "forecast"])
def test_the_other_tasks_read_the_same_data(task, url):
    source = Path(task["data_path"])
    upload(source, url) if source.is_dir() else StoreFolder(url).write(source.name, source.read_bytes())
    stored = make_task(**task | {"data_path": url if source.is_dir() else url / source.name})
    assert stored.fingerprint() == make_task(**task).fingerprint()


def test_a_copy_of_data_follows_the_store(url):
    store = StoreFolder(url)
    for name in "a.txt", "b.txt", "notes[1].md", "deep/c.txt":
        store.write(name, name.encode())

    def found(path):
        copy = readable_path(path)
        top = next(folder for folder in copy.parents if folder.name == "objects")
        return sorted(file.read_text() for file in top.rglob("*") if file.is_file())

    assert found(url / "*.txt") == ["a.txt", "b.txt"]
    assert found(url / "d*") == ["deep/c.txt"]
    assert found(url / "notes[1].md") == ["notes[1].md"]
    assert len(found(url)) == 4
    untouched = (readable_path(url) / "deep/c.txt").stat().st_mtime_ns
    store.write("a.txt", b"A.txt")
    store.remove("b.txt")
    assert found(url) == ["A.txt", "deep/c.txt", "notes[1].md"]
    assert (readable_path(url) / "deep/c.txt").stat().st_mtime_ns == untouched
    with pytest.raises(UserError, match="nothing at"):
        readable_path(url / "a")


def test_a_kill_during_an_upload(tiny, tiny_run, url, gate, tmp_path, monkeypatch):
    train(**tiny, save_path=url, max_steps=20)
    gate.stall_at = b"/checkpoints/step-000000040.safetensors HTTP"
    with Job("", [[*TRAIN, f"--save_path={url}", "--max_steps=40"]], tmp_path / "job") as job:
        assert gate.has_stalled.wait(120)
        job.send(0, signal.SIGKILL)
    gate.stall_at = None
    assert Run(url).checkpoints.steps() == [20] and len(stored_losses(url)) == 40

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    train(save_path=url)
    assert stored_losses(url) == pytest.approx(losses(tiny_run), rel=1e-4)


def test_two_workers_outlast_an_outage(tiny, tiny_run, url, gate, tmp_path):
    line = [*TRAIN, *as_flags(tiny | {"save_path": url, "peer_timeout": 5})]
    with Job("TF_CONFIG", [line] * 2, tmp_path / "job") as job:
        wait_until(lambda: "run folder" in job.output(0))
        gate.is_open = False
        wait_until(lambda: list(tmp_path.glob("cache/*/runs-*/result.json")))
        wait_until(lambda: "is sent when the store is back" in job.output(0))
        assert not job.has_ended(0)
        gate.is_open = True
        job.succeed()
    assert "has caught up" in job.output(0) and "Traceback" not in job.output(0)
    assert stored_losses(url) == pytest.approx(losses(tiny_run), rel=1e-4)
    assert Run(url).result()["test_perplexity"] == pytest.approx(Run(tiny_run).result()["test_perplexity"], rel=1e-4)


def test_work_that_was_never_sent_goes_with_the_next_start(tiny, url, gate, monkeypatch, capsys):
    def cut_off(_):
        gate.is_open = False

    monkeypatch.setattr(session, "_STORE_PATIENCE", 0)
    with pytest.raises(TemporaryFailure, match="lacks the latest work"):
        train(**tiny, save_path=url, max_steps=120, eval_every=50, on_validation=cut_off)
    gate.is_open = True
    assert 120 not in Run(url).checkpoints.steps()
    train(save_path=url, max_steps=121)
    assert "Resuming from step 120." in capsys.readouterr().out and len(stored_losses(url)) == 121


def test_a_job_whose_run_is_taken_stops_writing(tiny, url):
    def take_over(_):
        wait_until(lambda: "vocab.txt" in StoreFolder(url).names())
        StoreFolder(url).write(".lock", b"another job")

    with pytest.raises(UserError, match="Another job has taken over"):
        train(**tiny, save_path=url, on_validation=take_over)
    assert Run(url).result() is None


@pytest.mark.parametrize(
    ("variables", "words"),
    [({"AWS_SECRET_ACCESS_KEY": "wrong"}, "Check your credentials"), ({"AWS_ENDPOINT_URL": "CLOSED"}, "not answer")],
)
def test_a_store_that_refuses_gets_one_line(url, variables, words):
    variables = {name: x.replace("CLOSED", f"http://{free_addresses(1)[0]}") for name, x in variables.items()}
    done = command("evaluate", url, env=os.environ | variables)
    assert done.stderr.count("\n") == 1 and words in done.stderr and KEY not in done.stderr
    assert done.returncode == (2 if "credentials" in words else 75)


def test_a_prefix_with_other_objects_is_left_alone(tiny, url):
    StoreFolder(url).write("thesis.pdf", b"mine")
    with pytest.raises(UserError, match="holds other files"):
        train(**tiny, save_path=url)
    assert StoreFolder(url).names() == ["thesis.pdf"]


def test_googles_store(tiny, tiny_run, tmp_path):
    address = free_addresses(1)[0]
    emulator = "from gcp_storage_emulator.server import create_server as c; import time; "
    emulator += f"c('127.0.0.1', {address.split(':')[1]}, True, 'bucket').start(); print(flush=True); time.sleep(600)"
    variables = os.environ | {
        "STORAGE_EMULATOR_HOST": f"http://{address}",
        "FSSPEC_GS": json.dumps({"token": "anon"}),
        "FSSPEC_GCS": json.dumps({"token": "anon"}),
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # That would ask Google's own servers about the bucket.
        "NO_GCE_CHECK": "true",
        "no_proxy": "127.0.0.1",
    }
    with subprocess.Popen([sys.executable, "-c", emulator], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            for flags in [*as_flags(tiny), "--max_steps=5"], []:
                done = command("train", "--save_path=gs://bucket/run", *flags, env=variables, cwd=tmp_path)
                assert (done.returncode, done.stderr) == (0, "")
            found = json.loads(command("compare", "gs://bucket/run", "--json", env=variables).stdout)
        finally:
            server.kill()
    assert "Resuming from step 5." in done.stdout
    assert found["test_perplexity"] == pytest.approx(Run(tiny_run).result()["test_perplexity"], rel=1e-4)
