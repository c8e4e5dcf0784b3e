import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from dist_ptb.api import load, train
from dist_ptb.errors import UserError
from dist_ptb.store.checkpoints import Checkpoint, Checkpoints, Progress
from dist_ptb.store.run import Run
from dist_ptb.store.writer import RunWriter
from dist_ptb.system.files import Folder
from harness.jobs import losses
from harness.samples import PAIRS, SALES, SMALL_NETWORK, generated_text
from tests.support.marks import thorough


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in [folder, *folder.rglob("*")]
    }


def assert_identical(first, second):
    assert losses(first) == losses(second)
    np.testing.assert_equal(*(Run(folder).checkpoints.newest().arrays for folder in (first, second)))


def test_what_a_run_holds(tiny_run):
    result, config = (json.loads((tiny_run / name).read_text()) for name in ("result.json", "config.json"))
    records = [json.loads(line) for line in (tiny_run / "metrics.jsonl").read_text().splitlines()]
    assert [record["step"] for record in records] == list(range(1, result["steps"] + 1))
    assert set(records[0]) == {"step", "epoch", "loss", "grad_norm", "learning_rate", "words_per_second"}
    assert config["format_version"] == 2 and config["hidden_size"] == 24 and "tensorflow" in config["versions"]
    assert 3 < result["test_perplexity"] < 40  # Of 202 words, of which three can follow each
    assert (tiny_run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_resume_is_bit_for_bit_even_past_a_damaged_checkpoint(tiny, tiny_run, tmp_path, capsys):
    for steps in 50, 130:
        assert train(**tiny, save_path=tmp_path, max_steps=steps)["steps"] == steps
    newest = tmp_path / "checkpoints" / "step-000000130.safetensors"
    content = bytearray(newest.read_bytes())
    content[-100] ^= 1
    newest.write_bytes(content)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 131, "lo')
    train(**tiny, save_path=tmp_path)
    assert "step-000000130.safetensors is damaged" in capsys.readouterr().err
    assert_identical(tmp_path, tiny_run)

    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in events.Tensors("train/loss")] == list(range(1, len(losses(tiny_run)) + 1))
    assert len(events.Tensors("valid/perplexity")) == 3


@pytest.mark.parametrize("task", [thorough(PAIRS), SALES], ids=["translate", "forecast"])
def test_other_tasks_resume_bit_for_bit(task, tmp_path):
    for name, steps in ("whole", 9), ("parts", 4), ("parts", 9):
        train(**task, **SMALL_NETWORK, batch_size=8, save_path=tmp_path / name, max_steps=steps)
    assert_identical(tmp_path / "whole", tmp_path / "parts")


def test_a_finished_run_says_so_and_another_is_refused_by_name(tiny, tiny_run, tmp_path, capsys):
    before = snapshot(tiny_run)
    assert "test_perplexity" in train(**tiny | {"log_every": 7, "threads": 1}, save_path=tiny_run)
    assert "is finished" in capsys.readouterr().out
    (tmp_path / "other.txt").write_text(generated_text(900), encoding="utf-8")
    for change, message in [
        ({"hidden_size": 8}, "--hidden_size is 8 now but 24 in the run"),
        ({"seed": 1}, "--seed"),
        ({"data_path": tmp_path / "other.txt"}, "corpus"),
    ]:
        with pytest.raises(UserError, match=message):
            train(**tiny | change, save_path=tiny_run)
    assert snapshot(tiny_run) == before


@pytest.mark.parametrize("name", ["thesis.tex", "config.json"])
def test_a_folder_of_other_files_is_left_alone(tiny, tmp_path, name):
    (tmp_path / name).write_text("{}")
    before = snapshot(tmp_path)
    with pytest.raises(UserError, match=r"no run|not a run"):
        train(**tiny, save_path=tmp_path)
    assert snapshot(tmp_path) == before


