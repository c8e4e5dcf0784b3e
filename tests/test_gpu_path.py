"""The GPU's plan, on logical CPU devices: the same model, and nothing in it that a GPU would refuse."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

from dist_ptb.api import load, train
from dist_ptb.distributed.engine import Devices
from dist_ptb.system import plan
from dist_ptb.tasks.translation.lengths import fewest_shapes
from dist_ptb.training.messages import Layout
from dist_ptb.training.placement import preferred_precision, wire_type
from harness.jobs import QUICK_HOROVODRUN, STOCK_HOROVODRUN, TRAIN, Job, as_flags, command, free_addresses, losses
from harness.samples import PAIRS, SALES, SMALL_NETWORK
from tests.support import kernels
from tests.support.marks import exhaustive, thorough
from tests.support.steps import make_settings, make_stepper, make_task, stepped_losses

SHORT = SMALL_NETWORK | {"max_steps": 4, "batch_size": 11}
TOLERANCES = {"float32": 1e-4, "bfloat16": 1e-2, "float16": 1e-2}
TASKS, CELLS = ("language", "translate", "forecast"), ("lstm", "gru", "elman", "jordan")
PRECISIONS = ("bfloat16", "float32", "float16")
# Every task meets every cell and every precision, and so does every cell.
EVERY_PAIR = [(task, cell, PRECISIONS[(i + j) % 3]) for i, task in enumerate(TASKS) for j, cell in enumerate(CELLS)]
IN_CI = {("language", "lstm"), ("language", "jordan"), ("translate", "gru"), ("forecast", "elman")}  # Each of all three
EVERY_CASE = [(thorough if case[:2] in IN_CI else exhaustive)(*case) for case in EVERY_PAIR]


@pytest.fixture
def data(tiny):
    return {
        "language": tiny | {"num_steps": 5, "bigram_rows": 97, "sampled_rows": 6, "decay_all_rows": True},
        "translate": PAIRS,
        "forecast": SALES | {"num_steps": 4},
    }


@pytest.mark.parametrize(("task", "cell", "precision"), EVERY_CASE)
def test_it_follows_one_process(alone, data, task, cell, precision):
    settings = data[task] | SHORT | {"cell": cell} | ({"max_steps": 2} if task == "translate" else {})
    stepper = make_stepper(make_task(**settings), 2, plan.GPU, precision)
    found = [result.loss for result in stepper.run(range(1, settings["max_steps"] + 1))]
    assert found == pytest.approx(alone(settings), rel=TOLERANCES[precision])
    traced = [program.traced for program in stepper._programs.values()]
    assert any(node.op == "CollectiveReduceV2" for node, _ in kernels.nodes(traced[0]))
    assert not kernels.refusals(traced)


@pytest.mark.thorough
def test_a_long_window_is_unrolled_in_chunks(alone, tiny):
    settings = tiny | SHORT | {"num_steps": 11}
    assert stepped_losses(settings, 1, replace(plan.GPU, unrolled_steps=4)) == pytest.approx(alone(settings), rel=1e-4)


@pytest.mark.parametrize("replicas", [1, 4])
@pytest.mark.parametrize("model", ["fast", "small"])
def test_training_has_only_gpu_kernels(corpus, model, replicas):
    task = make_task(model=model, data_path=str(corpus), num_steps=3)
    stepper = make_stepper(task, replicas, plan.GPU, preferred_precision(task.settings, Devices(capability=9)))
    traced = stepper.program(stepper.feeder.chunk_with(1)).traced
    assert not kernels.refusals([traced, stepper.refresh.get_concrete_function()])
    loops = [compiled for node, compiled in kernels.nodes(traced) if "While" in node.op]
    assert loops == [False]  # The one over steps, and none over time


def test_the_trace_catches_a_collective_of_bfloat16_and_a_missing_kernel(tiny):
    stepper = make_stepper(
        make_task(**tiny | {"num_steps": 2}), 4, replace(plan.GPU, sums_in_float32=False), "bfloat16"
    )
    assert kernels.refusals([stepper.program(stepper.feeder.chunk_with(1)).traced]) == {"a collective of bfloat16"}
    on_text = tf.function(tf.strings.lower, autograph=False).get_concrete_function(tf.constant(["A"]))
    assert "StringLower of " in kernels.refusals([on_text])


@pytest.mark.thorough
@pytest.mark.parametrize("task", ["language", "translate", "forecast"])
def test_validation_scoring_and_decoding_have_only_gpu_kernels(data, tmp_path, monkeypatch, task):
    called, call = {}, ConcreteFunction._call_flat

    def recording(function, *arguments, **options):
        if tf.executing_eagerly():
            called[id(function)] = function
        return call(function, *arguments, **options)

    monkeypatch.setattr(ConcreteFunction, "_call_flat", recording)
    settings = data[task] | SMALL_NETWORK | {"batch_size": 64, "epochs": 0.2}
    model = load(train(**settings, plan="gpu", cpu_replicas=2, save_path=tmp_path)["save_path"])
    if task == "language":
        model.evaluate(cache=True)
        list(model.score(["w1 w2"] * 40))
        model.generate(words=3, top_k=5, top_p=0.9)
    assert len(called) >= 4 and not kernels.refusals(list(called.values()))  # The check may call one too.


@pytest.mark.parametrize("precision", TOLERANCES)
def test_tiny_and_huge_gradients_survive_the_exchange(tiny, precision):
    step = make_stepper(make_task(**tiny), 2, plan.GPU, precision).replicas[0].step
    layout, gradient = Layout({"a": (4,)}, ("loss",), 2, wire_type(step)), np.float32([1e-30, -3e-9, 7e4, 1e30])
    summed, _ = layout.unpack(sum(layout.pack({"a": gradient}, {"loss": 1.0}, replica) for replica in range(2)))
    np.testing.assert_array_equal(summed["a"], 2 * gradient)


@pytest.mark.parametrize(
    ("capability", "precision"), [(6, "float32"), (7, "float16"), (8, "bfloat16"), (12, "bfloat16")]
)
def test_the_precision_follows_the_gpu(capability, precision):
    assert preferred_precision(make_settings(), Devices(capability=capability)) == precision


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=40))
def test_six_shapes_hold_any_batches(typical):
    shapes = fewest_shapes(typical, (13, 13), 6)
    assert len(shapes) <= 6 and shapes[-1] == (13, 13)
    if len(set(typical)) < 6:
        assert set(typical) < set(shapes)


def test_translation_takes_at_most_six_shapes(tmp_path):
    random = np.random.default_rng(0)
    for side in "ab":
        (tmp_path / f"train.{side}").write_text("".join("x " * n + "\n" for n in random.integers(1, 50, 600)))
    task = make_task(task="translate", data_path=str(tmp_path), source="a", target="b", batch_size=8, epochs=3)
    steps = range(1, task.total_steps + 1)
    tight = [task.batch(step) for step in steps]
    make_stepper(task, plan=plan.GPU)
    loose = [task.batch(step) for step in steps]
    counts = [len({(b["source"].shape, b["target"].shape) for b in batches}) for batches in (tight, loose)]
    assert counts[0] > 30 and counts[1] == 6
    assert all(
        (a[side][a[side] >= 0] == b[side][b[side] >= 0]).all() for a, b in zip(tight, loose, strict=True) for side in a
    )


@pytest.mark.thorough
def test_the_route_between_gpu_hosts_ignores_a_proxy(alone, tiny, tmp_path):
    """horovodrun only launches, and tf.distribute sums."""
    settings = tiny | SHORT | {"num_steps": 5}
    proxy = [f"{name}=http://{free_addresses(1)[0]}" for name in ("http_proxy", "HTTP_PROXY", "https_proxy")]
    flags = as_flags(settings | {"plan": "gpu", "precision": "bfloat16", "save_path": tmp_path / "run"})
    job = Job("horovodrun", [["env", "-u", "no_proxy", "-u", "NO_PROXY", *proxy, *TRAIN, *flags]] * 2, tmp_path / "job")
    job.succeed()
    assert job.output(0).startswith("engine      multi_worker (picked by auto)")
    assert "TensorFlow's server listens on port" in job.output(0)
    assert losses(tmp_path / "run") == pytest.approx(alone(settings), rel=1e-2)


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Test'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")


@pytest.mark.thorough
def test_a_gpu_that_cannot_be_used_is_explained(unusable_gpu, tiny, tmp_path):
    flags = as_flags(tiny | {"max_steps": 1, "save_path": tmp_path / "run"})
    assert "GPU         Not used, so this trains on the CPU. CUDA_VISIBLE_DEVICES" in command("train", *flags).stdout
    done = command("train", *flags, "--require_gpu")
    assert done.returncode == 2 and "CUDA_VISIBLE_DEVICES='' hides them all" in done.stderr


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("launcher", "flags", "replicas"),
    [
        exhaustive([], [], 1),
        exhaustive([], ["--cpu_replicas=2"], 2),
        ([*QUICK_HOROVODRUN, "-np", "2"], [], 2),
        exhaustive([*STOCK_HOROVODRUN, "-np", "2"], ["--strategy=multi_worker"], 2),
    ],
)
def test_the_doctor(launcher, flags, replicas):
    line = [*launcher, sys.executable, "-m", "dist_ptb.doctor", "--json", *flags]
    (printed,) = subprocess.run(line, capture_output=True, text=True, check=True).stdout.splitlines()
    report = json.loads(printed[printed.index("{") :])
    assert report["replicas"] == replicas and report["words_per_second"] > 0
    assert 0 <= report["largest_loss_gap"] < 1e-5 and report["versions"]["tensorflow"] == tf.__version__


@pytest.mark.thorough
def test_the_doctor_notices_a_sum_that_is_wrong():
    program = (
        "from dist_ptb.commands import cli, doctor; from dist_ptb.distributed.tf_distribute import StrategyEngine; "
        "StrategyEngine.sum = lambda self, vectors, name: vectors; cli.run(doctor.main)"
    )
    done = subprocess.run([sys.executable, "-c", program, "--cpu_replicas=2"], capture_output=True, text=True)
    assert done.returncode == 1 and "DIFFER on 1 and 2 replicas" in done.stdout
    assert "do not train the model that one does" in done.stderr


@pytest.mark.thorough
def test_compiled_programs_are_kept_between_runs(tiny, tmp_path):
    def run(name):
        return command(
            "train", *as_flags(tiny | SHORT), f"--save_path={name}", "--compile_cache=my cache", cwd=tmp_path
        )

    def entries():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("my cache/*/*")}

    assert run("first").returncode == 0
    written = entries()
    assert written
    assert run("second").returncode == 0 and entries() == written
    assert losses(tmp_path / "first") == losses(tmp_path / "second")
    for path in written:
        path.write_bytes(b"")
    done = run("third")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "--compile_cache" in done.stderr
