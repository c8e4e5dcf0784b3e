import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from dist_ptb.__main__ import COMMANDS
from dist_ptb.engines.launcher import Launch, read_launch
from dist_ptb.errors import UserError
from dist_ptb.runtime import usable_cores
from tests.support.jobs import TRAIN, as_flags, command, tf_config


@pytest.mark.parametrize("name", COMMANDS)
def test_help_does_not_import_tensorflow(name):
    script = Path(sys.executable).with_name("dist-ptb")
    done = subprocess.run([sys.executable, "-X", "importtime", script, name, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith(f"Usage: dist-ptb {name}")
    assert "absl.flags" in done.stderr and "tensorflow" not in done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --hiden_size=3", "hiden_size"),
        ("train --batch_size=many", "batch_size"),
        ("train --dropout=1.5", "--dropout=1.5"),
        ("train --epochs=nan", "--epochs"),
        ("train --model=huge", "small, medium"),
        ("train stray", "stray"),
        ("train --data_path=missing", "missing"),
        ("train --num_gpus=2", "sees 0"),
        ("score", "Missing argument"),
        ("score missing", "not a whole run folder"),
    ],
)
def test_a_mistake_gets_one_line_and_code_2(line, message, tmp_path):
    done = command(*line.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr and not list(tmp_path.iterdir())


def test_the_tutorials_command_line_runs_quietly(corpus, tmp_path):
    flags = f"--data_path={corpus}", "--model", "test", "--num_gpus=0", "--rnn_mode=basic", "--use_fp16=True"
    done = command("train", *flags, f"--save_path={tmp_path}")
    assert (done.returncode, done.stderr) == (0, "")
    assert "float16" in done.stdout and "\r" not in done.stdout
    result = json.loads((tmp_path / "result.json").read_text())
    assert done.stdout.splitlines()[-1] == f"test perplexity {result['test_perplexity']:.2f}"


def test_a_terminal_gets_a_bar(tiny, tmp_path):
    reader, terminal = pty.openpty()
    seen = b""
    with subprocess.Popen(
        [*TRAIN, *as_flags(tiny | {"epochs": 99, "save_path": tmp_path})], stdout=terminal
    ) as process:
        os.close(terminal)
        try:
            while b" left" not in seen:
                seen += os.read(reader, 4096)
        finally:
            process.terminate()
    assert b"%|" in seen and b"words/s" in seen and process.returncode == 143


def test_a_calling_program_still_gets_keras_and_all_of_horovod():
    program = """
import gc, os, sys
from dist_ptb.runtime import start_tensorflow
start_tensorflow()
from dist_ptb.engines.horovod import has_nccl
has_nccl()
assert "keras" not in sys.modules and "TF_USE_LEGACY_KERAS" not in os.environ and gc.isenabled()
from tensorflow.keras import layers
import horovod.tensorflow as hvd, tensorflow as tf
assert issubclass(hvd.SyncBatchNormalization, layers.Layer)
assert tf.keras.layers.Dense(3)(tf.ones((1, 2))).shape == (1, 3)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_launchers():
    assert read_launch({"SLURM_NTASKS": "4"}) == Launch()  # A lone batch script
    for variable in "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS":
        with pytest.raises(UserError, match="horovodrun"):
            read_launch({variable: "4"})
    addresses = ["a:1", "b:1", "b:2"]
    launch = read_launch({"TF_CONFIG": tf_config(addresses, 2), "SLURM_STEP_NUM_TASKS": "3"})
    assert launch == Launch("TF_CONFIG", 2, 3, 1, 2, tuple(addresses))
    with_chief = {"cluster": {"worker": ["b:1"], "chief": ["a:1"]}, "task": {"type": "worker", "index": 0}}
    assert read_launch({"TF_CONFIG": json.dumps(with_chief)}).rank == 1
    for broken in "{", "[1]", tf_config(addresses, 3), tf_config(["a"], 0), tf_config(["a:1", "a:1"], 0):
        with pytest.raises(UserError, match="TF_CONFIG"):
            read_launch({"TF_CONFIG": broken})


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/box", {"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "max 100000"}),
        ("3:cpu,cpuacct:/gone", {"cpu,cpuacct/cpu.cfs_quota_us": "100000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}),
    ],
)
def test_threads_follow_a_cgroups_limit(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "own").write_text(membership)
    assert usable_cores(tmp_path, tmp_path / "own") == 64
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert usable_cores(tmp_path, tmp_path / "own") == 1
