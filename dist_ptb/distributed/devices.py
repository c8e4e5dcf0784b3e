"""Picks this worker's devices, and the plan for them."""

import tensorflow as tf

from dist_ptb.distributed.engine import Devices
from dist_ptb.distributed.launchers import Launcher
from dist_ptb.errors import UserError
from dist_ptb.settings.trainer import ProcessSettings
from dist_ptb.system import plan
from dist_ptb.system.gpus import why_no_gpu
from dist_ptb.system.runtime import has_started


def claim_devices(settings: ProcessSettings, launcher: Launcher, threads: int) -> Devices:
    if settings.strategy == "single" and max(settings.cpu_replicas, settings.num_gpus) > 1:
        raise UserError("--strategy=single runs one replica. Use --strategy=mirrored for several.")
    if has_started():  # By a calling program, or by an earlier run: only the devices that it has can be used.
        visible = tf.config.get_visible_devices("GPU")
        gpus = _chosen(settings, launcher, visible)
        indices = [visible.index(gpu) for gpu in gpus]
    else:
        gpus = _chosen(settings, launcher, tf.config.list_physical_devices("GPU"))
        indices = list(range(len(gpus)))
        tf.config.set_visible_devices(gpus, "GPU")
        if settings.cpu_replicas > 1:
            logical = [tf.config.LogicalDeviceConfiguration()] * settings.cpu_replicas
            tf.config.set_logical_device_configuration(_cpu(), logical)
    chosen_plan = plan.PLANS.get(settings.plan, plan.GPU if gpus else plan.CPU)
    if gpus:
        details = map(tf.config.experimental.get_device_details, gpus)
        capability = min(detail.get("compute_capability", (0, 0))[0] for detail in details)
        return Devices(tuple(f"/device:GPU:{index}" for index in indices), chosen_plan, threads, capability)
    cpus = len(tf.config.get_logical_device_configuration(_cpu()) or [None])
    names = tuple(f"/device:CPU:{index % cpus}" for index in range(max(settings.cpu_replicas, 1)))
    return Devices(names, chosen_plan, threads)


def _chosen(
    settings: ProcessSettings, launcher: Launcher, gpus: list[tf.config.PhysicalDevice]
) -> list[tf.config.PhysicalDevice]:
    asked = "--require_gpu is set" if settings.require_gpu else f"--num_gpus={settings.num_gpus}"
    needs_gpu = settings.require_gpu or settings.num_gpus > 0
    if needs_gpu and (settings.cpu_replicas or settings.num_gpus == 0):
        raise UserError(f"{asked}, but --cpu_replicas or --num_gpus=0 asks for the CPU. Leave one of them out.")
    if needs_gpu and not gpus:
        reason = why_no_gpu()
        if tf.config.list_physical_devices("GPU"):
            reason = "This process has already started TensorFlow without them. Train in a new process."
        raise UserError(f"{asked}, but TensorFlow sees 0 GPUs. {reason}")
    if settings.num_gpus > len(gpus):
        raise UserError(f"{asked}, but TensorFlow sees {len(gpus)}. Lower it, or check CUDA_VISIBLE_DEVICES.")
    if settings.cpu_replicas:
        return []
    gpus = launcher.own_gpus(gpus if settings.num_gpus < 0 else gpus[: settings.num_gpus])
    return gpus[:1] if settings.strategy in ("single", "horovod") else gpus


def _cpu() -> tf.config.PhysicalDevice:
    return tf.config.list_physical_devices("CPU")[0]
