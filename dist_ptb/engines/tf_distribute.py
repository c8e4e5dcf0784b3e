"""The `tf.distribute` engines: several replicas in a process, and several such processes."""

import os

import tensorflow as tf
from tensorflow.python.eager import context

from dist_ptb.config import Config
from dist_ptb.engines.base import Engine
from dist_ptb.engines.launcher import Launch
from dist_ptb.engines.meeting import Meeting
from dist_ptb.errors import PeerLost

_NETWORK_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.UnknownError,
)


class StrategyEngine(Engine):
    """The strategy only sums. Each replica keeps plain variables, and all apply the same update."""

    def __init__(self, name: str, strategy: tf.distribute.Strategy, devices: list[str], launch: Launch) -> None:
        super().__init__(name, devices, launch.rank, launch.size)
        self._strategy = strategy

    def lost_a_peer(self, error: tf.errors.OpError) -> bool:
        # The coordination service reports its members' troubles under many codes, InvalidArgument among them.
        return isinstance(error, _NETWORK_ERRORS) or "CoordinationService" in error.message

    def sum(self, vectors: list[tf.Tensor], name: str) -> list[tf.Tensor]:
        if len(vectors) > len(self._strategy.extended.worker_devices):
            # Across workers the strategy knows one CPU in each, so the logical ones are added up first.
            with tf.device(self.devices[0]):
                local = tf.add_n(vectors)
            return self.sum([local], name) * len(vectors)

        def reduce(vector: tf.Tensor) -> tf.Tensor:
            # The identity gives the vector a device, which all_reduce needs.
            return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(vector))

        remaining = iter(vectors)
        values = self._strategy.experimental_distribute_values_from_function(lambda _: next(remaining))
        sums = self._strategy.run(tf.autograph.experimental.do_not_convert(reduce), args=(values,))
        return list(self._strategy.experimental_local_results(sums))


def mirrored(devices: list[str]) -> Engine:
    # On GPUs the default is collective ops over NCCL. Unlike NcclAllReduce, they take bfloat16.
    summing = None if "GPU" in devices[0] else tf.distribute.ReductionToOneDevice()
    return StrategyEngine("mirrored", tf.distribute.MirroredStrategy(devices, summing), devices, Launch())


def multi_worker(config: Config, launch: Launch, devices: list[str]) -> Engine:
    addresses = Meeting(launch, config.join_timeout).attend()
    # The workers have just reached each other directly, but gRPC would go through any proxy that is set.
    direct = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    hosts = (address.rpartition(":")[0].strip("[]") for address in addresses)
    os.environ["no_grpc_proxy"] = ",".join(filter(None, [direct, *hosts]))  # noqa: SIM112
    on_gpus = "GPU" in devices[0]
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": addresses}),
        task_type="worker",
        task_id=launch.rank,
        num_accelerators={"GPU": len(devices) if on_gpus else 0},
        rpc_layer="grpc",
    )
    # The strategy takes no timeouts, but keeps a coordination service that is configured before it.
    context.context().configure_coordination_service(
        "standalone",
        "/job:worker/replica:0/task:0",
        cluster_register_timeout_in_ms=int(1000 * (config.peer_timeout + 30)),
        heartbeat_timeout_in_ms=int(1000 * config.peer_timeout),
    )
    kinds = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(implementation=kinds.NCCL if on_gpus else kinds.RING)
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    except tf.errors.OpError as error:
        raise PeerLost(f"Lost a peer while joining ({type(error).__name__}). Start the same command again.") from None
    own = [f"/job:worker/replica:0/task:{launch.rank}{device}" for device in devices]
    return StrategyEngine("multi_worker", strategy, own, launch)
