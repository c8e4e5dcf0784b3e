"""Starting TensorFlow quietly, on the cores that this process may use."""

import contextlib
import functools
import gc
import hashlib
import importlib.util
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dist_ptb.errors import UserError
from dist_ptb.system.files import local_path
from dist_ptb.system.resources import processor_features, usable_cores
from dist_ptb.system.streams import Forgiving


def prepare_environment(threads: int = 0) -> None:
    """Sets what TensorFlow reads once, as it starts. A calling program that builds a model will start it.

    `threads` is for a worker that shares its host.
    """
    if "xla_cpu_prefer_vector_width" not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_prefer_vector_width=512".strip()
    if threads:  # Otherwise each would take all the cores, and all the memory of every GPU.
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(threads))
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", os.environ["TF_NUM_INTRAOP_THREADS"])
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


@functools.cache
def import_tensorflow() -> Any:
    """Setting TF_CPP_MIN_LOG_LEVEL=0 brings back all that it has to say."""
    # It logs harmless notes as errors. Real errors are raised as well, and fatal ones are always logged.
    verbose = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3"
    # TensorFlow takes any letter case. Google's Python clients take only "true", so they still find their credentials.
    os.environ.setdefault("NO_GCE_CHECK", "True")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    prepare_environment()
    with contextlib.nullcontext() if verbose or sys.stderr is None else _held_stderr(), _quick_import():
        import tensorflow as tf

        tf.config.list_physical_devices("GPU")
    if not verbose:
        tf.get_logger().setLevel("ERROR")
    return tf


def start_tensorflow(threads: int = 0, parallel_ops: int = 2) -> None:
    tf = import_tensorflow()
    gpus = tf.config.list_physical_devices("GPU")
    if gpus:  # From Ampere on, TensorFlow would round the factors of a float32 product to 10 bits.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if not has_started():
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
        tf.config.threading.set_intra_op_parallelism_threads(threads or usable_cores())
        tf.config.threading.set_inter_op_parallelism_threads(parallel_ops)


def has_started() -> bool:
    """Whether TensorFlow has run an op, which fixes its threads, its devices and its cluster."""
    threading = import_tensorflow().config.threading
    current = threading.get_inter_op_parallelism_threads()
    try:
        threading.set_inter_op_parallelism_threads(current + 1)
    except RuntimeError:
        return True
    threading.set_inter_op_parallelism_threads(current)
    return False


def keep_compiled_programs(folder: str) -> None:
    """Turns on TensorFlow's cache. It trusts its entries, so each kind of machine gets a subfolder."""
    from importlib import metadata

    gpus = sorted(
        path.read_text().partition("\n")[0] for path in Path("/proc/driver/nvidia").glob("gpus/*/information")
    )
    machine = metadata.version("tensorflow"), platform.machine(), sorted(processor_features()), gpus
    path = local_path(folder).absolute() / hashlib.sha256(repr(machine).encode()).hexdigest()[:16]
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot use --compile_cache={folder}: {error.strerror}.") from None
    flag = f"--tf_xla_persistent_cache_directory='{path}'"
    if flag not in (flags := os.environ.get("TF_XLA_FLAGS", "")):
        os.environ["TF_XLA_FLAGS"] = f"{flags} {flag}".strip()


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
    Forgiving(sys.stderr).flush()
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
