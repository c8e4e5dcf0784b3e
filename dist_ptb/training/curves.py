"""curves.png, from what a run has logged so far."""

from dist_ptb.store.checkpoints import Progress
from dist_ptb.store.writer import RunWriter
from dist_ptb.system import plots
from dist_ptb.tasks.base import Task


def draw(task: Task, progress: Progress, writer: RunWriter) -> None:
    training = [(record["epoch"], task.measured(record["loss"])) for record in writer.logged_steps()]
    validations = [(step / task.steps_per_epoch, task.measured(loss)) for step, loss in progress.validations]
    # A sampled or smoothed perplexity beside a true one would look like overfitting, so each measure has its own axes.
    panels: dict[str, plots.Lines] = {task.training_measure: {"training": training}}
    if validations:
        panels.setdefault(task.measure, {})["validation"] = validations
    writer.write({"curves.png": plots.curves(panels, "epoch")})
