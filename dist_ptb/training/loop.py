"""The training loop: blocks of steps, validation and checkpoints, with every worker doing each at the same step."""

import math
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.distributed.group import Group
from dist_ptb.distributed.signals import stop_if_voted
from dist_ptb.errors import Stopped
from dist_ptb.nn.compiled import Weights
from dist_ptb.store.checkpoints import Checkpoint, Progress
from dist_ptb.store.writer import RunWriter
from dist_ptb.tasks.base import added, as_arrays
from dist_ptb.training import curves, schedule, snapshots, verdict
from dist_ptb.training.console import Console
from dist_ptb.training.stepper import Stepper, StepResult

BLOCK_SECONDS = 0.5  # A stop waits for the block to end, and horovodrun allows it five seconds.
_DRAWING_SECONDS = 3  # Epochs that are shorter than this would spend much of their time on curves.png.
_PROFILED = range(5, 15)  # Counted from where this process starts


class Loop:
    def __init__(
        self,
        stepper: Stepper,
        group: Group,
        writer: RunWriter | None,
        console: Console,
        progress: Progress,
        on_validation: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        self.stepper, self.group, self.writer, self.console = stepper, group, writer, console
        self.task, self.settings, self.progress = stepper.task, stepper.task.settings, progress
        self.on_validation = on_validation
        self.metrics = writer.metrics if writer else None
        self._started_at_step = progress.step
        self._saved_step, self._saved_at = progress.step, time.monotonic()
        self._block_steps, self._slowest_block = 1, 0.0
        self._is_profiling, self._drawn_at = False, -math.inf

    def run(self) -> bool:
        """Trains to the end, or to --max_steps. Returns whether the run is complete."""
        progress, total = self.progress, self.task.total_steps
        limit = self.settings.max_steps or sys.maxsize
        try:
            if self.task.is_pretrained and progress.step == 0:
                self._validate_initial(snapshots.whole_weights(self.stepper, self.group.merge))
            while progress.step < limit:
                is_due = self._validation_after(progress.step - 1) == progress.step
                if is_due and progress.last_validated < progress.step and self._validate_and_save():
                    return True
                if progress.step >= total:
                    return True
                votes = self.take_block(min(self._validation_after(progress.step), limit))
                stop_if_voted(votes)
                if votes["save"]:
                    self._save()
        except Stopped:
            self._save_if_new()
            raise
        finally:
            self.console.close()
            self._profile(False)
        self._save_if_new()
        return False

    def _validation_after(self, step: int) -> int:
        return schedule.next_validation(self.settings, step, self.task.steps_per_epoch, self.task.total_steps)

    def judge(self) -> str:
        """Fails a finished run that was of no use. Returns anything that should be said of one that was."""
        progress, task = self.progress, self.task
        verdict.require_updates(progress, is_final=True)
        if progress.initial_validation is None and verdict.is_doubtful(progress):
            arrays = self.group.together(lambda: as_arrays(task.initial_weights()))
            initial = {name: tf.constant(array) for name, array in arrays.items()}
            if not progress.best:  # With nothing held out, some training batches have to serve.
                final = snapshots.whole_weights(self.stepper, self.group.merge)
                first, last = self.group.chiefs(lambda: list(map(self._loss_on_first_batches, (initial, final))))
                return verdict.judge(task, progress, first, last)
            self._validate_initial(initial)
        if progress.initial_validation is None or progress.best is None:
            return ""
        return verdict.judge(task, progress, progress.initial_validation, progress.best[1])

    def _loss_on_first_batches(self, weights: Weights) -> float:
        sums = self.task.summed(weights, map(self.task.batch, range(1, min(self.task.total_steps, 8) + 1)))
        return float(sums["loss"] / sums["count"])

    def take_block(self, limit: int) -> dict[str, int]:
        """Takes about half a second's steps, up to step `limit`. Returns the workers' votes on what comes next."""
        last = min(self.progress.step + self._block_steps, limit)
        steps, started = range(self.progress.step + 1, last + 1), time.monotonic()
        self._profile(self.settings.profile and self.progress.step - self._started_at_step in _PROFILED)
        results = self.group.watchdog.call(
            lambda: self.stepper.run(steps), 2 * self._slowest_block, lambda: self.stepper.is_compiling
        )
        seconds = time.monotonic() - started
        self._slowest_block = max(self._slowest_block, seconds)
        self._record(results, seconds)

        is_chief = self.group.is_chief
        votes = self.group.total(
            save=is_chief and time.monotonic() - self._saved_at >= self.settings.save_every,
            block_steps=self._next_block_steps(seconds / len(steps)) if is_chief else 0,
            **self.group.signals.votes,
        )
        self._block_steps = votes["block_steps"]
        return votes

    def _next_block_steps(self, step_seconds: float) -> int:
        # It grows gradually, since a few quick steps say little of those to come.
        steps = min(int(min(BLOCK_SECONDS, self.settings.save_every) / step_seconds), 4 * self._block_steps)
        done = self.progress.step - self._started_at_step
        if self.settings.profile and done < _PROFILED.stop:
            steps = min(steps, (_PROFILED.start if done < _PROFILED.start else _PROFILED.stop) - done)
        return max(steps, 1)

    def _record(self, results: list[StepResult], seconds: float) -> None:
        progress, rate = self.progress, sum(result.terms for result in results) / seconds
        for result in results:
            # In float16 an overflowing gradient is routine: the step is skipped, and the loss scale falls.
            overflowed = not math.isfinite(result.grad_norm)
            if not math.isfinite(result.loss) or (overflowed and self.stepper.dtype != tf.float16):
                raise verdict.NotFinite("The loss or its gradient is", result.step)
            progress.advance(result.loss, overflowed)
            if self.metrics and (result.step % self.settings.log_every == 0 or result.step == self.task.total_steps):
                record = {
                    "step": result.step,
                    "epoch": round(result.step / self.task.steps_per_epoch, 6),
                    "loss": result.loss,
                    "grad_norm": None if overflowed else result.grad_norm,
                    "learning_rate": result.learning_rate,
                    "words_per_second": round(rate, 1),
                }
                self.metrics.log(record)
        if self.metrics:
            self.metrics.flush()
        self.console.show(self.task, results, seconds)
        verdict.require_updates(progress)

    def _validate_and_save(self) -> bool:
        """Returns whether the user's function wants the run to end here."""
        progress = self.progress
        epoch = progress.step / self.task.steps_per_epoch
        loss, measures = self._validate(snapshots.whole_weights(self.stepper, self.group.merge))
        if loss is not None:
            progress.add_validation(loss, measures)
            self.console.say(f"epoch {epoch:.4g}: validation {describe(measures)}")
            if self.metrics:
                seconds = round(progress.seconds + time.monotonic() - self._saved_at, 2)
                place = {"step": progress.step, "epoch": round(epoch, 6), "seconds": seconds, "loss": loss}
                self.metrics.log_validation(place, measures)
        self._save()
        if progress.step < self.task.total_steps:  # The session draws the last.
            self.group.on_chief(self._draw, interruptible=False)
        callback = self.on_validation
        if callback is None:
            return False
        report = {"step": progress.step, "epoch": epoch, **{f"valid_{name}": x for name, x in measures.items()}}
        return bool(self.group.chiefs(lambda: bool(callback(report))))

    def _draw(self) -> None:
        is_watched = self.settings.eval_every or self.on_validation
        if self.writer and (is_watched or time.monotonic() - self._drawn_at > _DRAWING_SECONDS):
            curves.draw(self.task, self.progress, self.writer)
            self._drawn_at = time.monotonic()

    def _validate_initial(self, weights: Weights) -> None:
        self.progress.initial_validation, measures = self._validate(weights)
        if measures and self.task.is_pretrained:
            self.console.say(f"epoch 0: validation {describe(measures)}")

    def _validate(self, weights: Weights) -> tuple[float | None, dict[str, float]]:
        """The mean loss and the task's measures, unless it has no validation data."""
        engine = self.group.engine

        def local_sums() -> dict[str, Any]:
            with tf.device(engine.devices.names[0]):
                return self.task.validate(weights, engine.rank, engine.size)

        sums = added(self.group.gather(self.group.together(local_sums)))
        if not sums["count"]:
            return None, {}
        if not math.isfinite(sums["loss"]):
            raise verdict.NotFinite("The validation loss is", self.progress.step)
        measures = {name: np.asarray(value).tolist() for name, value in self.task.measures(sums).items()}
        return float(sums["loss"] / sums["count"]), measures

    def _save_if_new(self) -> None:
        if self._saved_step != self.progress.step:
            self._save()

    def _save(self) -> None:
        merged = snapshots.merged_arrays(self.stepper, self.group.merge)
        self.progress.seconds += time.monotonic() - self._saved_at
        self._saved_at = time.monotonic()

        def write() -> None:
            assert self.writer
            arrays = snapshots.whole_arrays(self.stepper) | merged
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise verdict.NotFinite("The weights are", self.progress.step)
            self.writer.save(Checkpoint(self.progress, arrays), self.settings.keep_checkpoints)

        self.group.on_chief(write, interruptible=False)
        self._saved_step = self.progress.step

    def _profile(self, wanted: bool) -> None:
        if self.writer and wanted and not self._is_profiling:
            tf.profiler.experimental.start(str(self.writer.folder.path))
        elif self.writer and self._is_profiling and not wanted:
            tf.profiler.experimental.stop()
        self._is_profiling = wanted


def describe(measures: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value:.5g}" for name, value in measures.items() if isinstance(value, int | float))