def test_two_jobs_cannot_write_one_folder(tiny, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr("dist_ptb.store.writer._LOCK_SECONDS", 0.2)
    shutil.copytree(tiny_run, tmp_path / "run", ignore=shutil.ignore_patterns("result.json"))
    run = Run(tmp_path / "run")
    holder = RunWriter(str(run.path), run.record, [])
    with pytest.raises(UserError, match="Another job"):
        train(**tiny, save_path=run.path)
    holder.close()
    assert train(**tiny, save_path=run.path)["test_perplexity"] == Run(tiny_run).result()["test_perplexity"]


def test_the_best_checkpoint_is_kept_and_used(tmp_path):
    checkpoints, progress = Checkpoints(Folder(tmp_path), {""}), Progress()
    for progress.step, loss in enumerate([5.0, 3.0, 4.0, 4.5, 4.6, 4.7], 1):
        progress.validations.append((progress.step, loss))
        checkpoints.save(Checkpoint(progress, {"weights/a": np.zeros(1)}), keep=2)
    assert sorted(path.stem[-1] for path in tmp_path.glob("checkpoints/*")) == ["2", "5", "6"]
    assert (checkpoints.best().progress.step, checkpoints.newest().progress.step) == (2, 6)
    for path in tmp_path.glob("checkpoints/*"):
        path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(UserError, match="Every checkpoint"):
        checkpoints.newest()


def test_a_part_epoch_reads_no_batch_past_its_end(tmp_path):
    """The touched words are sized for the run's own batches, and here later ones hold more."""
    rows = (["a"] * 170 + [f"w{row}_{place % 40}" for place in range(230)] for row in range(4))
    (tmp_path / "train.txt").write_text(" ".join(word for row in rows for word in row))
    for split, text in ("valid", "a a a"), ("test", "a a"):
        (tmp_path / f"{split}.txt").write_text(text)
    settings = {"model": "test", "data_path": tmp_path, "batch_size": 4, "num_steps": 40, "epochs": 0.3}
    assert train(**settings, save_path=tmp_path / "run")["steps"] == 3


def test_default_folders_and_the_profiler(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (train(**tiny, max_steps=20, profile=profile)["save_path"] for profile in (False, True))
    assert first != second and (tmp_path / "runs/latest").resolve() == (tmp_path / second).resolve()
    assert next((tmp_path / second).glob("plugins/profile/*/*.xplane.pb")).stat().st_size > 10_000
    assert load("runs/latest").evaluate()["perplexity"] < 200  # An unfinished run can be used.


@pytest.mark.thorough
def test_a_run_named_by_the_latest_link_stays_that_run(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    first = tmp_path.resolve() / train(**tiny, max_steps=5)["save_path"]
    opened = Run("runs/latest")
    writer = RunWriter("runs/latest", opened.record, [])
    second = train(**tiny, init_from="runs/latest", max_steps=5)["save_path"]
    assert opened.path.resolve() == writer.path.resolve() == first
    writer.close()
    assert f"--init_from={first} " in capsys.readouterr().out
    assert train(**tiny, init_from=first, save_path=second, max_steps=6)["steps"] == 6


def test_init_from_goes_on_from_a_runs_weights(tiny_run, tmp_path):
    (tmp_path / "new.txt").write_text(generated_text(600, seed=5) + "novel words\n", encoding="utf-8")
    settings = {"init_from": tiny_run, "data_path": tmp_path / "new.txt", "batch_size": 8, "epochs": 2, "log_every": 1}
    result = train(**settings, dropout=0.1, sampled_words=0, save_path=tmp_path / "run")
    assert losses(tmp_path / "run")[0] < losses(tiny_run)[0] - 1
    assert (tmp_path / "run/vocab.txt").read_bytes() == (tiny_run / "vocab.txt").read_bytes()
    assert result["valid_perplexity"] < 1.2 * Run(tiny_run).result()["valid_perplexity"]
    with pytest.raises(UserError, match="--hidden_size is 9"):
        train(**settings, hidden_size=9, save_path=tmp_path / "other")


def test_the_first_resume_purges_tensorboards_curve(tiny, tmp_path):
    for steps in 10, 30:
        train(**tiny, save_path=tmp_path / str(steps), max_steps=steps)
    shutil.copytree(tmp_path / "30", tmp_path / "run", ignore=shutil.ignore_patterns("step-*"))
    run = Run(tmp_path / "run")  # As if it had been killed at step 30, with its last checkpoint at step 10
    run.checkpoints.save(replace(Run(tmp_path / "10").checkpoints.newest(), run_id=run.record["run_id"]), keep=2)
    train(save_path=run.path, max_steps=20)
    assert [event.step for event in EventAccumulator(str(run.path)).Reload().Tensors("train/loss")] == [*range(1, 21)]
