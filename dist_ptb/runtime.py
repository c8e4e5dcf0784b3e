"""Starting TensorFlow quietly, on the cores that this process may use."""

import contextlib
import gc
import importlib.util
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """The cores this process may run on, capped by the CPU limit of each cgroup above it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for line in own.read_text().splitlines() if own.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # Version 1 or 2
        for folder in group, *group.parents:
            with contextlib.suppress(OSError, ValueError):  # No such controller, or no limit
                text = " ".join((cgroups / controllers / folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def has_bfloat16_cpu() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(info.read_text().split())


def start_tensorflow(threads: int = 0, parallel_ops: int = 2) -> None:
    """Imports TensorFlow. Setting TF_CPP_MIN_LOG_LEVEL=0 brings back all that it has to say."""
    # It logs harmless notes as errors. Real errors are raised as well, and fatal ones are always logged.
    verbose = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3"
    os.environ.setdefault("NO_GCE_CHECK", "true")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "xla_cpu_prefer_vector_width" not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_prefer_vector_width=512".strip()
    with contextlib.nullcontext() if verbose else _held_stderr(), _quick_import():
        import tensorflow as tf

        gpus = tf.config.list_physical_devices("GPU")
    if not verbose:
        tf.get_logger().setLevel("ERROR")
    if gpus:  # From Ampere on, TensorFlow would round the factors of a float32 product to 10 bits.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    with contextlib.suppress(RuntimeError):  # The calling program has started TensorFlow with its own choices.
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
        tf.config.threading.set_intra_op_parallelism_threads(threads or usable_cores())
        tf.config.threading.set_inter_op_parallelism_threads(parallel_ops)


@contextlib.contextmanager
def _quick_import() -> Iterator[None]:
    """Halves the time of importing TensorFlow. `tf.keras` still loads when a calling program first uses it."""
    with contextlib.ExitStack() as restoring:
        # TensorFlow imports Keras, and Keras much else, unless it is sent after the absent legacy package.
        if "TF_USE_LEGACY_KERAS" not in os.environ and not importlib.util.find_spec("tf_keras"):
            os.environ["TF_USE_LEGACY_KERAS"] = "1"
            restoring.callback(os.environ.pop, "TF_USE_LEGACY_KERAS")
        if gc.isenabled():  # An import makes many objects and no garbage.
            gc.disable()
            restoring.callback(gc.enable)
        yield


@contextlib.contextmanager
def _held_stderr() -> Iterator[None]:
    """TensorFlow's C++ writes banners before it reads its log level. They are shown only if it fails."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as original:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except ImportError:
            held.seek(0)
            original.write(held.read())
            raise
        finally:
            os.dup2(original.fileno(), 2)
