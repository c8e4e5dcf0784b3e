"""The central promise: no engine and no worker count changes the model."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from dist_ptb.api import train
from dist_ptb.store.run import Run
from dist_ptb.training.step import Step
from harness.hosts import Hosts
from harness.jobs import HOROVODRUN, QUICK_HOROVODRUN, TRAIN, Job, as_flags, losses
from harness.samples import PAIRS, SALES, SMALL_NETWORK
from tests.support.marks import exhaustive, needs_hosts, thorough
from tests.support.steps import make_task, stepped_losses

# No count from 2 to 4 divides these rows, some workers share a group of them, and these limits clip every step.
EXACT = {"precision": "float32", "log_every": 1}
ON_PTB = {
    "fast": EXACT | {"batch_size": 31, "sampled_rows": 8, "max_grad_norm": 0.05, "max_steps": 30},
    "small": EXACT | {"model": "small", "batch_size": 19, "dropout": 0.2, "max_grad_norm": 1.0, "max_steps": 12},
}
TRAIN_MANY = [sys.executable, "-m", "tests.support.train_many"]
pytestmark = pytest.mark.xdist_group("same model")


def same(found, expected):
    return found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("recipe", ON_PTB)
def test_these_recipes_clip_every_step(alone, recipe):
    assert all(record["grad_norm"] > ON_PTB[recipe]["max_grad_norm"] for record in alone.records(ON_PTB[recipe]))


@pytest.mark.parametrize("recipe", ["fast", thorough("small")])
@pytest.mark.parametrize("replicas", [exhaustive(1), 3, exhaustive(4)])
def test_mirrored(alone, recipe, replicas):
    assert same(stepped_losses(ON_PTB[recipe], replicas, threads=2), alone(ON_PTB[recipe]))


@pytest.mark.parametrize(
    ("launcher", "workers", "engine"),
    [
        ("horovodrun", 2, {}),
        exhaustive("horovodrun", 3, {}),
        thorough("TF_CONFIG", 2, {"strategy": "multi_worker"}),
        exhaustive("TF_CONFIG", 3, {"strategy": "multi_worker"}),
        exhaustive("horovodrun", 2, {"strategy": "multi_worker", "cpu_replicas": 2}),
        exhaustive("horovodrun", 2, {"strategy": "ring", "cpu_replicas": 2}),
    ],
)
def test_workers(alone, tiny, tmp_path, launcher, workers, engine):
    narrow = tiny | {"precision": "bfloat16", "max_steps": 16}
    runs = [own | engine | {"save_path": str(tmp_path / name)} for name, own in (ON_PTB | {"narrow": narrow}).items()]
    job = Job(launcher, [[*TRAIN_MANY, json.dumps(runs)]] * workers, tmp_path / "job")
    job.succeed()
    assert job.output(0).split()[1].strip(":") == engine.get("strategy", {"TF_CONFIG": "ring"}.get(launcher, "horovod"))
    assert job.output(1) == ""
    for name, settings in ON_PTB.items():
        assert same(losses(tmp_path / name), alone(settings))
    assert losses(tmp_path / "narrow") == pytest.approx(alone(narrow), rel=3e-3)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("launcher", "workers", "recipe"),
    [([HOROVODRUN], 4, "fast"), exhaustive(QUICK_HOROVODRUN, 4, "small")],
)
def test_the_real_command_line(alone, tmp_path, launcher, workers, recipe):
    flags = as_flags(ON_PTB[recipe] | {"save_path": tmp_path})
    subprocess.run([*launcher, "-np", str(workers), *TRAIN, *flags], check=True, timeout=400)
    assert same(losses(tmp_path), alone(ON_PTB[recipe]))


@pytest.mark.thorough
@pytest.mark.parametrize("recipe", ["fast", exhaustive("small")])
@pytest.mark.parametrize("fault", ["clips each replica", exhaustive("resets the state")])
def test_the_comparison_catches_faults(alone, monkeypatch, recipe, fault):
    settings = ON_PTB[recipe]
    expected, contributions, total = alone(settings), Step.contributions, Step.total

    def forgetful(step, carried, inputs):
        return contributions(step, carried, inputs._replace(keeps_state=False))

    def clipped(step, lanes, touched):
        local = total(step, lanes, touched)
        limit = settings["max_grad_norm"] * (len(step.rows) if recipe == "small" else local.terms)
        gradients, _ = tf.clip_by_global_norm(list(local.gradients.values()), limit)
        return local._replace(gradients=dict(zip(local.gradients, gradients, strict=True)))

    monkeypatch.setattr(Step, *(("contributions", forgetful) if fault == "resets the state" else ("total", clipped)))
    assert not same(stepped_losses(settings, 3), expected)


@pytest.mark.thorough
def test_every_cell_and_task_and_16_bits(alone, tiny, tmp_path):
    """Each stops half-way and resumes, and must match one unbroken process."""
    short = {"max_steps": 16, "batch_size": 11}
    cases = {cell: tiny | short | {"cell": cell, "num_layers": 2} for cell in ("gru", "elman", "jordan")}
    cases |= {"pairs": PAIRS | SMALL_NETWORK | short, "sales": SALES | SMALL_NETWORK | short}
    cases |= {"subwords": tiny | short | {"tokens": "subword", "vocab_size": 400, "bigram_rows": 97}}
    cases["gru"] |= {"decay_all_rows": True}
    cases |= {"float16": tiny | short | {"precision": "float16"}}
    runs = [
        settings | {"save_path": str(tmp_path / name), "max_steps": steps}
        for name, settings in cases.items()
        for steps in (7, 16)
    ]
    Job("horovodrun", [[*TRAIN_MANY, json.dumps(runs)]] * 2, tmp_path / "job").succeed()
    for name, settings in cases.items():
        assert losses(tmp_path / name) == pytest.approx(alone(settings), rel=3e-3 if "float" in name else 1e-4), name


@pytest.mark.thorough
def test_a_run_moves_between_engines(tiny, tiny_run, tmp_path):
    settings = tiny | {"save_path": tmp_path / "run"}
    Job("horovodrun", [[*TRAIN, *as_flags(settings), "--max_steps=70"]] * 3, tmp_path / "first").succeed()
    for strategy, steps in ("multi_worker", 150), ("ring", 230):
        flags = {"save_path": settings["save_path"], "strategy": strategy, "max_steps": steps}
        Job("TF_CONFIG", [[*TRAIN, *as_flags(flags)]] * 2, tmp_path / strategy).succeed()
    result, expected = train(**settings), json.loads((tiny_run / "result.json").read_text())
    assert same(losses(tmp_path / "run"), losses(tiny_run))
    assert same(result["test_perplexity"], expected["test_perplexity"])
    curves = [Run(path).checkpoints.newest().progress.validations for path in (tmp_path / "run", tiny_run)]
    np.testing.assert_allclose(*curves, rtol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(("launcher", "workers"), [("horovodrun", 3), exhaustive("TF_CONFIG", 2)])
def test_a_sliced_softmax_is_saved_validated_and_resumed_whole(corpus, tmp_path, launcher, workers):
    sizes = {"hidden_size": 8, "batch_size": 7, "num_steps": 5, "towers": 2, "learning_rate": 0.3, "epochs": 0.1}
    settings = EXACT | sizes | {"model": "test", "data_path": str(corpus)}
    assert make_task(**settings).sliceable
    expected = train(**settings, save_path=tmp_path / "alone")
    train(**settings, save_path=tmp_path / "run", max_steps=10)
    runs = [settings | {"save_path": str(tmp_path / "run"), "max_steps": steps} for steps in (20, 0)]
    runs.append(settings | {"save_path": str(tmp_path / "narrow"), "precision": "bfloat16"})
    Job(launcher, [[*TRAIN_MANY, json.dumps(runs)]] * workers, tmp_path / "job").succeed()
    assert same(losses(tmp_path / "run"), losses(tmp_path / "alone"))
    assert losses(tmp_path / "narrow") == pytest.approx(losses(tmp_path / "alone"), rel=0.01)
    for name in "valid_perplexity", "test_perplexity":
        assert same(Run(tmp_path / "run").result()[name], expected[name])


@pytest.mark.thorough
@needs_hosts
@pytest.mark.parametrize("launcher", [exhaustive("horovodrun"), "TF_CONFIG"])
def test_two_hosts_of_which_one_sees_the_run(tiny, tiny_run, tmp_path, launcher):
    (tmp_path / "disk").mkdir()
    settings = tiny | {"save_path": tmp_path / "disk" / "run"}
    train(**settings, max_steps=250)
    blind = ["sh", "-c", 'mount -t tmpfs -o ro none "$0" && exec "$@"', tmp_path / "disk"]  # In its own namespace
    line = [*TRAIN, *as_flags(settings)]
    with Hosts() as hosts:
        hosts.job(launcher, [line, ["unshare", "--mount", *blind, *line]], tmp_path / "job").succeed()
        assert hosts.bytes_sent(1) > 1_000_000
    assert same(losses(settings["save_path"]), losses(tiny_run))
