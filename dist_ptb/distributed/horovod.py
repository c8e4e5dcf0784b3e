"""The Horovod engine: one replica in each process."""

import functools
import os
import socket
import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import tensorflow as tf

from dist_ptb.distributed.addresses import is_loopback
from dist_ptb.distributed.engine import Devices, Engine
from dist_ptb.distributed.launchers import Launcher
from dist_ptb.errors import no_horovod
from dist_ptb.nn.compiled import compiled, wide


class HorovodEngine(Engine):
    def __init__(self, launcher: Launcher, devices: Devices, join_timeout: float) -> None:
        # Gloo's one timeout covers joining too, so the watchdog notices a silent peer sooner.
        os.environ.setdefault("HOROVOD_GLOO_TIMEOUT_SECONDS", str(int(join_timeout) + 30))
        os.environ.setdefault("HOROVOD_STALL_CHECK_DISABLE", "1")
        os.environ.setdefault("HOROVOD_LOG_LEVEL", "fatal")  # Its errors are raised as well.
        hvd = _horovod()
        hvd.init()
        self._hvd = hvd
        super().__init__("horovod", devices, launcher.rank, launcher.size)
        # Without NCCL, its ops have no GPU kernels.
        self._device = devices.names[0] if hvd.nccl_built() else "/device:CPU:0"

    def lost_a_peer(self, error: tf.errors.OpError) -> bool:
        return isinstance(error, (tf.errors.UnknownError, tf.errors.FailedPreconditionError, tf.errors.AbortedError))

    def sum(self, vectors: list[tf.Tensor], name: str) -> list[tf.Tensor]:
        with tf.device(self._device):
            return [self._sum(vectors[0], name)]

    def _sum(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        if tensor.dtype != tf.bfloat16:
            return self._hvd.allreduce(tensor, op=self._hvd.Sum, name=name)
        # Horovod cannot add bfloat16, and adds float16 slowly, but it can move their bytes.
        length = tensor.shape[0]
        if self.size == 2:  # Swapping whole vectors sends no more, in one round trip.
            summed = _add_parts(_moved(self._hvd.allgather, tensor, name), self.size)
        else:  # Each worker adds up one slice.
            slices = _moved(self._hvd.alltoall, tf.pad(tensor, [[0, -length % self.size]]), f"{name}_slices")
            summed = _moved(self._hvd.allgather, _add_parts(slices, self.size), name)[:length]
        return tf.ensure_shape(summed, [length])


def _moved(collective: Any, tensor: tf.Tensor, name: str) -> tf.Tensor:
    # As uint8, because Horovod's NCCL operations have no 16-bit integers.
    return tf.bitcast(tf.reshape(collective(tf.bitcast(tensor, tf.uint8), name=name), [-1, 2]), tf.bfloat16)


@compiled
def _add_parts(tensor: tf.Tensor, parts: int) -> tf.Tensor:
    return tf.cast(tf.add_n([wide(term) for term in tf.split(tensor, parts)]), tensor.dtype)


def listens_on_loopback() -> bool:
    """Whatever interface it is given, Horovod 0.28 also opens Gloo's ports on the address of the host's own name."""
    with suppress(OSError):
        return all(is_loopback(str(found[4][0])) for found in socket.getaddrinfo(socket.gethostname(), None))
    return False


def has_nccl() -> bool:
    return bool(_horovod().nccl_built())


@functools.cache
def _horovod() -> Any:
    # One layer of Horovod's imports Keras, which takes longer than all the rest. So import it without that layer.
    layer, stand_in = "horovod.tensorflow.sync_batch_norm", SimpleNamespace(SyncBatchNormalization=None)
    is_left_out = sys.modules.setdefault(layer, stand_in) is stand_in  # type: ignore[arg-type]
    try:
        import horovod.tensorflow as hvd
    except ImportError as error:
        raise no_horovod(error) from None
    finally:
        if is_left_out:  # The calling program's own import then gets the whole.
            del sys.modules[layer]
            sys.modules.pop("horovod.tensorflow", None)
    return hvd
