"""An export, opened in place of the run that it came from."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from dist_ptb.errors import UserError
from dist_ptb.store.checkpoints import Arrays, Checkpoint, Progress
from dist_ptb.store.run import Run, checksum, open_folder

RECORD, WEIGHTS = "export.json", "weights.safetensors"
_LEFT_OUT = ("data_path", "init_from", "save_path", "compile_cache")  # Paths on the machine that trained it


class Export(Run):
    record_file = RECORD

    def best(self) -> Checkpoint:
        weights = self.parse(WEIGHTS, safetensors.numpy.load)
        states = self.parse(RECORD, lambda content: json.loads(content)["state"])
        arrays = {f"state/{name}": np.array([state], np.float32) for name, state in states.items()}
        return Checkpoint(Progress(), arrays | {f"weights/{name}": array for name, array in weights.items()})


def open_model(path: str | Path) -> Run:
    """A run, or an export."""
    folder = open_folder(path)
    names = folder.names()
    if WEIGHTS in names and not {RECORD, "config.json"} & set(names):
        raise UserError(f"{path} is an export of release 0.1.0, which has no settings. Export its run again.")
    return Export(folder) if RECORD in names and "config.json" not in names else Run(folder)


def record_of(run: Run, files: dict[str, bytes], state: Arrays) -> dict[str, Any]:
    """`state` is what one row starts from."""
    kept = {name: value for name, value in run.record.items() if name not in _LEFT_OUT}
    return kept | {"files": {name: checksum(name, content) for name, content in files.items()}, "state": state}
