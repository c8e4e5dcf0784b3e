"""Users' own cells and tasks, named as MODULE:NAME. Only a name that the caller gives is ever imported."""

import os
import pkgutil
import sys
from typing import Any

from dist_ptb.errors import UserError
from dist_ptb.system.runtime import import_tensorflow


def is_reference(value: object) -> bool:
    return isinstance(value, str) and ":" in value


def reference_to(code: Any) -> str:
    """A cell is known by its step function, and a task by its class."""
    named = getattr(code, "step", code)
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{named.__module__}:{named.__qualname__}"


def imported(flag: str, value: Any) -> Any:
    """The object that `value` names, if it is a MODULE:NAME."""
    if not is_reference(value):
        return value
    import_tensorflow()  # Quietly, before the user's module does
    if os.getcwd() not in sys.path:  # `python -m` looks there, so `dist-ptb` should too.
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(value)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import --{flag}={value}: {error}.") from None
