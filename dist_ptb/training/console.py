"""What a person sees while a run trains: a bar on a terminal, and plain lines elsewhere."""

import shutil
import sys
import time
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from dist_ptb.tasks.base import Task

_BAR_SECONDS = 0.5
_LINE_SECONDS = 5.0


class Console:
    def __init__(self, task: Task, speaks: bool) -> None:
        self.task, self.speaks = task, speaks
        self._bar: Any = None
        self._on_terminal = sys.stdout.isatty()
        self._recent: list[tuple[float, float, float]] = []  # Loss, count and seconds of each step
        self._shown: float | None = None

    def say(self, line: str) -> None:
        if self.speaks:
            with suppress(OSError):  # A closed pipe must not end the training.
                tqdm.write(line)
                sys.stdout.flush()

    def step(self, step: int, loss: float, count: float, seconds: float) -> None:
        if not self.speaks:
            return
        if self._shown is None:  # The first step's time is mostly compiling.
            self._shown = time.monotonic()
            return
        self._recent.append((loss * count, count, seconds))
        if time.monotonic() - self._shown < (_BAR_SECONDS if self._on_terminal else _LINE_SECONDS):
            return
        task = self.task
        loss, count, seconds = map(sum, zip(*self._recent, strict=True))
        left = tqdm.format_interval(seconds / len(self._recent) * (task.total_steps - step))
        status = (
            f"epoch {step / task.steps_per_epoch:.2f}  {task.training_measure} {task.measured(loss / count):.4g}  "
            f"{count / seconds:,.0f} {task.unit}/s  {left} left"
        )
        self._recent, self._shown = [], time.monotonic()
        if not self._on_terminal:
            self.say(f"step {step}/{task.total_steps}  {status}")
            return
        if self._bar is None:
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            width, height = shutil.get_terminal_size()  # tqdm alone draws nothing on a terminal of unknown size.
            self._bar = tqdm(
                total=task.total_steps, file=sys.stdout, bar_format=layout, leave=False, ncols=width - 1, nrows=height
            )
        self._bar.n = step
        self._bar.set_description_str(status)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
