"""What the user asked for, and the settings that follow from it and from any stored run."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dist_ptb.errors import UserError
from dist_ptb.nn.cell import Cell
from dist_ptb.settings.code import imported, is_reference
from dist_ptb.settings.declaration import differences, plain
from dist_ptb.settings.trainer import ProcessSettings, Settings
from dist_ptb.store.run import Run, open_folder
from dist_ptb.system.files import absolute, location, pinned
from dist_ptb.system.object_store import Url
from dist_ptb.tasks import listing

RETRY_SETTINGS = ("learning_rate", "max_grad_norm", "precision")  # These may change in a run that has failed.


@dataclass(frozen=True)
class Stored:
    """What rank 0 found in the run folder."""

    path: str
    record: dict[str, Any]
    result: dict[str, Any] | None
    has_checkpoint: bool

    @classmethod
    def find(cls, save_path: str) -> Stored | None:
        path = pinned(save_path)
        if not (save_path and _may_be_folder(path) and (run := Run.find(open_folder(path)))):
            return None
        return cls(str(path), run.record, run.result(), bool(run.checkpoints.steps()))


@dataclass(frozen=True)
class Request:
    given: dict[str, Any]  # The settings that the user named, and perhaps the task
    data: Any = None
    on_validation: Callable[[dict[str, Any]], Any] | None = None

    @classmethod
    def checked(cls, given: dict[str, Any], data: Any = None, on_validation: Any = None) -> Request:
        """Refuses what is wrong whatever the run folder holds, before anything slow begins."""
        given = {name: value for name, value in given.items() if value is not None}
        if not isinstance(given.get("data_path", ""), str | os.PathLike):
            data = given.pop("data_path")
        elif isinstance(data, str | os.PathLike):
            given["data_path"], data = data, None
        if data is not None and given.get("data_path"):
            raise UserError("Give `data` or `data_path`, not both.")
        task = given.get("task")
        declared = listing.settings_class(task or listing.DEFAULT).declared
        for name in given.keys() - {"task"}:
            owners = listing.owners(name)
            if name not in declared and (task or not owners):
                raise _foreign(name, task or listing.DEFAULT)
            declaration = declared.get(name) or listing.settings_class(owners[0]).declared[name]
            given[name] = declaration.checked(name, given[name])
        for name in "data_path", "save_path":
            location(given.get(name, ""))
        if given.get("init_from"):  # The command that resumes must name this run, not whichever is latest by then.
            given["init_from"] = str(pinned(given["init_from"]))
        return cls(given, data, on_validation)

    @property
    def process(self) -> ProcessSettings:
        return ProcessSettings(**{name: x for name, x in self.given.items() if name in ProcessSettings.declared})

    def task(self, stored: Stored | None) -> Any:
        if not stored:
            return self.given.get("task", listing.DEFAULT)
        if "task" in self.given:
            _refuse_changes(stored, {"task": imported("task", self.given["task"])})
        return self.given.get("task") or _built_in(stored.path, "task", stored.record["task"])

    def settings(self, stored: Stored | None) -> Any:
        """Only what the user gave can conflict with a stored run. The rest is the run's, whatever today's presets."""
        task = self.task(stored)
        kind = listing.settings_class(task)
        given = {name: value for name, value in self.given.items() if name != "task"}
        if foreign := given.keys() - kind.declared.keys():
            raise _foreign(min(foreign), task)
        if stored:
            given = {name: x for name, x in given.items() if x != kind.declared[name].automatic}
            if "cell" in given:  # It is stored under the name of its step function.
                given["cell"] = _cell(given["cell"])
            _refuse_changes(stored, {name: x for name, x in given.items() if self._is_fixed(kind, name, stored)})
            if stored.record.get("python_data") and self.data is None and not given.get("data_path"):
                raise UserError(f"{stored.path} was trained on data given from Python. Resume it from there, with it.")
            given = stored_settings(stored.path, stored.record, kind) | given
            if self.data is not None:
                given["data_path"] = ""
            if "cell" in given and "cell" not in self.given:
                _built_in(stored.path, "cell", given["cell"])
        if "cell" in given and kind.declared["cell"].takes_code:
            given["cell"] = _cell(given["cell"])
        return kind(**given)

    def extends(self, stored: Stored) -> bool:
        return bool(self.given.get("epochs", 0) > stored.record["epochs"])

    def retries(self, stored: Stored) -> bool:
        changed = (name for name in RETRY_SETTINGS if name in self.given and self.given[name] != stored.record[name])
        return "retry_from" in stored.record and any(changed)

    def _is_fixed(self, kind: type[Settings], name: str, stored: Stored) -> bool:
        record = stored.record
        if name == "epochs":
            return not self.extends(stored)
        if name in RETRY_SETTINGS and "retry_from" in record:
            return False
        if name == "precision" and record.get(name) == "auto":  # Format 1 does not say what auto was.
            return bool(self.given[name] != record.get("precision_used", self.given[name]))
        if name == "init_from":
            return not record.get(name) or _is_another_parent(self.given[name], record)
        return kind.declared[name].on_resume == "fixed"


def stored_settings(path: Any, record: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
    kept = {name: rules for name, rules in kind.declared.items() if rules.on_resume != "forgotten" and name in record}
    try:
        return {name: rules.checked(name, record[name]) for name, rules in kept.items()}
    except UserError as error:
        raise UserError(f"{path}/config.json is damaged: {error}") from None


def settings_of(run: Run, task: Any = None, cell: Any = None) -> tuple[Any, Any]:
    """The task and the settings with which to use a run. Users' own code has to be given again."""
    stored = Stored(str(run.path), run.record, None, True)
    if task is not None and differences({"task": imported("task", task)}, run.record, "", ""):
        raise UserError(f"{run.path} is a {run.record['task']} run, and this needs --task={plain(task)}.")
    request = Request({name: x for name, x in {"task": task, "cell": cell}.items() if x is not None}, data=())
    return request.task(stored), request.settings(stored)


def _refuse_changes(stored: Stored, fixed: dict[str, Any]) -> None:
    if changed := differences(fixed, stored.record, "now", "in the run"):
        raise UserError(f"{stored.path} holds another run: {changed}. Leave that out, or give a new --save_path.")


def _built_in(path: str, flag: str, name: str) -> str:
    if is_reference(name):
        raise UserError(
            f"{path} was trained with its user's own {flag}, {name}, and a run never imports code. "
            f"Pass it as {flag}=... from Python, or as --{flag}=MODULE:NAME."
        )
    return name


def _cell(value: Any) -> Any:
    cell = imported("cell", value)
    is_built_in = isinstance(value, str) and not is_reference(value)
    if not (is_built_in or isinstance(cell, Cell)):
        raise UserError(f"--cell={plain(value)} is not an api.Cell. Wrap a step function as api.Cell(step, gates=N).")
    return cell


def _is_another_parent(path: str, record: dict[str, Any]) -> bool:
    """The parent may have been moved, trained further or deleted, since the run no longer needs it."""
    parent_id = record["facts"].get("parent_id")
    if not parent_id or absolute(path) == record["init_from"] or not _may_be_folder(location(path)):
        return False
    parent = Run.find(open_folder(path))
    return bool(parent and parent.record["run_id"] != parent_id)


def _may_be_folder(path: Path | Url) -> bool:
    return isinstance(path, Url) or path.is_dir()


def _foreign(name: str, task: Any) -> UserError:
    if owners := listing.owners(name):
        return UserError(f"--{name} is a setting of --task={' or '.join(owners)}, not of --task={plain(task)}.")
    return UserError(f"Unknown setting: {name}.")
