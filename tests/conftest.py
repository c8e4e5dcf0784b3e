import json
import os
import signal

import pytest
from hypothesis import settings

from dist_ptb.api import train
from dist_ptb.store.metrics import parse_metrics
from dist_ptb.system.runtime import start_tensorflow
from harness.samples import SMALL_NETWORK, generated_text

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# Workers would inherit an ignored SIGHUP from `nohup pytest`, and rightly leave it so.
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# This process, and the workers that it starts, stay on the CPU. The tests marked `gpu` give theirs this back.
os.environ.setdefault("GPU_TEST_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# Tiny networks take longer to optimise than to run. The quick recipe, the cluster and real GPUs get optimised code.
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_backend_optimization_level=0"
start_tensorflow()
import tensorflow as tf  # noqa: E402

_CPU = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(_CPU, [tf.config.LogicalDeviceConfiguration()] * 4)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for seed, (name, lines) in enumerate({"train": 1500, "valid": 150, "test": 150}.items()):
        (folder / f"{name}.txt").write_text(generated_text(lines, seed), encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def tiny(corpus):
    """Settings for a run of 3 epochs of about 100 steps, with a sampled softmax, dropout and clipping."""
    sizes = {"batch_size": 11, "num_steps": 12, "epochs": 3.0, "sampled_words": 8, "max_grad_norm": 0.3}
    return {"data_path": str(corpus), "tokens": "word", "dropout": 0.1, **sizes, **SMALL_NETWORK}


@pytest.fixture(scope="session")
def tiny_run(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny") / "run"
    train(**tiny, save_path=folder)
    return folder


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    """Gives one process's losses for some settings."""
    known = {}

    def records(settings):
        if (key := json.dumps(settings)) not in known:
            folder = tmp_path_factory.mktemp("alone")
            train(**settings, save_path=folder, threads=1)
            known[key] = parse_metrics((folder / "metrics.jsonl").read_bytes())
        return known[key]

    def losses(settings):
        return [record["loss"] for record in records(settings)]

    losses.records = records
    return losses
