"""What the trainer can learn. A task's package is imported only when it is used."""

import importlib
from types import ModuleType

PACKAGES = {"language": "language", "translate": "translation", "forecast": "forecast"}


def task_module(task: str, name: str) -> ModuleType:
    """Each package has `task.create`, to train, and `model.load`, to use a run."""
    return importlib.import_module(f"{__name__}.{PACKAGES[task]}.{name}")
