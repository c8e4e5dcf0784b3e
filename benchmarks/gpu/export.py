"""Lowers the trainer's own step through TensorFlow's GPU kernels, which needs no GPU."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import make_case
from benchmarks.gpu import bundle
from dist_ptb.system.runtime import start_tensorflow
from harness.samples import PAIRS, SALES

start_tensorflow()
import tensorflow as tf  # noqa: E402

from dist_ptb.distributed.engine import Devices, Engine  # noqa: E402
from dist_ptb.system import plan  # noqa: E402
from dist_ptb.tasks.listing import task_class  # noqa: E402
from dist_ptb.training.feeder import Queue  # noqa: E402
from dist_ptb.training.optimizers import is_refresh_step  # noqa: E402
from dist_ptb.training.placement import preferred_precision  # noqa: E402
from dist_ptb.training.request import Request  # noqa: E402
from dist_ptb.training.step import Carried, Report, squared_length  # noqa: E402
from dist_ptb.training.stepper import Stepper  # noqa: E402

PRESETS = ("fast", "quick", "best", "small", "medium", "large", "test")
SUBJECTS = {name: {"model": name} for name in PRESETS} | {"translate": PAIRS, "forecast": SALES}
USUAL = (*PRESETS, "fast.float32", "small.bfloat16", "large.bfloat16")
EVERY = [f"{name}.{precision}" for name in SUBJECTS for precision in ("float32", "bfloat16", "float16")]
H100 = Devices(plan=plan.GPU, capability=9)


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tf.config.experimental.enable_tensor_float_32_execution(False)  # As the trainer does on a GPU
    for name in EVERY if names == ["all"] else names or USUAL:
        export(folder, name)


def export(folder: Path, name: str) -> None:
    subject, _, precision = name.partition(".")
    given = SUBJECTS[subject] | ({"precision": precision} if precision else {})
    request = Request.checked(given)
    task = task_class(request.task(None))(request.settings(None))
    dtype = tf.as_dtype(preferred_precision(task.settings, H100))

    weights, drawn = dict(sorted(task.initial_weights().items())), {}
    for place, (weight, array) in enumerate(weights.items()):
        if array.size > bundle.LARGEST_STORED:
            drawn[place] = array.shape, float(array.std())
            weights[weight] = bundle.stand_in(*drawn[place], place)
    stepper = Stepper(task, Engine("single", Devices(plan=plan.GPU)), dtype, weights)
    step, chunk = stepper.replicas[0].step, stepper.feeder.chunk_with(1)
    carried = step.start(weights)
    changing = carried, np.int64(0), np.zeros((len(chunk.inputs[0].step), len(Report._fields)), np.float32)

    def one_step(changing: tuple[Carried, tf.Tensor, tf.Tensor], stacked: Any) -> Any:
        carried, queue = changing[0], Queue(stacked, *changing[1:])
        inputs = queue.current(chunk.dtypes)
        lanes, state = step.contributions(carried, inputs)
        batch = step.total(lanes, inputs.touched)
        norm = squared_length(batch.gradients.values())
        carried, report = step.update(carried._replace(state=state), inputs, batch, norm, {})
        return carried, *queue.advanced(report)[1:]

    bundle.write_program(folder, name, _lowered(one_step, changing, chunk.inputs[0]))
    refreshes = [number for number in chunk.steps if is_refresh_step(number) and task.settings.optimizer == "muon"]
    if refreshes:
        bundle.write_program(folder, f"{name}.refresh", _lowered(step.refreshed, carried))

    arguments = tf.nest.flatten((changing, chunk.inputs[0]))
    np.savez_compressed(folder / f"{name}.npz", **{str(i): x for i, x in enumerate(arguments) if i not in drawn})
    # Our own losses come from the CPU's plan, so that the unrolled step is checked against another program.
    ours = Stepper(task, Engine("single", Devices()), dtype, weights)
    case = {
        "arguments": len(arguments),
        "carried": len(tf.nest.flatten(carried)),
        "drawn": drawn,
        "refreshes": refreshes,
        "dtype": dtype.name,
        "time_steps": getattr(task.settings, "num_steps", 1),
        "losses": [result.loss for result in ours.run(chunk.steps)],
    }
    if subject in PRESETS:
        case["peer"] = make_case(folder, f"{subject}.batches.npz", **given) | {"batches": f"{subject}.batches.npz"}
    (folder / f"{name}.json").write_text(json.dumps(case))


def _lowered(function: Callable[..., Any], *arguments: Any) -> str:
    """The function returns new values of its first argument."""

    def flat(*tensors: tf.Tensor) -> list[tf.Tensor]:
        return tf.nest.flatten(function(*tf.nest.pack_sequence_as(arguments, tensors)))

    specs = [tf.TensorSpec(np.shape(array), array.dtype) for array in tf.nest.flatten(arguments)]
    lower = tf.function(flat, jit_compile=True, autograph=False).experimental_get_compiler_ir(*specs)
    text = lower(stage="stablehlo", platform_name="GPU").replace("mhlo.copy ", "stablehlo.convert ")

    # In the trainer those are variables, which XLA overwrites in place.
    def aliased(argument: re.Match[str]) -> str:
        is_carried = int(argument[1]) < len(tf.nest.flatten(arguments[0]))
        return argument[0] + (f" {{tf.aliasing_output = {argument[1]} : i32}}" if is_carried else "")

    return re.sub(r"func\.func @main\(.*", lambda main: re.sub(r"%arg(\d+): tensor<[^>]*>", aliased, main[0]), text)
