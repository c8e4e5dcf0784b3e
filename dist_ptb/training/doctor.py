"""Checks a user's own hardware: that all the replicas together train the model that one does, and how fast."""

import platform
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from typing import Any

import tensorflow as tf

from dist_ptb.distributed.engine import Engine
from dist_ptb.distributed.group import Group
from dist_ptb.distributed.launchers import Launcher
from dist_ptb.errors import Failure
from dist_ptb.settings.trainer import ProcessSettings
from dist_ptb.system.resources import usable_cores
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.tasks.language.task import LanguageTask
from dist_ptb.training import assembly, header
from dist_ptb.training.stepper import Stepper, StepResult

TOLERANCE = 1e-4
_SMALL = {"hidden_size": 64, "embedding_size": 32, "num_steps": 8, "precision": "float32", "max_grad_norm": 0.1}
_COMPARED = range(1, 13)
_ROWS = 32  # For each replica
_TIMED_SECONDS = 2


@dataclass
class Findings:
    versions: dict[str, str]
    machine: dict[str, str]
    engine: str
    replicas: int
    precision: str
    largest_loss_gap: float
    words_per_second: float
    words_per_second_alone: float
    scaling: float
    faults: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"losses_agree": self.largest_loss_gap <= TOLERANCE}

    def as_text(self) -> str:
        verb = "agree" if self.largest_loss_gap <= TOLERANCE else "DIFFER"
        lines = {"versions": ", ".join(f"{name} {version}" for name, version in self.versions.items()), **self.machine}
        speed = f"{self.words_per_second:,.0f} words a second in {self.precision}, at {_ROWS} rows a replica"
        if self.replicas == 1:
            lines["losses"] = f"{verb} between whole and split rows: the largest gap is {self.largest_loss_gap:.1e}"
        else:
            lines["losses"] = (
                f"{verb} on 1 and {self.replicas} replicas: the largest gap is {self.largest_loss_gap:.1e}"
            )
            speed += f": {self.scaling:.2f} times one replica's {self.words_per_second_alone:,.0f}"
        return header.formatted(lines | {"speed": speed, "advice": " ".join(self.hints)})


def examine(group: Group, launcher: Launcher, process: ProcessSettings) -> Findings:
    engine = group.engine
    devices = engine.devices
    one = Engine(
        "single", replace(devices, names=devices.names[:1], threads=max(devices.threads // len(devices.names), 1))
    )
    alone = Group(one, process.peer_timeout, group.signals)
    # With one replica there is nothing to compare it with but its own rows, summed in two halves.
    two = Group(Engine("mirrored", replace(devices, names=devices.names * 2)), process.peer_timeout, group.signals)
    small = _SMALL | {"batch_size": max(_ROWS, engine.replicas) + 1}
    try:
        expected = group.chiefs(lambda: [result.loss for result in _stepper(alone, small).run(_COMPARED)])
        together = group if engine.replicas > 1 else two
        found = [result.loss for result in _run(together, _stepper(together, small), _COMPARED)]
        precision, rate = _speed(group, _ROWS * engine.replicas)
        rate_alone = group.chiefs(lambda: _speed(alone, _ROWS)[1]) if engine.replicas > 1 else rate
    except tf.errors.OpError as error:
        raise Failure(f"A step failed: {error.message.splitlines()[0]} {_remedy(engine)}") from None

    gaps = [abs(ours / theirs - 1) for ours, theirs in zip(found, expected, strict=True)]
    gap = max(group.gather(max(gaps) if all(gap == gap for gap in gaps) else 1.0))
    machine = header.machine_lines(process, engine, launcher) | {"hardware": _hardware(engine)}
    findings = Findings(
        _versions(), machine, engine.name, engine.replicas, precision, gap, rate, rate_alone, rate / rate_alone
    )
    if gap > TOLERANCE:
        findings.faults.append(f"The replicas do not train the model that one does. {_remedy(engine)}")
    if not devices.are_gpus and launcher.local_size * len(devices.names) > usable_cores():
        findings.hints.append(f"This host has more replicas than its {usable_cores()} cores. Start fewer.")
    elif findings.scaling < 0.6 * engine.replicas:
        findings.hints.append("The replicas spend much of a step exchanging. Raise --batch_size, or use a faster link.")
    return findings


def _stepper(group: Group, settings: dict[str, Any]) -> Stepper:
    task = group.together(lambda: LanguageTask(LanguageSettings(**settings, epochs=1000)))
    return assembly.build_stepper(group, task, assembly.agree(group, task, task.fingerprint()))


def _run(group: Group, stepper: Stepper, steps: range) -> list[StepResult]:
    return group.watchdog.call(lambda: stepper.run(steps), 10 * _TIMED_SECONDS, lambda: stepper.is_compiling)


def _speed(group: Group, rows: int) -> tuple[str, float]:
    """The default recipe's precision and words a second. A first few steps tell how many fit in the time."""
    stepper = _stepper(group, {"batch_size": rows})
    steps = range(1, 2)
    _run(group, stepper, steps)
    count = 10
    for _ in range(2):
        steps, started = range(steps.stop, steps.stop + count), time.perf_counter()
        words = sum(result.terms for result in _run(group, stepper, steps))
        seconds = time.perf_counter() - started
        count = group.gather(max(int(count * _TIMED_SECONDS / seconds), 10))[0]
    return stepper.dtype.name, round(words / seconds, 1)


def _remedy(engine: Engine) -> str:
    if engine.devices.are_gpus:
        return (
            "Run it again with NCCL_DEBUG=WARN for NCCL's reason. NCCL_P2P_DISABLE=1 avoids a faulty link between "
            "GPUs, and a container needs a /dev/shm of 1 GB."
        )
    return "Check that every host has the same versions of dist_ptb and TensorFlow."


def _hardware(engine: Engine) -> str:
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return ", ".join([f"{usable_cores()} {platform.machine()} cores", *(d.get("device_name", "GPU") for d in details)])


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in "dist-ptb", "tensorflow", "keras", "numpy", "horovod", "nvidia-cudnn-cu12", "nvidia-nccl-cu12":
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
