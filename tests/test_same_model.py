"""The central promise: no engine and no worker count changes the model."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from dist_ptb.api import train
from dist_ptb.engines.tf_distribute import mirrored
from dist_ptb.presets import configure
from dist_ptb.store.run import Run
from dist_ptb.tasks import task_module
from dist_ptb.training.replica import Replica, totals
from dist_ptb.training.step import Stepper
from tests.support.hosts import Hosts, can_make_hosts
from tests.support.jobs import HOROVODRUN, QUICK_HOROVODRUN, TRAIN, Job, as_flags, losses, thorough
from tests.support.samples import PAIRS, SALES, SMALL_NETWORK

# No count from 2 to 4 divides these rows, and these limits clip every step.
EXACT = {"precision": "float32", "log_every": 1}
ON_PTB = {
    "fast": EXACT | {"batch_size": 31, "max_grad_norm": 0.05, "max_steps": 30},
    "small": EXACT | {"model": "small", "batch_size": 19, "dropout": 0.2, "max_grad_norm": 1.0, "max_steps": 12},
}
TRAIN_MANY = [sys.executable, "-m", "tests.support.train_many"]
pytestmark = pytest.mark.xdist_group("same model")


def same(found, expected):
    return found == pytest.approx(expected, rel=1e-4)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """One process's losses for some settings."""
    known = {}

    def run(settings):
        if (key := json.dumps(settings)) not in known:
            folder = tmp_path_factory.mktemp("alone")
            train(**settings, save_path=folder, threads=1)
            known[key] = losses(folder)
            records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
            assert settings not in ON_PTB.values() or all(r["grad_norm"] > settings["max_grad_norm"] for r in records)
        return known[key]

    return run


def mirrored_losses(settings, replicas, compile_whole=False):
    engine = mirrored([f"/device:CPU:{index}" for index in range(replicas)])
    config = configure(settings)
    task = task_module(config.task, "task").create(config, settings)
    stepper = Stepper(task, engine, tf.float32, lanes=2 if replicas == 1 else 1)
    stepper.compile_whole = compile_whole
    stepper.trace()
    return [stepper(step, [False] * 3).loss for step in range(1, settings["max_steps"] + 1)]


@pytest.mark.parametrize("recipe", ON_PTB)
@pytest.mark.parametrize("replicas", [1, 2, 3, 4])
def test_mirrored(alone, recipe, replicas):
    assert same(mirrored_losses(ON_PTB[recipe], replicas), alone(ON_PTB[recipe]))


@pytest.mark.parametrize("task", ["language", "translate", "forecast"])
def test_replicas_compiled_whole_as_on_gpus(alone, tiny, task):
    data = {"language": tiny, "translate": PAIRS, "forecast": SALES}[task]
    settings = data | SMALL_NETWORK | {"max_steps": 4, "batch_size": 11}
    assert same(mirrored_losses(settings, 2, compile_whole=True), alone(settings))


@pytest.mark.parametrize(
    ("launcher", "workers", "engine"),
    [
        ("horovodrun", 2, {}),
        thorough("horovodrun", 3, {}),
        ("TF_CONFIG", 2, {}),
        thorough("TF_CONFIG", 3, {}),
        thorough("horovodrun", 2, {"strategy": "multi_worker", "cpu_replicas": 2}),
    ],
)
def test_workers(alone, tiny, tmp_path, launcher, workers, engine):
    narrow = tiny | {"precision": "bfloat16", "max_steps": 16}
    runs = [own | engine | {"save_path": str(tmp_path / name)} for name, own in (ON_PTB | {"narrow": narrow}).items()]
    job = Job(launcher, [[*TRAIN_MANY, json.dumps(runs)]] * workers, tmp_path / "job")
    job.succeed()
    assert ("horovod" if launcher == "horovodrun" and not engine else "multi_worker") in job.output(0).splitlines()[0]
    assert job.output(1) == ""
    for name, settings in ON_PTB.items():
        assert same(losses(tmp_path / name), alone(settings))
    assert losses(tmp_path / "narrow") == pytest.approx(alone(narrow), rel=3e-3)


@pytest.mark.parametrize(
    ("launcher", "workers", "recipe"),
    [([HOROVODRUN], 4, "fast"), thorough(QUICK_HOROVODRUN, 4, "small"), thorough(QUICK_HOROVODRUN, 1, "fast")],
)
def test_the_real_command_line(alone, tmp_path, launcher, workers, recipe):
    flags = as_flags(ON_PTB[recipe] | {"save_path": tmp_path})
    subprocess.run([*launcher, "-np", str(workers), *TRAIN, *flags], check=True, timeout=400)
    assert same(losses(tmp_path), alone(ON_PTB[recipe]))


