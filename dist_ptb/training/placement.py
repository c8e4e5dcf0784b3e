"""Who does what: each replica's rows and lanes, the precision, and the type that travels."""

import tensorflow as tf

from dist_ptb.distributed.engine import Devices, Engine
from dist_ptb.errors import UserError
from dist_ptb.settings.trainer import Settings
from dist_ptb.system.resources import has_bfloat16_cpu
from dist_ptb.system.shares import share
from dist_ptb.tasks.base import Task
from dist_ptb.tasks.sparse import SparseTask, Workers
from dist_ptb.training.step import Step

_MIN_LANE_ROWS = 5
_MAX_LANE_HIDDEN = 512  # Above this, each lane's own reading of the weights costs more than it gains.
_MIN_16_BIT_HIDDEN = 128


def preferred_precision(settings: Settings, devices: Devices) -> str:
    if settings.precision != "auto":
        return settings.precision
    if devices.capability is not None:
        return "bfloat16" if devices.capability >= 8 else "float16" if devices.capability == 7 else "float32"
    is_wide = getattr(settings, "hidden_size", _MIN_16_BIT_HIDDEN) >= _MIN_16_BIT_HIDDEN
    return "bfloat16" if has_bfloat16_cpu() and is_wide else "float32"


def wire_type(step: Step) -> tf.DType:
    """That of the vector which the replicas sum. Changes to frozen weights are too fine for 16 bits."""
    return tf.float32 if step.plan.sums_in_float32 or step.task.frozen else step.dtype


def require_rows_for_all(task: Task, engine: Engine) -> None:
    if task.row_groups and engine.replicas > task.row_groups:
        raise UserError(
            f"There are {engine.replicas} replicas but only {task.row_groups} groups of rows to share among them. "
            f"Start fewer, or train a new run with row_groups={engine.replicas}."
        )
    if engine.replicas > task.settings.batch_size:
        raise UserError(
            f"There are {engine.replicas} replicas but only {task.settings.batch_size} rows to share among them. "
            "Raise --batch_size, or start fewer."
        )


def local_steps(task: Task, engine: Engine, dtype: tf.DType, shapes: dict[str, tuple[int, ...]]) -> list[Step]:
    """The step of each of this worker's replicas."""
    require_rows_for_all(task, engine)
    plan = engine.devices.plan
    if plan.most_shapes:
        task.limit_shapes(plan.most_shapes)
    workers, can_divide = None, engine.divides_weights
    sharing = (engine.place, engine.size) if can_divide else (0, 1)
    if can_divide and isinstance(task, SparseTask) and task.sliceable and task.settings.optimizer == "sgd":  # No slots
        workers = Workers(engine.rank, engine.size, lambda vector: engine.sum([vector], "slices")[0])
    return [
        Step(task, shapes, plan, dtype, _lanes(task, engine, replica, is_sliced=bool(workers)), workers, sharing)
        for replica in engine.local_replicas
    ]


def _lanes(task: Task, engine: Engine, replica: int, is_sliced: bool) -> list[range]:
    batch = range(task.settings.batch_size)
    if task.row_groups:
        groups = share(range(task.row_groups), replica, engine.replicas)
        return [share(batch, group, task.row_groups) for group in groups]
    rows, devices = share(batch, replica, engine.replicas), engine.devices
    count = min(devices.threads // len(devices.names), len(rows) // _MIN_LANE_ROWS, devices.plan.most_lanes)
    # Lanes could not keep in step through the exchanges of a loss on slices.
    if count < 1 or is_sliced or getattr(task.settings, "hidden_size", 0) > _MAX_LANE_HIDDEN:
        count = 1
    return [share(rows, lane, count) for lane in range(count)]
