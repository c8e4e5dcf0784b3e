"""The choices that follow from the hardware: they change the speed, and the model only by rounding."""

import tensorflow as tf

from dist_ptb.config import Config
from dist_ptb.engines.base import Engine
from dist_ptb.runtime import has_bfloat16_cpu

_MIN_LANE_ROWS = 5
_MAX_LANE_HIDDEN = 512  # Above this, each lane's own reading of the weights costs more than it gains.
_MIN_16_BIT_HIDDEN = 128


def preferred_precision(config: Config, engine: Engine) -> str:
    if config.precision != "auto":
        return config.precision
    if "GPU" in engine.devices[0]:
        details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        generation = min(detail.get("compute_capability", (0, 0))[0] for detail in details)
        return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    return "bfloat16" if has_bfloat16_cpu() and config.hidden_size >= _MIN_16_BIT_HIDDEN else "float32"


def lane_count(config: Config, engine: Engine, threads: int) -> int:
    """A time step is too small to share among threads, so each thread gets rows of its own."""
    if "GPU" in engine.devices[0] or config.hidden_size > _MAX_LANE_HIDDEN:
        return 1
    rows = config.batch_size // engine.replicas
    return max(1, min(threads // len(engine.devices), rows // _MIN_LANE_ROWS, 4))
