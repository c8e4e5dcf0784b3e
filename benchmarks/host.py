"""What the host spends on a step of the default's shape, and what each patch of another library saves at start-up."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.report import publish, timed
from benchmarks.trainers.product import make_loop, running
from dist_ptb.system.runtime import import_tensorflow
from harness.jobs import HOROVODRUN, QUICK_HOROVODRUN

STEPS = 5000
_START = "from dist_ptb.system.runtime import import_tensorflow; import_tensorflow(); "
_END = "; import os; os._exit(0)"
PATCHES = {  # Each without it, and with it
    "Importing TensorFlow without Keras": [
        [sys.executable, "-c", code + _END] for code in ("import tensorflow", _START + "0")
    ],
    "Importing Horovod without its Keras layer": [
        [sys.executable, "-c", _START + code + _END]
        for code in ("import horovod.tensorflow", "from dist_ptb.distributed.horovod import has_nccl; has_nccl()")
    ],
    "Launching without asking how Horovod was built": [
        [*start, "-np", "1", "true"] for start in ([HOROVODRUN], QUICK_HOROVODRUN)
    ],
}


def idle_task() -> Any:
    """The default's batches, touched rows, variables and loop, around a network and an update that do nothing."""
    tf = import_tensorflow()
    from dist_ptb.tasks.base import Loss
    from dist_ptb.tasks.language.task import LanguageTask

    class Idle(LanguageTask):
        def initial_weights(self) -> dict[str, Any]:
            return {name: array[..., :1] if name == "embedding" else array for name, array in self._shrunk().items()}

        def _shrunk(self) -> dict[str, Any]:
            weights = super().initial_weights()
            return {name: x if name in self._by_row else x[(slice(1),) * x.ndim] for name, x in weights.items()}

        def initial_state(self) -> dict[str, Any]:
            return {name: array[:1, :1] for name, array in super().initial_state().items()}

        def loss(self, weights: Any, shard: Any) -> Loss:
            used = sum(tf.cast(tf.reshape(x, [-1])[0], tf.float32) for x in (*weights.values(), *shard.rows.values()))
            return Loss(1 + 1e-9 * used, 1, shard.state)

    return Idle


def milliseconds(work: Callable[[], Any]) -> list[str]:
    """For each step: by the clock, and summed over all threads."""

    def once() -> tuple[float, float]:
        clock, processor = time.perf_counter(), time.process_time()
        work()
        return time.perf_counter() - clock, time.process_time() - processor

    return [
        f"{1000 * statistics.median(seconds) / STEPS:.3f}" for seconds in zip(*(once() for _ in range(5)), strict=True)
    ]


def main() -> None:
    loop = make_loop({"task": idle_task(), "plan": "gpu", "epochs": 100})
    run = running(loop)
    run(STEPS)
    rows = [["The whole step, its batch included", *milliseconds(lambda: run(STEPS))]]
    rows.append(["The batch alone", *milliseconds(lambda: [loop.task.sparse_batch(step + 1) for step in range(STEPS)])])
    publish("host", ["Milliseconds", "By the clock", "Of all threads"], rows)
    rows = [
        [patch, *(f"{min(timed(line).seconds for _ in range(3)):.1f}" for line in lines)]
        for patch, lines in PATCHES.items()
    ]
    publish("patches", ["Seconds to start", "As the library does it", "As dist_ptb does"], rows)


if __name__ == "__main__":
    main()
