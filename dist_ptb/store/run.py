"""Reading a run folder."""

import codecs
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dist_ptb.errors import UserError
from dist_ptb.store import format_1
from dist_ptb.store.checkpoints import FORMAT_VERSION, Checkpoint, Checkpoints
from dist_ptb.system.files import LASTING_ERRORS, PARTIAL, Folder, pinned
from dist_ptb.system.object_store import StoreFolder, Url

LOCK = ".lock"
_NOT_CONTENT = {LOCK, "lost+found", ".DS_Store", f"config.json{PARTIAL}"}
BOOKKEEPING = (  # What config.json holds besides the task and its settings
    *("format_version", "first_format", "run_id", "fingerprint", "facts", "files"),
    *("versions", "python_data", "retry_from"),
)
# What a language model had, if its record is from before one of these was a setting
_LATER_SETTINGS = {"sampled_rows": 0, "affix_rows": 0, "shortcut": False, "context_decay": 0.0}
_RECORD_TYPES = {"task": str, "fingerprint": str, "run_id": str, "facts": dict, "files": dict, "epochs": (int, float)}


def open_folder(given: str | Path) -> Folder | StoreFolder:
    path = pinned(given)
    try:
        return StoreFolder(path) if isinstance(path, Url) else Folder(path)
    except OSError as error:
        raise UserError(f"{given} is not a whole run folder: {error.strerror}.") from None


class Run:
    record_file = "config.json"

    def __init__(self, path: str | Path | Folder | StoreFolder) -> None:
        self.folder = path if isinstance(path, Folder | StoreFolder) else open_folder(path)
        self.record: dict[str, Any] = {"files": {}}
        self.record = self._upgraded(self.parse(self.record_file, _json_object))
        self.checkpoints = Checkpoints(self.folder, run_ids(self.record))

    @classmethod
    def find(cls, folder: Folder | StoreFolder) -> Run | None:
        """None if the folder is empty."""
        names = set(folder.names())
        if names <= _NOT_CONTENT:
            return None
        if "config.json" not in names:
            raise UserError(f"{folder.path} holds other files, and no run. Give an empty or new --save_path.")
        return cls(folder)

    @property
    def path(self) -> Path | Url:
        return self.folder.path

    def best(self) -> Checkpoint:
        return self.checkpoints.best()

    def read(self, name: str) -> bytes:
        try:
            content = self.folder.read(name)
        except OSError as error:
            if error.errno not in LASTING_ERRORS:
                raise
            raise UserError(f"{self.path} is not a whole run folder: {name}: {error.strerror}.") from None
        if name in self.record["files"] and self.record["files"][name] != checksum(name, content):
            raise self.damaged(name, "it is not the file that this run wrote")
        return content

    def parse[Parsed](self, name: str, parser: Callable[[bytes], Parsed]) -> Parsed:
        """Not every file has a checksum, so whatever a parser makes of bad content counts as damage."""
        content = self.read(name)
        try:
            return parser(content)
        except Exception as error:
            raise self.damaged(name, f"it cannot be read ({type(error).__name__})") from None

    def result(self) -> dict[str, Any] | None:
        if "result.json" not in self.folder.names():
            return None
        try:
            return self.parse("result.json", _result)
        except UserError:
            raise UserError(
                f"{self.path / 'result.json'} is damaged. Delete it, and resume to write it again."
            ) from None

    def damaged(self, name: str, reason: str) -> UserError:
        return UserError(f"{self.path / name} is damaged: {reason}. Restore it from a copy.")

    def _upgraded(self, record: dict[str, Any]) -> dict[str, Any]:
        if "format_version" not in record or "fingerprint" not in record:
            raise UserError(
                f"{self.path} is not a run folder: its {self.record_file} is damaged, or another program's."
            )
        if record["format_version"] not in (1, FORMAT_VERSION):
            raise UserError(f"{self.path} has format {record['format_version']}. Upgrade dist_ptb to read it.")
        record = format_1.upgraded_record(record) if record["format_version"] == 1 else record
        for name, kind in _RECORD_TYPES.items():
            if not isinstance(record.get(name), kind):  # type: ignore[arg-type]
                raise self.damaged(self.record_file, f"{name} is missing or malformed")
        return _LATER_SETTINGS | record if record["task"] == "language" else record


def run_ids(record: dict[str, Any]) -> set[str]:
    return {record["run_id"], ""} if record.get("first_format") == 1 else {record["run_id"]}


def checksum(name: str, content: bytes) -> str:
    """Text that an editor or git has saved again with a BOM or CRLF is still the same text."""
    if name.endswith((".txt", ".json")):
        content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").rstrip(b"\n")
    return hashlib.sha256(content).hexdigest()


def _json_object(content: bytes) -> dict[str, Any]:
    return {**json.loads(content)}


def _result(content: bytes) -> dict[str, Any]:
    result = _json_object(content)
    return result | {"steps": int(result["steps"]), "summary": str(result["summary"])}
