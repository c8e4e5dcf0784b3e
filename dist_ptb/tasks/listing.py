"""The one list of built-in tasks. A task's settings are known without importing it, or TensorFlow."""

import pkgutil
from typing import Any

from dist_ptb.errors import UserError
from dist_ptb.settings.code import imported
from dist_ptb.settings.trainer import Settings
from dist_ptb.tasks.base import Task
from dist_ptb.tasks.forecast.settings import ForecastSettings
from dist_ptb.tasks.keras.settings import KerasSettings
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.tasks.translation.settings import TranslationSettings

DEFAULT = "language"
BUILT_IN: dict[str, tuple[type[Settings], str]] = {
    "language": (LanguageSettings, "dist_ptb.tasks.language.task:LanguageTask"),
    "translate": (TranslationSettings, "dist_ptb.tasks.translation.task:TranslationTask"),
    "forecast": (ForecastSettings, "dist_ptb.tasks.forecast.task:ForecastTask"),
    "keras": (KerasSettings, "dist_ptb.tasks.keras.task:KerasTask"),  # Through `api.fit`
}


def task_class(task: Any) -> type[Task]:
    """`task` is a built-in task's name, a subclass of `Task`, or its MODULE:NAME."""
    found = pkgutil.resolve_name(BUILT_IN[task][1]) if _is_built_in(task) else imported("task", task)
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise UserError(
            f"--task={task} is not one of {', '.join(BUILT_IN)}, nor MODULE:NAME of a subclass of api.Task."
        )
    return found


def settings_class(task: Any) -> type[Settings]:
    return BUILT_IN[task][0] if _is_built_in(task) else task_class(task).Settings


def owners(setting: str) -> list[str]:
    """The built-in tasks that have this setting."""
    return [name for name, (settings, _) in BUILT_IN.items() if setting in settings.declared]


def _is_built_in(task: Any) -> bool:
    return isinstance(task, str) and task in BUILT_IN
