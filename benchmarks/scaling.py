"""What one worker does for each of its tokens, on 1 to 64 workers: `python -m benchmarks.scaling CORPUS`.

Nothing is timed, and no other worker runs. The trainer traces rank 0's step as if it had that many companions, and
this counts the matrix products in that graph and the bytes that it hands to the engine.
"""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.tables import publish
from dist_ptb.system.runtime import start_tensorflow

start_tensorflow()
import tensorflow as tf  # noqa: E402
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph  # noqa: E402

from dist_ptb.distributed.engine import Devices, Engine  # noqa: E402
from dist_ptb.system import plan  # noqa: E402
from dist_ptb.tasks.language.settings import LanguageSettings  # noqa: E402
from dist_ptb.tasks.language.task import LanguageTask  # noqa: E402
from dist_ptb.training.optimizers import REFRESH_EVERY  # noqa: E402
from dist_ptb.training.stepper import Stepper  # noqa: E402

WORKERS, ROWS = (1, 2, 4, 8, 16, 32, 64), 32


@dataclass
class CountingEngine(Engine):
    """Counts what one worker of a ring sends."""

    sent: float = 0.0

    def sum(self, vectors: list[tf.Tensor], name: str) -> list[tf.Tensor]:
        self._count(vectors[0], 2 * (self.size - 1) / self.size)
        return vectors

    def sum_parts(self, parts: tf.Tensor, name: str) -> tf.Tensor:
        self._count(parts[0], self.size - 1)
        return parts[0]

    def gather(self, part: tf.Tensor, name: str) -> tf.Tensor:
        self._count(part, self.size - 1)
        return tf.stack([part] * self.size)

    def _count(self, tensor: tf.Tensor, times: float) -> None:
        self.sent += times * tensor.shape.num_elements() * tensor.dtype.size


def operations(function: Any, turns: list[int]) -> float:
    """Of a traced function's matrix products. `turns` counts the outermost loops, and then those inside them."""
    library = {inner.signature.name: inner for inner in function.graph.as_graph_def(add_shapes=True).library.function}

    def called(op: tf.Operation, attribute: str) -> tf.Graph:
        with function.graph.as_default():
            return function_def_to_graph(library[op.get_attr(attribute).name])

    def counted(op: tf.Operation, turns: list[int]) -> float:
        if op.type in ("MatMul", "BatchMatMulV3"):
            is_transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
            return 2 * math.prod(op.outputs[0].shape) * op.inputs[0].shape[0 if is_transposed else 1]
        if op.type.endswith("PartitionedCall"):
            return sum(counted(inner, turns) for inner in called(op, "f").get_operations())
        if op.type.endswith("While"):
            return turns[0] * sum(counted(inner, turns[1:]) for inner in called(op, "body").get_operations())
        return 0

    return sum(counted(op, turns) for op in function.graph.get_operations())


def counts(task: LanguageTask, workers: int, divides: bool) -> tuple[float, float]:
    """Operations and bytes, for each of the worker's own tokens."""
    engine = CountingEngine("counting", Devices(plan=replace(plan.CPU, divides_weights=divides)), size=workers)
    stepper = Stepper(task, engine, tf.float32, task.initial_weights())
    refresh = operations(stepper.refresh.get_concrete_function(), []) / REFRESH_EVERY
    engine.sent /= REFRESH_EVERY
    step = operations(stepper.program(stepper.feeder.chunk_with(1)).traced, [1, task.settings.num_steps])
    tokens = len(stepper.replicas[0].step.rows) * task.settings.num_steps
    return (step + refresh) / tokens, engine.sent / tokens


def table(name: str, given: dict[str, Any], grows: bool) -> None:
    rows = []
    for workers in WORKERS:
        settings = given | ({"batch_size": ROWS * workers} if grows else {})
        task = LanguageTask(LanguageSettings(**settings))
        products, sent = counts(task, workers, divides=True)
        undivided, _ = counts(LanguageTask(LanguageSettings(**settings, sampled_rows=0)), workers, divides=False)
        figures = f"{products / 1e6:.2f}", f"{undivided / 1e6:.2f}", f"{sent / 1e3:.1f}"
        rows.append([workers, task.settings.batch_size, *figures])
    header = ["Workers", "Batch", "Million operations a token", "With nothing divided", "kB sent a token"]
    publish(name, header, rows)


if __name__ == "__main__":
    table("growing batch", {"data_path": sys.argv[1]}, grows=True)
    table("fixed batch", {"data_path": sys.argv[1]}, grows=False)
