"""The same-model tests on real GPUs: `pytest -m gpu -n 0`. They need one, and use up to four."""

import json
import os
import subprocess
import sys

import pytest

from harness.jobs import HOROVODRUN, QUICK_HOROVODRUN, TRAIN, as_flags, command, losses
from harness.samples import PAIRS, SALES, SMALL_NETWORK

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]
TOLERANCES = {"float32": 1e-4, "bfloat16": 1e-2, "float16": 1e-2}


@pytest.fixture(scope="module")
def environment():
    """With the GPUs that conftest.py has hidden from this process."""
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": os.environ["GPU_TEST_DEVICES"], "XLA_FLAGS": ""}
    if variables["CUDA_VISIBLE_DEVICES"] == "all":
        del variables["CUDA_VISIBLE_DEVICES"]
    return variables


@pytest.fixture(scope="module")
def gpus(environment):
    done = command("doctor", "--json", "--require_gpu", env=environment)
    if done.returncode:
        pytest.fail(done.stderr, pytrace=False)
    return min(json.loads(done.stdout)["replicas"], 4)


@pytest.fixture
def on_gpus(environment, tmp_path):
    def run(settings, launcher=()):
        flags = as_flags(settings | {"save_path": tmp_path, "require_gpu": True})
        subprocess.run([*launcher, *TRAIN, *flags], env=environment, check=True, timeout=900)
        return losses(tmp_path)

    return run


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("cell", ["lstm", "gru", "elman", "jordan"])
@pytest.mark.parametrize("task", ["language", "translate", "forecast"])
def test_one_gpu_and_then_all_follow_the_cpu(alone, on_gpus, gpus, tiny, task, cell, precision):
    data = {"language": tiny, "translate": PAIRS, "forecast": SALES}[task]
    settings = data | SMALL_NETWORK | {"max_steps": 12, "batch_size": 11, "cell": cell}
    on_gpus(settings | {"precision": precision, "num_gpus": 1, "max_steps": 5})
    found = on_gpus(settings | {"precision": precision, "num_gpus": gpus})
    assert found == pytest.approx(alone(settings), rel=TOLERANCES[precision])


@pytest.mark.parametrize("launcher", [[], [HOROVODRUN], QUICK_HOROVODRUN], ids=["alone", "horovodrun", "ours"])
def test_a_whole_run_follows_the_cpu(on_gpus, gpus, tiny, tiny_run, tmp_path, launcher):
    found = on_gpus(tiny, [*launcher, "-np", str(gpus)] if launcher else [])
    assert found == pytest.approx(losses(tiny_run), rel=1e-3)
    ours, expected = (json.loads((run / "result.json").read_text()) for run in (tmp_path, tiny_run))
    assert ours["test_perplexity"] == pytest.approx(expected["test_perplexity"], rel=1e-3)


def test_the_default_run_reaches_its_perplexity(on_gpus, gpus, environment, tmp_path):
    on_gpus({"num_gpus": gpus})
    assert json.loads((tmp_path / "result.json").read_text())["test_perplexity"] == pytest.approx(84.9, abs=1)
    assert len(command("generate", tmp_path, "--words=20", env=environment, check=True).stdout.split()) > 10


def test_a_keras_model_on_every_gpu(gpus, environment, tmp_path):
    """cuDNN's kernels and XLA's random numbers differ from the CPU's, so one GPU is the reference."""
    for name, launcher in ("one", []), ("all", [HOROVODRUN, "-np", str(gpus)]):
        settings = {"save_path": str(tmp_path / name), "max_steps": 12, "num_gpus": gpus if launcher else 1}
        line = [*launcher, sys.executable, "-m", "tests.support.keras_model", json.dumps([settings])]
        subprocess.run(line, env=environment, check=True, timeout=900)
    assert losses(tmp_path / "all") == pytest.approx(losses(tmp_path / "one"), rel=1e-4)
