"""Declaring settings. A flag, its check, its help and its place in config.json all follow from one line."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from dist_ptb.errors import UserError
from dist_ptb.settings.code import is_reference, reference_to

# What a resume does with a setting: holds it to the stored value, takes that value unless another
# is given, or forgets it because it describes one process and not the run.
OnResume = Literal["fixed", "remembered", "forgotten"]
_KINDS = (bool, int, float, str)


@dataclass(frozen=True)
class Setting:
    default: Any
    help: str = ""
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    on_resume: OnResume = "fixed"
    shared: bool = True  # Whether all workers must have the same value
    automatic: Any = None  # The value that leaves the choice to the trainer, and so matches any stored one
    takes_code: bool = False  # Whether a user's own object, or its MODULE:NAME, may stand for a choice

    def checked(self, name: str, value: Any) -> Any:
        """The value as a plain Python one, or an error that names the flag."""
        if self.takes_code and (not isinstance(value, str) or is_reference(value)):
            return value
        value = value.item() if isinstance(value, np.generic) else value
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        kind: Any = type(self.default)
        if not isinstance(value, (int, float) if kind is float else kind):
            raise UserError(f"--{name} takes a value of type {kind.__name__}, not {str(value)[:60]!r}.")
        if self.choices and value not in self.choices:
            or_code = ", or MODULE:NAME" if self.takes_code else ""
            raise UserError(f"--{name}={value} is not one of {', '.join(filter(None, self.choices))}{or_code}.")
        if kind in (int, float) and not (self.low <= value <= self.high and math.isfinite(value)):
            top = f" and at most {self.high}" if self.high < math.inf else ", and finite"
            raise UserError(f"--{name}={value} must be at least {self.low}{top}.")
        return kind(value)


def setting(default: Any, help: str = "", **rules: Any) -> Any:
    """Declares a bool, int, float or str setting, which is also a flag. `rules` include `low`, `high`, `choices`."""
    if type(default) not in _KINDS:
        raise UserError(f"A setting is a bool, an int, a float or a str, and {default!r} is not.")
    return Setting(default, help, **rules)


class Declared:
    """A subclass declares settings as class attributes. A plain value gives an inherited one a new default."""

    declared: ClassVar[dict[str, Setting]] = {}

    def __init_subclass__(cls) -> None:
        cls.declared = dict(cls.declared)
        for name, value in vars(cls).items():
            if isinstance(value, Setting):
                cls.declared[name] = value
            elif name in cls.declared:
                inherited = cls.declared[name]
                cls.declared[name] = replace(inherited, default=inherited.checked(name, value))
            elif type(value) in _KINDS and name.islower() and not name.startswith("_"):
                cls.declared[name] = Setting(value)

    def __init__(self, **given: Any) -> None:
        if unknown := given.keys() - self.declared.keys():
            raise UserError(f"Unknown setting: {', '.join(sorted(unknown))}.")
        self.given = frozenset(given)
        for name, declaration in self.declared.items():
            setattr(self, name, declaration.checked(name, given.get(name, declaration.default)))
        self.apply_recipe()

    def apply_recipe(self) -> None:
        """Sets the defaults that follow from other settings."""

    def default_to(self, **values: Any) -> None:
        """Changes those of these settings that neither the user nor a stored run has decided."""
        for name, value in values.items():
            if name not in self.given:
                setattr(self, name, self.declared[name].checked(name, value))

    def as_json(self) -> dict[str, Any]:
        return {name: plain(getattr(self, name)) for name in self.declared}


def plain(value: Any) -> Any:
    """A setting's value as config.json holds it: code by its name alone."""
    return value if isinstance(value, _KINDS) else reference_to(value)


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any], here: str, there: str) -> str:
    """Names each of our settings that differs from theirs, or is empty."""

    def identity(name: str, value: Any) -> Any:
        # One class is in __main__ when its file is run, and in a named module when it is imported.
        value = None if value is None else plain(value)
        return value.partition(":")[2] if name in ("cell", "task") and is_reference(value) else value

    return "; ".join(
        f"--{name} is {plain(value)} {here} but {theirs.get(name)} {there}"
        for name, value in ours.items()
        if identity(name, value) != identity(name, theirs.get(name))
    )
