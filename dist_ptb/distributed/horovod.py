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
from dist_ptb.distributed.engine import Devices, Engine, added_rows
from dist_ptb.distributed.launchers import Launcher
from dist_ptb.errors import no_horovod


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

    def sum_parts(self, parts: tf.Tensor, name: str) -> tf.Tensor:
        return added_rows(self._moved(self._hvd.alltoall, parts, name))

    def gather(self, part: tf.Tensor, name: str) -> tf.Tensor:
        return self._moved(self._hvd.allgather, part[None], name)

    def _sum(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        if tensor.dtype != tf.bfloat16:
            return self._hvd.allreduce(tensor, op=self._hvd.Sum, name=name)
        # Horovod cannot add bfloat16, but it can move their bytes.
        if self.size == 2:  # Swapping whole vectors sends no more, in one round trip.
            return added_rows(self.gather(tensor, name))
        length = tensor.shape[0]
        parts = tf.reshape(tf.pad(tensor, [[0, -length % self.size]]), [self.size, -1])
        return tf.reshape(self.gather(self.sum_parts(parts, f"{name}_parts"), name), [-1])[:length]

    def _moved(self, collective: Any, rows: tf.Tensor, name: str) -> tf.Tensor:
        """[workers, n]. As uint8, because Horovod's NCCL operations have no 16-bit integers."""
        moved = collective(tf.bitcast(rows, tf.uint8), name=name)
        return tf.bitcast(tf.ensure_shape(moved, [self.size, rows.shape[1], rows.dtype.size]), rows.dtype)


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