@pytest.mark.parametrize("recipe", ON_PTB)
@pytest.mark.parametrize("fault", ["clips each replica", "resets the state"])
def test_the_comparison_catches_faults(alone, monkeypatch, recipe, fault):
    settings = ON_PTB[recipe]
    expected, sound = alone(settings), Replica.gradients

    def faulty(replica, inputs):
        if fault == "resets the state":
            return sound(replica, inputs._replace(numbers=inputs.numbers * [1, 1, 1, 0]))
        loss, gradients = sound(replica, inputs)
        limit = settings["max_grad_norm"] * inputs.numbers[2] / 3
        clipped, _ = tf.clip_by_global_norm(list(totals(gradients).values()), limit)
        return loss, {name: [gradient] for name, gradient in zip(gradients, clipped, strict=True)}

    monkeypatch.setattr(Replica, "gradients", faulty)
    assert not same(mirrored_losses(settings, 3), expected)


@pytest.mark.thorough
@pytest.mark.parametrize("launcher", ["horovodrun", "TF_CONFIG"])
def test_every_cell_and_task_and_16_bits(alone, tiny, tmp_path, launcher):
    """Each stops half-way and resumes, and must match one unbroken process."""
    short = {"max_steps": 16, "batch_size": 11}
    cases = {cell: tiny | short | {"cell": cell, "num_layers": 2} for cell in ("gru", "elman", "jordan")}
    cases |= {"pairs": PAIRS | SMALL_NETWORK | short, "sales": SALES | SMALL_NETWORK | short}
    cases |= {"float16": tiny | short | {"precision": "float16"}}
    runs = [
        settings | {"save_path": str(tmp_path / name), "max_steps": steps}
        for name, settings in cases.items()
        for steps in (7, 16)
    ]
    Job(launcher, [[*TRAIN_MANY, json.dumps(runs)]] * 2, tmp_path / "job").succeed()
    for name, settings in cases.items():
        assert losses(tmp_path / name) == pytest.approx(alone(settings), rel=3e-3 if "float" in name else 1e-4), name


def test_a_run_moves_between_engines(tiny, tiny_run, tmp_path):
    settings = tiny | {"save_path": tmp_path / "run"}
    Job("horovodrun", [[*TRAIN, *as_flags(settings), "--max_steps=70"]] * 3, tmp_path / "first").succeed()
    Job("TF_CONFIG", [[*TRAIN, *as_flags(settings), "--max_steps=230"]] * 2, tmp_path / "second").succeed()
    result, expected = train(**settings), json.loads((tiny_run / "result.json").read_text())
    assert same(losses(tmp_path / "run"), losses(tiny_run))
    assert same(result["test_perplexity"], expected["test_perplexity"])
    curves = [Run(path).checkpoints.newest().progress.validations for path in (tmp_path / "run", tiny_run)]
    np.testing.assert_allclose(*curves, rtol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(("launcher", "workers"), [("horovodrun", 3), ("TF_CONFIG", 2)])
def test_a_sliced_softmax_is_saved_validated_and_resumed_whole(corpus, tmp_path, launcher, workers):
    sizes = {"hidden_size": 8, "batch_size": 7, "num_steps": 5, "towers": 2, "learning_rate": 0.3, "epochs": 0.1}
    settings = EXACT | sizes | {"model": "test", "data_path": str(corpus)}
    assert task_module("language", "task").create(configure(settings), settings).sliceable
    expected = train(**settings, save_path=tmp_path / "alone")
    train(**settings, save_path=tmp_path / "run", max_steps=10)
    runs = [settings | {"save_path": str(tmp_path / "run"), "max_steps": steps} for steps in (20, 0)]
    runs.append(settings | {"save_path": str(tmp_path / "narrow"), "precision": "bfloat16"})
    Job(launcher, [[*TRAIN_MANY, json.dumps(runs)]] * workers, tmp_path / "job").succeed()
    assert same(losses(tmp_path / "run"), losses(tmp_path / "alone"))
    assert losses(tmp_path / "narrow") == pytest.approx(losses(tmp_path / "alone"), rel=0.01)
    for name in "valid_perplexity", "test_perplexity":
        assert same(Run(tmp_path / "run").result()[name], expected[name])


@pytest.mark.skipif(not can_make_hosts(), reason="making network namespaces needs root and iproute2")
@pytest.mark.parametrize("launcher", ["horovodrun", thorough("TF_CONFIG")])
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
