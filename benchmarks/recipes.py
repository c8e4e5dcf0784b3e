"""Whole training runs on PTB: `python -m benchmarks.recipes [NAME ...] [--threads=N]`.

Each named run is kept in results/, and the docs' tables are made from all that are there. All: an hour.
"""

import json
import math
import sys
import tempfile
from typing import Any

from benchmarks.report import RESULTS, timed_training
from benchmarks.tables import publish
from dist_ptb.store.run import Run
from dist_ptb.tasks.language.scaling import PLAIN_NETWORK
from harness.jobs import HOROVODRUN

# The comparisons use a plain network, in which nothing but the recurrent layer remembers.
_PLAIN = PLAIN_NETWORK | {"bigram_rows": 0, "sampled_words": 300, "sampled_rows": 0}
_THREE_EPOCHS = _PLAIN | {"hidden_size": 320, "embedding_size": 160, "epochs": 3, "dropout": 0.1, "weight_decay": 0.06}
_ONE_EPOCH = _PLAIN | {"model": "quick", "embedding_size": 112, "learning_rate": 0.01}
# Each cell gets the width at which its recurrent layer has about 300,000 weights.
_CELL_WIDTHS = {"lstm": 224, "gru": 266, "elman": 492, "jordan": 356}
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "best": ("`--model=best`", {"model": "best"}),
    "small": ("`--model=small`", {"model": "small"}),
    "all-rows": ("`--decay_all_rows`", {"decay_all_rows": True}),
    "all-rows-long": (
        "`--decay_all_rows --epochs=8 --dropout=0.18`",
        {"decay_all_rows": True, "epochs": 8, "dropout": 0.18},
    ),
    "plain": ("One process, a batch of 32", _THREE_EPOCHS),
    "float32": ("`--precision=float32`", _THREE_EPOCHS | {"precision": "float32"}),
    "four-workers": ("`horovodrun -np 4`", _THREE_EPOCHS | {"launcher": (HOROVODRUN, "-np", "4")}),
    **{f"batch-{rows}": (f"`--batch_size={rows}`", _THREE_EPOCHS | {"batch_size": rows}) for rows in (64, 128, 256)},
    **{
        cell: (f"`--cell={cell} --hidden_size={size}`", _ONE_EPOCH | {"cell": cell, "hidden_size": size})
        for cell, size in _CELL_WIDTHS.items()
    },
}
TABLES = {
    "long runs": ["best", "small"],
    "decay": ["all-rows", "all-rows-long"],
    "same model": ["plain", "four-workers", "float32", "batch-64", "batch-128", "batch-256"],
    "cells": list(_CELL_WIDTHS),
}


def record(name: str, threads: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        timing, result = timed_training(folder, **RUNS[name][1], **threads)
        validations = Run(result.pop("save_path")).checkpoints.newest().progress.validations
    kept = {key: result[key] for key in ("steps", "valid_perplexity", "test_perplexity")}
    kept |= {
        "process_seconds": timing.seconds,
        "peak_gb": timing.peak_gb,
        "validation": [math.exp(x) for _, x in validations],
    }
    (RESULTS / f"{name}.json").write_text(json.dumps(kept | threads) + "\n")


def row(name: str) -> list[str]:
    result = json.loads((RESULTS / f"{name}.json").read_text())
    return [
        RUNS[name][0],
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
