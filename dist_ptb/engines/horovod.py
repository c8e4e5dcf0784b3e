"""The Horovod engine: one replica in each process."""

import functools
import os
import socket
import sys
import time
from types import SimpleNamespace
from typing import Any

import tensorflow as tf

from dist_ptb.config import Config
from dist_ptb.engines.base import Engine
from dist_ptb.engines.launcher import Launch
from dist_ptb.errors import no_horovod
from dist_ptb.nn.compiled import compiled, wide


class HorovodEngine(Engine):
    def __init__(self, config: Config, launch: Launch, devices: list[str]) -> None:
        # Gloo's one timeout covers joining too, so the watchdog is what notices a silent peer.
        os.environ.setdefault("HOROVOD_GLOO_TIMEOUT_SECONDS", str(int(config.join_timeout) + 30))
        os.environ.setdefault("HOROVOD_STALL_CHECK_DISABLE", "1")
        os.environ.setdefault("HOROVOD_LOG_LEVEL", "fatal")  # Its errors are raised as well.
        hvd = _horovod()
        hvd.init()
        self._hvd = hvd
        super().__init__("horovod", devices, launch.rank, launch.size)

    def lost_a_peer(self, error: tf.errors.OpError) -> bool:
        return isinstance(error, (tf.errors.UnknownError, tf.errors.FailedPreconditionError, tf.errors.AbortedError))

    def sum(self, vectors: list[tf.Tensor], name: str) -> list[tf.Tensor]:
        with tf.device(self.devices[0]):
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


def exchange_addresses(launch: Launch) -> tuple[str, ...]:
    """Gives each of horovodrun's workers a port for `tf.distribute`, through the launcher's own store.

    Horovod's collectives cannot do this: they start TensorFlow's runtime, and the strategy must be first.
    """
    from horovod.runner.http.http_client import put_data_into_kvstore, read_data_from_kvstore

    store = os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"], int(os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"])
    with socket.create_connection(store) as route, socket.socket() as free:
        free.bind((route.getsockname()[0], 0))
        put_data_into_kvstore(*store, "dist_ptb", launch.rank, "{}:{}".format(*free.getsockname()))
        addresses: list[str] = []
        while len(addresses) < launch.size:
            try:
                addresses.append(read_data_from_kvstore(*store, "dist_ptb", len(addresses)))
            except RuntimeError:  # That worker has not written its address yet.
                time.sleep(0.1)
    return tuple(addresses)
