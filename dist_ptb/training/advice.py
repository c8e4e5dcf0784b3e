"""The command that takes a run further, which must work exactly as it is printed."""

import os
import shlex
import sys
from typing import Any

from dist_ptb.distributed.launchers import Launcher
from dist_ptb.system.gpus import has_nvidia_device
from dist_ptb.training.request import Request, Stored

_GPU_CHOICE = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"


def advice(purpose: str, request: Request, launcher: Launcher, **changes: Any) -> str:
    """A sentence that starts with `purpose`, as in "To resume". A change to None leaves that setting out."""
    settings = {name: value for name, value in (request.given | changes).items() if value is not None}
    is_plain = all(isinstance(value, bool | int | float | str) for value in settings.values())
    if not is_plain or request.data is not None or request.on_validation:
        wanted = ", ".join(f"{name}={value!r}" for name, value in changes.items() if value is not None)
        unwanted = "".join(f" and without {name}" for name in request.given if changes.get(name, "") is None)
        return f"{purpose}: call it again with {wanted}{unwanted}."
    # In full, since the environment may not be active, as after `uv run`.
    words = [sys.executable, "-m", "dist_ptb.train", *(f"--{name}={value}" for name, value in settings.items())]
    chosen = [f"{name}={os.environ[name]}" for name in _GPU_CHOICE if name in os.environ]
    if chosen and not launcher.chooses_gpus and has_nvidia_device():
        words = ["env", *chosen, *words]  # A launch script may have set them.
    if command := launcher.command(words):
        return f"{purpose}: {shlex.join(command)}"
    return (
        f"Start the workers through {launcher.name} as before, each with this command. {purpose}: {shlex.join(words)}"
    )


def finished_message(request: Request, launcher: Launcher, stored: Stored) -> str:
    assert stored.result
    longer = advice("To train it longer", request, launcher, epochs=2 * stored.record["epochs"], max_steps=None)
    return f"The run in {stored.path} is finished: {stored.result['summary']}\n{longer}"
