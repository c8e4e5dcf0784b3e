"""Whether a run has been of any use. One that has not is a failure, and gets no result.json."""

from dist_ptb.errors import Diverged
from dist_ptb.store.checkpoints import Progress
from dist_ptb.tasks.base import Task

_MOST_SKIPPED = 0.8
_STEPS_TO_SETTLE = 50  # The loss scale may need some steps to come down.
_OVERFITTING = 15  # If the training loss has fallen, validation may worsen this many times as much.


class NotFinite(Diverged):
    def __init__(self, subject: str, step: int) -> None:
        super().__init__(f"{subject} not finite at step {step}.")


def skips_too_much(progress: Progress, is_final: bool = False) -> bool:
    has_settled = is_final or progress.step >= _STEPS_TO_SETTLE
    return has_settled and progress.skipped_steps > _MOST_SKIPPED * progress.step


def require_updates(progress: Progress, is_final: bool = False) -> None:
    if skips_too_much(progress, is_final):
        raise Diverged(
            f"{progress.skipped_steps:,} of {progress.step:,} updates were skipped, since float16 overflowed."
        )


def is_doubtful(progress: Progress) -> bool:
    """Whether it is worth measuring the initial weights, to compare."""
    if progress.first_loss is None:  # It began in format 1.
        return False
    return not progress.has_learned or bool(progress.best and _worsening(progress.first_loss, progress.best[1]) > -0.05)


def judge(task: Task, progress: Progress, first: float, last: float) -> str:
    """Raises `Diverged` if the loss has clearly risen from `first` to `last`. Returns a note if it has slightly."""
    what = f"validation {task.measure}" if progress.best else f"{task.measure} on its first batches"
    note = f"The model ended worse than it began: {what} {task.measured(last):.5g}, from {task.measured(first):.5g}."
    if not _worsening(first, last) <= task.allowed_worsening * (_OVERFITTING if progress.has_learned else 1):
        raise Diverged(note)
    return note if _worsening(first, last) > 1e-4 else ""


def _worsening(first: float, last: float) -> float:
    return (last - first) / max(abs(first), 1e-6)
