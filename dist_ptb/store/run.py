"""Reading a run folder."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from dist_ptb.config import Config
from dist_ptb.errors import UserError
from dist_ptb.files import pinned
from dist_ptb.store.checkpoints import FORMAT_VERSION, Checkpoints


class Run:
    def __init__(self, path: str | Path) -> None:
        self.path = pinned(path)
        self.record = self.json("config.json")
        if "format_version" not in self.record or "fingerprint" not in self.record:
            raise UserError(f"{path} is not a run folder: its config.json is another program's.")
        if self.record["format_version"] != FORMAT_VERSION:
            raise UserError(f"{path} has format {self.record['format_version']}. Upgrade dist_ptb to read it.")
        names = {entry.name for entry in fields(Config)}
        self.config = Config(**{name: value for name, value in self.record.items() if name in names})
        self.checkpoints = Checkpoints(self.path)

    def read(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except OSError as error:
            raise UserError(f"{self.path} is not a whole run folder: {name}: {error.strerror}.") from None

    def json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.read(name)))
        except (ValueError, TypeError):
            raise UserError(f"{self.path / name} is damaged: it is not a JSON object.") from None

    def result(self) -> dict[str, Any] | None:
        return self.json("result.json") if (self.path / "result.json").exists() else None

    def require(self, task: str) -> "Run":
        if self.config.task != task:
            raise UserError(f"{self.path} is a {self.config.task} run, and this needs --task={task}.")
        return self
