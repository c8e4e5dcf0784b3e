import json
import os
import pty
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from dist_ptb.__main__ import COMMANDS
from dist_ptb.distributed.launchers import Launcher, TfConfig, find_launcher
from dist_ptb.errors import UserError
from dist_ptb.system.resources import usable_cores, usable_memory
from harness.jobs import TRAIN, as_flags, command, tf_config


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
        ("train --require_gpu", "sees 0"),
        ("train --horizon=3", "--horizon is a setting of --task=forecast, not of --task=language"),
        ("train --task=forecast --towers=2", "--task=language, not"),
        ("train --task=nothing", "MODULE:NAME"),
        ("train --task=absent:Task", "Cannot import"),
        ("train --cell=os:getcwd", "not an api.Cell"),
        ("train --save_path=hdfs://host/run", "hdfs:// URL is not supported"),
        ("train --data_path=https://host/text", "URL"),
        ("train --init_from=s3://key:secret@bucket/run", "as s3://BUCKET/PATH, and any credentials"),
        ("export run az://bucket/model", "az:// URL is not supported"),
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
    assert done.stdout.splitlines()[-1].startswith(f"test perplexity {result['test_perplexity']:.2f}")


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
from dist_ptb.system.runtime import start_tensorflow
start_tensorflow()
from dist_ptb.distributed.horovod import has_nccl
has_nccl()
assert "keras" not in sys.modules and "TF_USE_LEGACY_KERAS" not in os.environ and gc.isenabled()
from tensorflow.keras import layers
import horovod.tensorflow as hvd, tensorflow as tf
assert issubclass(hvd.SyncBatchNormalization, layers.Layer)
assert tf.keras.layers.Dense(3)(tf.ones((1, 2))).shape == (1, 3)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_launchers():
    assert find_launcher({"SLURM_NTASKS": "4"}) == Launcher()  # A lone batch script
    for variables in {"PMI_SIZE": "4"}, {"HOROVOD_RANK": "0", "HOROVOD_ELASTIC": "1"}:
        with pytest.raises(UserError, match="dist-ptb horovodrun"):
            find_launcher(variables)
    addresses = ["a:1", "b:1", "b:2"]
    launch = find_launcher({"TF_CONFIG": tf_config(addresses, 2), "SLURM_STEP_NUM_TASKS": "3"})
    assert launch == TfConfig(2, 3, 1, 2, tuple(addresses))
    for first in "chief", "master":
        for kind, rank in (first, 0), ("worker", 1):
            config = {"cluster": {"worker": ["b:1"], first: ["a:1"]}, "task": {"type": kind, "index": 0}}
            assert find_launcher({"TF_CONFIG": json.dumps(config)}).rank == rank
    for broken in "{", "[1]", tf_config(addresses, 3), tf_config(["a"], 0), tf_config(["a:1", "a:1"], 0):
        with pytest.raises(UserError, match="TF_CONFIG"):
            find_launcher({"TF_CONFIG": broken})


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


@pytest.mark.parametrize(
    ("membership", "name"), [("0::/pod", "pod/memory.max"), ("3:memory:/", "memory/memory.limit_in_bytes")]
)
def test_memory_follows_a_cgroups_limit(tmp_path, membership, name):
    (tmp_path / "own").write_text(membership)
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_text("123456\n")
    assert usable_memory(tmp_path, tmp_path / "own") == 123456


def test_help_shows_the_trainers_flags_and_the_chosen_tasks():
    language, forecast = (command("train", *flags, "--help").stdout for flags in ([], ["--task=forecast"]))
    assert "--towers=" in language and "--horizon=" not in language and "--batch_size=32" in language
    assert "--horizon=" in forecast and "--towers=" not in forecast and "--batch_size=96" in forecast


def test_version():
    done = subprocess.run([sys.executable, "-m", "dist_ptb", "--version"], capture_output=True, text=True, check=True)
    assert done.stdout == f"dist-ptb {metadata.version('dist-ptb')}\n"
