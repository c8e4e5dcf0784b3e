"""The `tf.distribute` engines: several replicas in a process, and several such processes."""

import itertools
import os
from dataclasses import replace
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from dist_ptb.distributed.engine import Devices, Engine, added_rows
from dist_ptb.distributed.launchers import Launcher
from dist_ptb.distributed.meeting import Meeting
from dist_ptb.distributed.watchdog import killed_after
from dist_ptb.errors import PeerLost
from dist_ptb.nn.compiled import graph

_NETWORK_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.UnknownError,
)
_GROUP_KEY = 1 << 20  # Far above those that the strategies give out
_instance_keys = itertools.count(_GROUP_KEY)  # Every worker traces the same collectives in the same order.
_mirrored: dict[object, tf.distribute.Strategy] = {}


class StrategyEngine(Engine):
    """The strategy only sums. Each replica keeps plain variables, and all apply the same update."""

    def __init__(self, name: str, strategy: tf.distribute.Strategy, devices: Devices, launcher: Launcher) -> None:
        super().__init__(name, devices, launcher.rank, launcher.size)
        self._strategy = strategy

    def find_place(self) -> None:
        """TensorFlow's collectives have an order of their own, in which task 10 may come before task 2."""
        with tf.device(self.devices.names[0]):
            ranks = graph(lambda: self.gather(tf.constant([self.rank], tf.int64), "ranks"))()
        self.place = ranks.numpy().ravel().tolist().index(self.rank)

    def lost_a_peer(self, error: tf.errors.OpError) -> bool:
        # The coordination service reports its members' troubles under many codes, InvalidArgument among them.
        return isinstance(error, _NETWORK_ERRORS) or "CoordinationService" in error.message

    def sum(self, vectors: list[tf.Tensor], name: str) -> list[tf.Tensor]:
        if len(vectors) > len(self._strategy.extended.worker_devices):
            # Across workers the strategy knows one CPU in each, so the logical ones are added up first.
            return self._through_one_device(vectors, lambda total: self.sum([total], name)[0])

        def reduce(vector: tf.Tensor) -> tf.Tensor:
            # The identity gives the vector a device, which all_reduce needs.
            return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(vector))

        remaining = iter(vectors)
        values = self._strategy.experimental_distribute_values_from_function(lambda _: next(remaining))
        sums = self._strategy.run(tf.autograph.experimental.do_not_convert(reduce), args=(values,))
        return list(self._strategy.experimental_local_results(sums))

    def sum_parts(self, parts: tf.Tensor, name: str) -> tf.Tensor:
        # TensorFlow has a reduce-scatter only for NCCL.
        return added_rows(self._moved(tf.raw_ops.CollectiveAllToAllV2, parts))

    def gather(self, part: tf.Tensor, name: str) -> tf.Tensor:
        return self._moved(tf.raw_ops.CollectiveGatherV2, part[None])

    def _moved(self, collective: Any, rows: tf.Tensor) -> tf.Tensor:
        """[workers, n]. The gather does not take bfloat16, so that travels as float16 with the same bits."""
        bits = tf.bitcast(rows, tf.float16) if rows.dtype == tf.bfloat16 else rows
        keys = {"group_key": _GROUP_KEY, "instance_key": next(_instance_keys)}
        moved = collective(input=bits, group_size=self.size, ordering_token=[], **keys)
        return tf.bitcast(tf.ensure_shape(moved, [self.size, rows.shape[1]]), rows.dtype)


def mirrored(devices: Devices) -> Engine:
    if len(set(devices.names)) < len(devices.names):  # TensorFlow had started before it could be given more CPUs.
        return Engine("mirrored", devices)
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")  # NCCL meets itself over TCP, even within one process.
    key = devices.names, devices.plan.collective_ops
    if key not in _mirrored:
        # Every strategy numbers its collectives from the same start, and a process may use each number only once.
        numbered = type("Mirrored", (tf.distribute.MirroredStrategy,), {"_collective_key_base": 100 * len(_mirrored)})
        summing = None if devices.plan.collective_ops else tf.distribute.ReductionToOneDevice()
        _mirrored[key] = numbered(devices.names, summing)
    return StrategyEngine("mirrored", _mirrored[key], devices, Launcher())


def multi_worker(launcher: Launcher, devices: Devices, meeting: Meeting, peer_timeout: float) -> Engine:
    with meeting:
        meeting.call_roll()
        addresses = meeting.numeric_addresses()
    # The workers have just reached each other directly, but gRPC would go through any proxy that is set.
    direct = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    hosts = (address.rpartition(":")[0].strip("[]") for address in addresses)
    os.environ["no_grpc_proxy"] = ",".join(filter(None, [direct, *hosts]))  # noqa: SIM112
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": addresses}),
        task_type="worker",
        task_id=launcher.rank,
        num_accelerators={"GPU": len(devices.names) if devices.are_gpus else 0},
        rpc_layer="grpc",
    )
    # The strategy takes no timeouts, but keeps a coordination service that is configured before it.
    context.context().configure_coordination_service(
        "standalone",
        "/job:worker/replica:0/task:0",
        cluster_register_timeout_in_ms=int(1000 * (peer_timeout + 30)),
        heartbeat_timeout_in_ms=int(1000 * peer_timeout),
    )
    kinds = tf.distribute.experimental.CommunicationImplementation
    kind = kinds.NCCL if devices.plan.collective_ops else kinds.RING  # Without GPUs, NCCL falls back to RING.
    options = tf.distribute.experimental.CommunicationOptions(implementation=kind)
    names = tuple(f"/job:worker/replica:0/task:{launcher.rank}{name}" for name in devices.names)
    try:
        with killed_after(2 * peer_timeout + 30, "Lost a peer while joining. Start the same command again."):
            strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
            engine = StrategyEngine("multi_worker", strategy, replace(devices, names=names), launcher)
            if engine.divides_weights:
                engine.find_place()
    except tf.errors.OpError as error:
        raise PeerLost(f"Lost a peer while joining ({type(error).__name__}). Start the same command again.") from None
    engine.exposure = (
        f"TensorFlow's server listens on port {meeting.port} of every interface, and runs any graph it gets"
    )
    return engine
