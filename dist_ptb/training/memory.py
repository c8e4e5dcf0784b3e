"""Refuses a run that cannot fit, before any of it is allocated."""

from dist_ptb.distributed.engine import Engine
from dist_ptb.errors import UserError
from dist_ptb.system.resources import usable_memory
from dist_ptb.tasks.base import Task
from dist_ptb.tasks.sparse import SparseTask

_TENSORFLOW_BYTES = 700_000_000
# Of each weight: itself, its gradient and its slots, and then all but the gradient twice more while saving.
_COPIES = {"sgd": 4, "muon": 8, "adamw": 10}


def estimated_bytes(task: Task, engine: Engine) -> tuple[int, int, int]:
    """The count of weights, the host memory for them, and that for one step of this worker."""
    rows = -(-task.settings.batch_size // engine.size)
    weights, step_bytes = task.footprint(rows)
    copies = _COPIES[task.settings.optimizer]
    spared = 0
    if isinstance(task, SparseTask) and task.settings.optimizer == "muon":  # These have hardly any slots.
        spared = (copies - _COPIES["sgd"]) * sum(task.large_tables.values())
    if engine.devices.are_gpus:  # TensorFlow does not tell a GPU's size, but it raises an error when one is full.
        return weights, 4 * (weights * (copies - 2) - spared), task.footprint(0)[1]
    return weights, 4 * (weights * (copies + 3 * (len(engine.devices.names) - 1)) - spared), step_bytes


def require_room(task: Task, engine: Engine, local_workers: int) -> None:
    weights, weight_bytes, step_bytes = estimated_bytes(task, engine)
    needed, available = local_workers * (_TENSORFLOW_BYTES + weight_bytes + step_bytes), usable_memory()
    if needed > available:
        sizes = ("hidden_size", "vocab_size") if weight_bytes > step_bytes else ("batch_size", "num_steps")
        flags = " or ".join(f"--{name}" for name in sizes if name in task.settings.declared) or "the model's size"
        sharing = f" in each of {local_workers} workers" if local_workers > 1 else ""
        raise UserError(
            f"This run needs about {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is available: "
            f"{weight_bytes / 1e9:,.1f} GB for {weights:,} weights and {step_bytes / 1e9:,.1f} GB for a step{sharing}. "
            f"Lower {flags}."
        )
