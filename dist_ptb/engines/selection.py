"""Picks the devices and the engine, and joins the job."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from dist_ptb.config import Config
from dist_ptb.engines import horovod, tf_distribute
from dist_ptb.engines.base import Engine
from dist_ptb.engines.launcher import Launch
from dist_ptb.errors import Failure, UserError
from dist_ptb.threads import Result, in_background, patient_threads

_joined: dict[tuple[object, ...], Engine] = {}  # A process joins once, and may then train several runs.


def join(config: Config, launch: Launch) -> Engine:
    strategy = config.strategy
    if launch.size > 1 and strategy not in ("auto", "multi_worker", launch.launcher.removesuffix("run")):
        raise UserError(
            f"--strategy={strategy} cannot join the {launch.size} workers that {launch.launcher} describes. "
            "Use --strategy=auto."
        )
    devices = _claim_devices(config, launch)
    if launch.size == 1:  # Alone, no engine needs a server or a background thread.
        engine = tf_distribute.mirrored(devices) if len(devices) > 1 else Engine("single", devices)
        engine.name = strategy if strategy != "auto" else "horovod" if launch.launcher == "horovodrun" else engine.name
        return engine
    key = launch, strategy, *devices
    if key not in _joined:
        with patient_threads():
            _joined[key] = _join_workers(config, launch, devices)
    return _joined[key]


def _join_workers(config: Config, launch: Launch, devices: list[str]) -> Engine:
    if launch.launcher == "TF_CONFIG":
        return tf_distribute.multi_worker(config, launch, devices)
    # Without NCCL, Horovod would copy every gradient through host memory.
    if config.strategy == "multi_worker" or ("GPU" in devices[0] and not horovod.has_nccl()):
        addresses = _within(config.join_timeout, lambda: horovod.exchange_addresses(launch))
        return tf_distribute.multi_worker(config, replace(launch, addresses=addresses), devices)
    if len(devices) > 1:
        raise UserError("Horovod runs one replica a worker. Raise -np, or use --strategy=multi_worker.")
    return _within(config.join_timeout, lambda: horovod.HorovodEngine(config, launch, devices))


def _within(timeout: float, work: Callable[[], Result]) -> Result:
    try:
        return in_background(work).result(timeout)
    except TimeoutError:
        raise Failure(f"Gave up after --join_timeout={timeout:g} seconds: not every worker has started.") from None


def _claim_devices(config: Config, launch: Launch) -> list[str]:
    gpus = tf.config.list_physical_devices("GPU")
    if config.num_gpus > len(gpus):
        driver = " Install the `gpu` extra." if not gpus and Path("/dev/nvidiactl").exists() else ""
        raise UserError(f"--num_gpus={config.num_gpus}, but TensorFlow sees {len(gpus)}.{driver}")
    if config.strategy == "single" and max(config.cpu_replicas, config.num_gpus) > 1:
        raise UserError("--strategy=single runs one replica. Use --strategy=mirrored for several.")
    gpus = [] if config.cpu_replicas else gpus if config.num_gpus < 0 else gpus[: config.num_gpus]
    if gpus and launch.launcher == "horovodrun":
        if launch.local_size > len(gpus):
            raise UserError(f"This host has {launch.local_size} workers but {len(gpus)} GPUs. Lower -np.")
        gpus = [gpus[launch.local_rank]]
    elif config.strategy in ("single", "horovod"):
        gpus = gpus[:1]
    try:
        tf.config.set_visible_devices(gpus, "GPU")
        if config.cpu_replicas > 1:
            logical = [tf.config.LogicalDeviceConfiguration()] * config.cpu_replicas
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    except RuntimeError:
        raise UserError("TensorFlow is already running on other devices. Train in a new process.") from None
    kind, count = ("GPU", len(gpus)) if gpus else ("CPU", max(config.cpu_replicas, 1))
    return [f"/device:{kind}:{index}" for index in range(count)]
