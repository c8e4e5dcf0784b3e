"""Picks the engine, and joins the job."""

from collections.abc import Callable

from dist_ptb.distributed import horovod, tf_distribute
from dist_ptb.distributed.devices import claim_devices
from dist_ptb.distributed.engine import Devices, Engine
from dist_ptb.distributed.launchers import Horovodrun, Launcher
from dist_ptb.distributed.meeting import Meeting
from dist_ptb.distributed.ring import RingEngine
from dist_ptb.errors import Failure, UserError
from dist_ptb.settings.trainer import ProcessSettings
from dist_ptb.system.runtime import has_started
from dist_ptb.system.threads import batch_scheduling, in_background

_joined: dict[Launcher, Engine] = {}  # A process joins once, and may then train several runs.


def join(settings: ProcessSettings, launcher: Launcher, threads: int) -> Engine:
    if launcher.size == 1:  # Alone, no engine needs a server or a background thread.
        devices = claim_devices(settings, launcher, threads)
        engine = tf_distribute.mirrored(devices) if len(devices.names) > 1 else Engine("single", devices)
        if settings.strategy != "auto":
            engine.name = settings.strategy
        elif isinstance(launcher, Horovodrun):
            engine.name = "horovod"
        return engine
    if settings.strategy not in ("auto", *launcher.engines):
        raise UserError(
            f"--strategy={settings.strategy} cannot join the {launcher.size} workers that {launcher.name} "
            "describes. Use --strategy=auto."
        )
    if launcher not in _joined:
        is_late = has_started()
        devices = claim_devices(settings, launcher, threads)
        with batch_scheduling():
            _joined[launcher] = _join_workers(settings, launcher, devices, is_late)
    elif not _joined[launcher].devices.are_gpus:
        claim_devices(settings, launcher, threads)  # Refuses a later run that asks for GPUs.
    return _joined[launcher]


def _join_workers(settings: ProcessSettings, launcher: Launcher, devices: Devices, is_late: bool) -> Engine:
    name = launcher.engines[0] if settings.strategy == "auto" else settings.strategy
    if settings.strategy == "auto" and devices.plan.collective_ops and not (name == "horovod" and horovod.has_nccl()):
        name = "multi_worker"  # The others would copy every gradient through host memory.
    if name == "horovod" and len(devices.names) > 1:
        raise UserError("Horovod runs one replica a worker. Raise -np, or use --strategy=multi_worker.")
    remark = _reason_for_ring(name, settings, launcher, devices, is_late)

    if name == "horovod" and not remark:
        timeout = settings.join_timeout
        engine: Engine = _within(timeout, lambda: horovod.HorovodEngine(launcher, devices, timeout))
        if not (launcher.keeps_to_loopback(settings.strategy) and horovod.listens_on_loopback()):
            engine.exposure = "Gloo listens on free ports while the workers join"
        return engine
    meeting = Meeting(_within(settings.join_timeout, launcher.addresses), launcher.rank, settings.join_timeout)
    if name == "multi_worker" and not remark:
        return tf_distribute.multi_worker(launcher, devices, meeting, settings.peer_timeout)
    engine = RingEngine(launcher, devices, meeting, settings.peer_timeout)
    engine.remark = remark
    return engine


def _reason_for_ring(name: str, settings: ProcessSettings, launcher: Launcher, devices: Devices, is_late: bool) -> str:
    """Why the engine of that name cannot serve, or nothing."""
    would_listen = name == "multi_worker" or (name == "horovod" and not horovod.listens_on_loopback())
    if would_listen and launcher.keeps_to_loopback(settings.strategy):
        advice = "; for NCCL, give one process all the GPUs" if devices.are_gpus else ""
        return f"in place of {name}, which would listen beyond loopback{advice}"
    if name == "multi_worker" and is_late:
        advice = "; for NCCL, call api.start() before building the model" if devices.are_gpus else ""
        return f"in place of multi_worker, since TensorFlow had already started{advice}"
    return ""


def _within[Result](timeout: float, work: Callable[[], Result]) -> Result:
    try:
        return in_background(work).result(timeout)
    except TimeoutError:
        raise Failure(f"Gave up after --join_timeout={timeout:g} seconds: not every worker has started.") from None
