"""Users' own cells and tasks, and data and functions given from Python."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from dist_ptb import api
from dist_ptb.errors import UserError
from dist_ptb.store.run import Run
from dist_ptb.tasks.listing import task_class
from harness.jobs import QUICK_HOROVODRUN, ROOT, TRAIN, Job, command, losses
from harness.samples import PAIRS, SALES, SMALL_NETWORK, generated_text
from tests.support.marks import exhaustive, thorough
from tests.support.own_code import MY_GRU, Drift, Shifted
from tests.support.steps import make_settings


@pytest.mark.parametrize("task", ["language", thorough("translate"), "forecast"])
def test_a_cell_of_ones_own_serves_every_task(alone, tiny, tmp_path, task):
    settings = {"language": tiny, "translate": PAIRS, "forecast": SALES}[task] | SMALL_NETWORK | {"max_steps": 3}
    api.train(**settings, cell=MY_GRU, save_path=tmp_path, threads=1)
    assert losses(tmp_path) == pytest.approx(alone(settings | {"cell": "gru"}), rel=1e-5)
    for use in lambda: api.load(tmp_path), lambda: api.train(save_path=tmp_path):
        with pytest.raises(UserError, match="never imports code"):
            use()
    assert type(api.load(tmp_path, cell=MY_GRU)).__name__ in ("LanguageModel", "Translator", "Forecaster")


@pytest.mark.thorough
def test_a_run_never_imports_what_it_names(tiny, tmp_path):
    flags = f"--data_path={tiny['data_path']}", "--cell=mine:CELL", "--hidden_size=8", "--max_steps=2"
    (tmp_path / "mine.py").write_text(
        "import tensorflow as tf; from dist_ptb import api; open('imported', 'w')\n"
        "CELL = api.Cell(lambda x, state, product: (tf.tanh(x * product('recurrent', state[0]) + x),), gates=1)"
    )
    script = [Path(sys.executable).with_name("dist-ptb"), "train", *flags, "--save_path=run"]
    subprocess.run(script, cwd=tmp_path, check=True)
    (tmp_path / "imported").unlink()
    done = command("score", "run", stdin="w1", cwd=tmp_path)
    assert done.returncode == 2 and "--cell=MODULE:NAME" in done.stderr and not (tmp_path / "imported").exists()
    assert float(command("score", "run", "--cell=mine:CELL", stdin="w1", cwd=tmp_path).stdout) < 0


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x, state, product: (x,), "never calls"),
        (lambda x, state, product: product("recurrent", state[0]), "returns a tuple"),
        (lambda x, state, product: (product("recurrent", product("recurrent", x)),), "once a step"),
        (lambda x, state, product: (tf.nn.dropout(x + product("recurrent", state[0]), 0.5),), "random numbers"),
    ],
    ids=range(4),
)
def test_a_faulty_cell_is_refused(tiny, tmp_path, step, message):
    with pytest.raises(UserError, match=message):
        api.train(**tiny, cell=api.Cell(step, gates=1), save_path=tmp_path)


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
def test_a_task_of_ones_own_trains_resumes_and_opens(tmp_path, optimizer):
    settings = {"task": Drift, "channels": np.int64(2), "epochs": np.float32(4), "optimizer": optimizer}
    expected = api.train(**settings, save_path=tmp_path / "whole")
    api.train(**settings, save_path=tmp_path / "parts", max_steps=13, cpu_replicas=3)
    result = api.train(task=Drift, save_path=tmp_path / "parts")
    assert losses(tmp_path / "parts") == pytest.approx(losses(tmp_path / "whole"), rel=1e-4)
    assert result["valid_loss"] == pytest.approx(expected["valid_loss"], rel=1e-4)
    assert result["valid_loss"] < Run(tmp_path / "whole").checkpoints.newest().progress.validations[0][1]
    trained = api.load(tmp_path / "parts", Drift)
    assert (
        trained.settings.channels == 2
        and trained.weights["kernel"].shape == (2, 1, 2)
        and trained.weights["gain"].shape == ()
    )
    with pytest.raises(UserError, match="never imports code"):
        api.load(tmp_path / "parts")


@pytest.mark.thorough
def test_its_settings_are_flags_on_any_worker_count(tmp_path):
    task, run = "--task=tests.support.own_code:Shifted", tmp_path / "job run"
    assert "--channels=3\n      Channels of" in command("train", task, "--help", cwd=ROOT).stdout
    Job("horovodrun", [[*TRAIN, task, "--channels=2", f"--save_path={run}"]] * 2, tmp_path / "job").succeed()
    api.train(task=Shifted, channels=2, save_path=tmp_path / "alone")
    assert losses(run) == pytest.approx(losses(tmp_path / "alone"), rel=1e-4)
    assert api.load(run, Shifted).settings.channels == 2


class Averaged(Drift):
    def total(self, errors):
        return tf.reduce_mean(errors)


class Centred(Drift):
    def total(self, errors):
        return tf.reduce_sum(errors + 0.1 * (errors - tf.stop_gradient(errors)) * tf.reduce_mean(errors))


class Unseeded(Drift):
    def batch(self, step):
        return {"x": np.random.default_rng().standard_normal((7, 5, 1))}


class Short(Drift):
    def batch(self, step):
        return {"x": np.zeros((3, 5, 1))}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Averaged, "changes the loss"),
        (Centred, "changes the gradient of"),
        (Unseeded, "other rows"),
        (Short, "batch_size, 7"),
    ],
)
def test_check_names_what_depends_on_the_split(task, message):
    with pytest.raises(UserError, match=message):
        api.check(task)


def test_check_passes_sound_tasks(tiny):
    for gaps in api.check(Drift, channels=4), api.check("language", **tiny):
        assert 0 < max(gaps.values()) < 1e-5


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"model": "small", "optimizer": "muon"}, (0.01, "stepwise", "row")),
        ({"model": "small", "schedule": "linear"}, (1, "linear", "row")),
        ({"optimizer": "adamw"}, (0.005, "linear", "term")),
        ({"optimizer": "sgd", "learning_rate": 3, "loss_per": "row"}, (3, "linear", "row")),
        ({"task": Drift}, (0.02, "linear", "term")),
        ({"task": Drift, "optimizer": "sgd"}, (0.1, "linear", "term")),
    ],
)
def test_the_optimizer_the_schedule_and_the_loss_are_separate(given, expected):
    settings = make_settings(**given)
    assert (settings.learning_rate, settings.schedule, settings.loss_per) == expected


def test_a_function_hears_each_validation_and_can_end_the_run(tmp_path):
    heard = []
    result = api.train(
        task=Drift, epochs=9, save_path=tmp_path, on_validation=lambda x: heard.append(x) or x["epoch"] == 2
    )
    assert [report["step"] for report in heard] == [10, 20] and result["steps"] == 20
    assert result["valid_loss"] == min(report["valid_loss"] for report in heard)
    assert json.loads((tmp_path / "result.json").read_text())["steps"] == 20


def test_data_from_python_is_the_files(tmp_path):
    (tmp_path / "text.txt").write_text(generated_text(300), encoding="utf-8")
    pairs = {
        side: (ROOT / PAIRS["data_path"] / f"train.{side}").read_text("utf-8").splitlines() for side in ("en", "de")
    }
    cases = [
        ({"data_path": tmp_path / "text.txt"}, [generated_text(300).splitlines()]),
        (PAIRS, [list(zip(*pairs.values(), strict=True)), pd.DataFrame(pairs)]),
        (SALES, [pd.read_csv(SALES["data_path"]), pd.read_csv(SALES["data_path"], index_col=0, parse_dates=True)]),
    ]
    for settings, forms in cases:
        kind, given = (
            task_class(settings.get("task", "language")),
            {k: v for k, v in settings.items() if k != "data_path"},
        )
        expected = kind(make_settings(**settings)).fingerprint()
        assert [kind(make_settings(**given), form).fingerprint() for form in forms] == [expected] * len(forms)

    lines, run = cases[0][1][0], tmp_path / "run"
    api.train(data=lines, **SMALL_NETWORK, batch_size=4, max_steps=2, save_path=run)
    assert api.load(run).evaluate(lines) == api.load(run).evaluate(tmp_path / "text.txt")
    with pytest.raises(UserError, match="given from Python"):
        api.train(save_path=run)
    assert api.train(data_path=lines, max_steps=3, save_path=run)["steps"] == 3


@pytest.mark.thorough
@pytest.mark.parametrize("workers", [exhaustive(1), 2])
@pytest.mark.parametrize(
    ("example", "epochs", "last_line"),
    [
        ("keras_text_classifier", 0.1, "held-out examples right"),
        exhaustive("new_cell", 0.05, "the company"),
        ("transformer_task", 0.02, "best validation perplexity"),
    ],
)
def test_the_examples(tmp_path, example, epochs, last_line, workers):
    path = ROOT / f"examples/{example}.py"
    assert len(path.read_text().splitlines()) < 80
    launcher = [*QUICK_HOROVODRUN, "-np", str(workers)] if workers > 1 else []
    done = subprocess.run([*launcher, sys.executable, path, tmp_path, str(epochs)], capture_output=True, text=True)
    assert done.returncode == 0 and last_line in done.stdout, done.stderr
    assert (
        f"workers {workers}" in done.stdout
        and losses(tmp_path)[-1] < Run(tmp_path).checkpoints.newest().progress.first_loss
    )
