"""Whole training runs on PTB: `python -m benchmarks.recipes [NAME ...] [--threads=N]`.

Each named run is kept in results/, and the docs' tables are made from all that are there. All: an hour.
"""

import json
import math
import sys
import tempfile
from typing import Any

from benchmarks.report import RESULTS, publish, timed_training
from dist_ptb.store.run import Run
from harness.jobs import HOROVODRUN

# Each cell gets the width at which its recurrent layer has about as many weights as `quick`'s LSTM.
_CELL_WIDTHS = {"lstm": 224, "gru": 266, "elman": 492, "jordan": 356}
RUNS: dict[str, dict[str, Any]] = {
    "quick": {"model": "quick"},
    "fast": {},
    "best": {"model": "best"},
    "small": {"model": "small"},
    "float32": {"precision": "float32"},
    "four-workers": {"launcher": (HOROVODRUN, "-np", "4")},
    **{f"batch-{rows}": {"batch_size": rows} for rows in (64, 128, 256)},
    **{cell: {"model": "quick", "cell": cell, "hidden_size": size} for cell, size in _CELL_WIDTHS.items()},
}
TABLES = {
    "presets": ["quick", "fast", "best", "small"],
    "same model": ["fast", "four-workers", "float32"],
    "batch sizes": ["fast", "batch-64", "batch-128", "batch-256"],
    "cells": list(_CELL_WIDTHS),
}


def record(name: str, threads: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        timing, result = timed_training(folder, **RUNS[name], **threads)
        validations = Run(result.pop("save_path")).checkpoints.newest().progress.validations
    kept = {key: result[key] for key in ("steps", "valid_perplexity", "test_perplexity")}
    kept |= {
        "process_seconds": timing.seconds,
        "peak_gb": timing.peak_gb,
        "validation": [math.exp(x) for _, x in validations],
    }
    (RESULTS / f"{name}.json").write_text(json.dumps(kept | threads) + "\n")


def row(name: str) -> list[str]:
    result, settings = json.loads((RESULTS / f"{name}.json").read_text()), dict(RUNS[name])
    launcher = ["horovodrun -np 4"] if settings.pop("launcher", None) else []
    flags = " ".join([*launcher, *(f"--{key}={value}" for key, value in settings.items())])
    return [
        f"`{flags}`" if flags else "The default",
        f"{result['steps']:,}",
        f"{result['valid_perplexity']:.2f}",
        f"{result['test_perplexity']:.2f}",
        f"{result['peak_gb']:.2f}",
    ]


if __name__ == "__main__":
    options = dict(word[2:].split("=") for word in sys.argv[1:] if word.startswith("--"))
    for chosen in [word for word in sys.argv[1:] if not word.startswith("--")] or RUNS:
        record(chosen, options)
    for table, names in TABLES.items():
        rows = [row(name) for name in names if (RESULTS / f"{name}.json").exists()]
        publish(table, ["Run", "Steps", "Validation", "Test", "Peak GB"], rows)
