"""Whether a run has been of any use. One that has not is a failure, and gets no result.json."""

from dist_ptb.errors import Diverged
from dist_ptb.store.checkpoints import Progress
from dist_ptb.tasks.base import Task

_MOST_SKIPPED = 0.8
_STEPS_TO_SETTLE = 50  # The loss scale may need some steps to come down.
_OVERFITTING = 0.25  # How much worse validation may also get, if the training loss has fallen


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
    """Whether it is worth validating the initial weights, to compare."""
    if progress.best is None or progress.first_loss is None:
        return False
    return not progress.has_learned or _worsening(progress.first_loss, progress.best[1]) > -0.05


def judge(task: Task, progress: Progress) -> str:
    """Raises `Diverged` for a run that ended clearly worse than it began. Returns a note for one slightly so."""
    require_updates(progress, is_final=True)
    if progress.best and progress.initial_validation is not None:
        what, first, last = f"validation {task.measure}", progress.initial_validation, progress.best[1]
        allowed = task.allowed_worsening + (_OVERFITTING if progress.has_learned else 0)
    elif not progress.best and progress.first_loss is not None and progress.recent_loss is not None:
        what, first, last = f"training {task.training_measure}", progress.first_loss, progress.recent_loss
        allowed = task.allowed_worsening + 2 * _OVERFITTING  # Of single batches, and so noisy
    else:
        return ""
    note = f"The model ended worse than it began: {what} {task.measured(last):.5g}, from {task.measured(first):.5g}."
    if _worsening(first, last) > allowed:
        raise Diverged(note)
    return note if _worsening(first, last) > 1e-4 else ""


def _worsening(first: float, last: float) -> float:
    return (last - first) / max(abs(first), 1e-6)
