"""The training loop: steps, validation and checkpoints, with every worker doing each at the same step."""

import math
import time

import numpy as np
import tensorflow as tf

from dist_ptb.engines.group import Group
from dist_ptb.errors import Failure, Stopped
from dist_ptb.signals import stop_if_voted
from dist_ptb.store.checkpoints import Checkpoint, Progress
from dist_ptb.store.writer import RunWriter
from dist_ptb.training.console import Console
from dist_ptb.training.step import Stepper, StepResult

_COMPILING_SECONDS = 120  # Added to the peer timeout for the first step
_PROFILED = range(5, 15)  # Counted from where this process starts


class Loop:
    def __init__(
        self, stepper: Stepper, group: Group, writer: RunWriter | None, console: Console, progress: Progress
    ) -> None:
        self.stepper, self.group, self.writer, self.console = stepper, group, writer, console
        self.task, self.config, self.progress = stepper.task, stepper.task.config, progress
        self.metrics = writer.metrics if writer else None
        self._first_step = progress.step + 1
        self._saved_step, self._saved_at = progress.step, time.monotonic()
        self._slowest_step = 0.0
        self._profiling = False

    def run(self) -> bool:
        """Trains to the end, or to --max_steps. Returns whether the run is complete."""
        progress, total = self.progress, self.task.total_steps
        try:
            while not 0 < self.config.max_steps <= progress.step:
                at_boundary = progress.step % self.task.steps_per_epoch == 0 or progress.step == total
                if at_boundary and progress.last_validated < progress.step:
                    self._validate()
                    self._save()
                if progress.step == total:
                    return True
                *stop_votes, save_votes = self._step().votes
                stop_if_voted(stop_votes)
                if save_votes:
                    self._save()
        except Stopped:
            self._save_if_new()
            raise
        finally:
            self.console.close()
            self._profile(False)
        self._save_if_new()
        return False

    def _step(self) -> StepResult:
        step, started = self.progress.step + 1, time.monotonic()
        self._profile(self.config.profile and step - self._first_step in _PROFILED)
        is_due = started - self._saved_at >= self.config.save_every
        # A metrics file that failed asks for a save too, which reports it on every worker.
        wants_save = self.metrics is not None and (is_due or self.metrics.error is not None)
        with self.group.watchdog.waiting(2 * self._slowest_step or _COMPILING_SECONDS):
            result = self.stepper(step, [*self.group.signals.votes, wants_save])
        seconds = time.monotonic() - started
        self._slowest_step = max(self._slowest_step, seconds)

        # In float16 an overflowing gradient is routine: the step is skipped, and the loss scale falls.
        overflowed = not math.isfinite(result.grad_norm)
        if not math.isfinite(result.loss) or (overflowed and self.stepper.dtype != tf.float16):
            raise _diverged("The loss or its gradient is", step)
        self.progress.step = step
        self.console.step(step, result.loss, result.terms, seconds)
        if self.metrics and (step % self.config.log_every == 0 or step == self.task.total_steps):
            record = {
                "step": step,
                "epoch": round(step / self.task.steps_per_epoch, 6),
                "loss": result.loss,
                "grad_norm": None if overflowed else result.grad_norm,
                "learning_rate": result.learning_rate,
                "words_per_second": round(result.terms / seconds, 1),
            }
            self.metrics.log(record)
        return result

    def _validate(self) -> None:
        task, engine, step = self.task, self.group.engine, self.progress.step
        weights = self.stepper.weights(self.group.merge)
        own = self.group.together(lambda: task.validate(weights, engine.rank, engine.size))
        loss, count = map(sum, zip(*self.group.gather(own), strict=True))
        if not math.isfinite(loss):
            raise _diverged("The validation loss is", step)
        self.progress.validations.append((step, loss / count))
        value = task.measured(loss / count)
        self.console.say(f"epoch {step / task.steps_per_epoch:.4g}: validation {task.measure} {value:.5g}")
        if self.metrics:
            self.metrics.log_validation(step, value)

    def _save_if_new(self) -> None:
        if self._saved_step != self.progress.step:
            self._save()

    def _save(self) -> None:
        merged = self.stepper.merged_arrays(self.group.merge)
        self.progress.seconds += time.monotonic() - self._saved_at
        self._saved_at = time.monotonic()

        def write() -> None:
            assert self.writer
            arrays = self.stepper.shared_arrays() | merged
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise _diverged("The weights are", self.progress.step)
            self.writer.save(Checkpoint(self.progress, arrays))

        self.group.on_chief(write, interruptible=False)
        self._saved_step = self.progress.step

    def _profile(self, wanted: bool) -> None:
        if self.writer and wanted != self._profiling:
            self._profiling = wanted
            tf.profiler.experimental.start(str(self.writer.path)) if wanted else tf.profiler.experimental.stop()


def _diverged(subject: str, step: int) -> Failure:
    return Failure(f"{subject} not finite at step {step}. Earlier checkpoints are intact. Lower --learning_rate.")
