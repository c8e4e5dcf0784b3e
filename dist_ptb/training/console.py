"""What a person sees while a run trains: a bar on a terminal, and plain lines elsewhere."""

import shutil
import sys
import threading
import time
from typing import Any

from tqdm import tqdm

from dist_ptb.system.streams import Forgiving
from dist_ptb.tasks.base import Task
from dist_ptb.training.stepper import StepResult

_BAR_SECONDS = 0.3
_LINE_SECONDS = 5.0


class _Bar(tqdm):
    """tqdm's usual lock is a named semaphore, which Python reports as leaked when a command exits at once."""

    _lock = threading.RLock()


class Console:
    def __init__(self, speaks: bool) -> None:
        self.speaks = speaks
        self._bar: Any = None
        self._out: Any = Forgiving(sys.stdout)  # A closed pipe must not end the training.
        self._on_terminal = self._out.isatty()
        self._recent: list[StepResult] = []
        self._recent_seconds = 0.0
        self._shown: float | None = None

    def say(self, line: str) -> None:
        if self.speaks:
            _Bar.write(line, self._out)
            self._out.flush()

    def show(self, task: Task, results: list[StepResult], block_seconds: float) -> None:
        if not self.speaks:
            return
        if self._shown is None:  # The first step's time is mostly compiling.
            self._shown = time.monotonic()
            return
        self._recent += results
        self._recent_seconds += block_seconds
        if time.monotonic() - self._shown < (_BAR_SECONDS if self._on_terminal else _LINE_SECONDS):
            return
        step, seconds = results[-1].step, self._recent_seconds
        count = sum(result.terms for result in self._recent) or 1
        loss = sum(result.loss * result.terms for result in self._recent)
        left = tqdm.format_interval(seconds / len(self._recent) * (task.total_steps - step))
        status = (
            f"epoch {step / task.steps_per_epoch:.2f}  {task.training_measure} {task.measured(loss / count):.4g}  "
            f"{count / seconds:,.0f} {task.unit}/s  {left} left"
        )
        self._recent, self._recent_seconds, self._shown = [], 0.0, time.monotonic()
        if not self._on_terminal:
            self.say(f"step {step}/{task.total_steps}  {status}")
            return
        if self._bar is None:
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            width, height = shutil.get_terminal_size()  # tqdm alone draws nothing on a terminal of unknown size.
            width -= 3  # The terminal echoes Ctrl-C as ^C, and a line that wraps cannot be erased.
            self._bar = _Bar(
                total=task.total_steps, file=self._out, bar_format=layout, leave=False, ncols=width, nrows=height
            )
        self._bar.n = step
        self._bar.set_description_str(status)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
