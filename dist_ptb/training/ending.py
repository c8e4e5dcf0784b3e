"""The end of a run: the final test, and result.json."""

import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from dist_ptb.distributed.group import Group
from dist_ptb.store.checkpoints import Checkpoint, Progress
from dist_ptb.store.writer import RunWriter, as_json
from dist_ptb.tasks.base import Outcome, Task
from dist_ptb.tasks.team import Team
from dist_ptb.training import curves
from dist_ptb.training.loop import describe


def finish(group: Group, task: Task, writer: RunWriter | None, progress: Progress, note: str) -> dict[str, Any]:
    """Returns the result, on every worker. Only rank 0 has a writer."""
    started = time.monotonic()
    best = group.together(lambda: writer.best() if writer else None)
    outcome = _test(group, task, best)

    def write() -> dict[str, Any]:
        assert writer and best
        curves.draw(task, progress, writer)
        seconds = round(progress.seconds + time.monotonic() - started, 2)
        result = {"steps": progress.step, "seconds": seconds} | _result(task, progress, best, outcome, note)
        # result.json comes last, since it is what marks the run as finished.
        writer.write({**outcome.files, "result.json": as_json(result)})
        return result

    return dict(group.chiefs(write))


def _test(group: Group, task: Task, best: Checkpoint | None) -> Outcome:
    engine = group.engine
    if type(task).test_together is not Task.test_together:
        best = group.from_chief(best, _bytes_without_slots, Checkpoint.from_bytes)

    def test(gather: Callable[[bytes], list[bytes]]) -> Outcome:
        with tf.device(engine.devices.names[0]):
            return task.test_together(best, Team(engine.rank, engine.size, gather)) if best else Outcome()

    return group.in_step(test)


def _result(task: Task, progress: Progress, best: Checkpoint, outcome: Outcome, note: str) -> dict[str, Any]:
    is_the_best = progress.best and progress.best[0] == best.progress.step  # Unless that one was damaged
    measures = progress.best_measures if is_the_best else {}
    if (loss := dict(progress.validations).get(best.progress.step)) is not None:
        measures = {task.measure: task.measured(loss)} | measures
    recent = f"training {task.training_measure} {task.measured(progress.recent_loss or 0):.5g}"
    return {
        "best_step": best.progress.step,
        **{f"valid_{name}": value for name, value in measures.items()},
        **outcome.measures,
        **({"note": note} if note else {}),
        "summary": outcome.summary or (f"best validation {describe(measures)}" if measures else recent),
    }


def _bytes_without_slots(checkpoint: Checkpoint) -> bytes:
    arrays = {name: array for name, array in checkpoint.arrays.items() if not name.startswith("optimizer/")}
    return Checkpoint(checkpoint.progress, arrays).to_bytes()
