"""The Python interface: `train` a run or `fit` a Keras model, and `load` a run to use it.

`Cell`, `Task` and the names that go with it are for bringing your own.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dist_ptb.distributed.launchers import find_launcher
from dist_ptb.distributed.worker import joined
from dist_ptb.errors import UserError
from dist_ptb.nn.cell import Cell
from dist_ptb.settings.declaration import setting
from dist_ptb.settings.trainer import ProcessSettings, Settings
from dist_ptb.store.exported import open_model
from dist_ptb.system.runtime import import_tensorflow, prepare_environment, start_tensorflow
from dist_ptb.tasks import listing
from dist_ptb.tasks.base import Loss, Outcome, Shard, Task
from dist_ptb.training import start as training
from dist_ptb.training.request import Request, settings_of

__all__ = ["Cell", "Loss", "Outcome", "Settings", "Shard", "Task", "check", "fit", "load", "setting", "start", "train"]

with suppress(UserError):  # Training reports a launcher's faults.
    prepare_environment(find_launcher().threads() if find_launcher().local_size > 1 else 0)

OnValidation = Callable[[dict[str, Any]], Any] | None


def train(*, data: Any = None, on_validation: OnValidation = None, **settings: Any) -> dict[str, Any]:
    """Trains or resumes a run. The settings are the flags of `dist_ptb.train`.

    `data` stands for `data_path`: lines of text, sentence pairs or a DataFrame. `on_validation` is given each
    validation's measures, on rank 0, and ends the run by returning True.
    Returns what result.json holds, and the run folder as `save_path`.
    """
    return training.run(Request.checked(settings, data, on_validation))


def fit(
    model: Any,
    data: Any,
    *,
    validation_data: Any = None,
    loss: Any = None,
    loss_weights: Any = None,
    metrics: Any = None,
    weighted_metrics: Any = None,
    sample_weight: Any = None,
    on_validation: OnValidation = None,
    **settings: Any,
) -> dict[str, Any]:
    """Trains a Keras model, which then holds the best weights on every worker. Returns what `train` does.

    `data` is `x`, `(x, y)` or `(x, y, sample_weight)`, each an array or a dictionary or tuple of them. It may also
    be a function from the step to such a batch, given `steps_per_epoch`. The losses and metrics are those of
    `model.compile`, and default to what the model was compiled with.
    """
    import_tensorflow()
    from dist_ptb.tasks.keras.problem import Problem

    objective = {"loss": loss, "loss_weights": loss_weights, "metrics": metrics, "weighted_metrics": weighted_metrics}
    problem = Problem(model, data, validation_data, sample_weight, objective)
    result = training.run(Request.checked(settings | {"task": "keras"}, problem, on_validation))
    if not problem.has_run_weights:  # A worker that found the run finished, and joined nobody
        load(result["save_path"], model=model)
    return result


def start(**settings: Any) -> int:
    """Joins the other workers now, and returns this one's rank.

    `train` and `fit` do it themselves. But once a program has built a model, TensorFlow's devices and threads
    are fixed and NCCL between processes is out of reach, so on several GPUs call this first.
    """
    with joined(ProcessSettings(**settings), find_launcher()) as group:
        return group.engine.rank


def load(run: str | Path, task: Any = None, *, cell: Any = None, model: Any = None) -> Any:
    """Opens a run's best checkpoint, or an export, as a `LanguageModel`, `Translator` or `Forecaster`.

    A run never imports code, so give the `task` or `cell` if it is your own. The result is then what that task's
    `load` makes. With `task`, a run of any other task is refused. A Keras `model` is given the run's weights
    and returned.
    """
    opened = open_model(run)
    task, settings = settings_of(opened, "keras" if model is not None else task, cell)
    best = opened.best()
    start_tensorflow()
    if model is None:
        return listing.task_class(task).load(opened, settings, best)
    from dist_ptb.tasks.keras.variables import assign_weights

    return assign_weights(model, best)


def check(task: Any, *, data: Any = None, **settings: Any) -> dict[str, float]:
    """Tells, in one process, whether splitting a task's rows changes its loss or its gradient.

    If so, it raises an error that says what changed. Otherwise it returns the gaps, which are only rounding.
    """
    start_tensorflow()
    from dist_ptb.training import check as checking

    if not isinstance(task, Task):
        request = Request.checked(settings | {"task": task}, data)
        task = listing.task_class(task)(request.settings(None), request.data)
    return checking.check(task)
