"""The lines that say what a run is about to do, and on what."""

from dist_ptb.distributed.engine import Engine
from dist_ptb.distributed.launchers import Launcher
from dist_ptb.settings.trainer import ProcessSettings
from dist_ptb.system.gpus import has_nvidia_device, why_no_gpu


def machine_lines(settings: ProcessSettings, engine: Engine, launcher: Launcher) -> dict[str, str]:
    devices = engine.devices
    reasons = ["picked by auto" if settings.strategy == "auto" else "", engine.remark]
    why = f" ({', '.join(filter(None, reasons))})" if any(reasons) else ""
    names = ", ".join(name.rpartition("device:")[2] for name in devices.names)
    lines = {"engine": f"{engine.name}{why}: workers {engine.size}, devices {names}, threads {devices.threads}"}
    wants_cpu = settings.cpu_replicas or settings.num_gpus == 0
    if not (devices.are_gpus or wants_cpu) and has_nvidia_device():
        lines["GPU"] = f"Not used, so this trains on the CPU. {why_no_gpu()}"
    if exposed := "; ".join(filter(None, [launcher.exposure(), engine.exposure])):
        lines["network"] = f"Open, with no authentication: {exposed}."
    return lines


def formatted(lines: dict[str, str]) -> str:
    return "\n".join(f"{label:<11} {text}" for label, text in lines.items() if text)
