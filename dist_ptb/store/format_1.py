"""Reads what release 0.1.0 stored as if it were in today's format. Nothing on disk changes until the run resumes."""

from typing import Any

import numpy as np


def upgraded_record(record: dict[str, Any]) -> dict[str, Any]:
    # SGD used to bring the rest of the tutorial's procedure with it.
    is_tutorial = record.get("optimizer") == "sgd"
    return record | {
        "schedule": "stepwise" if is_tutorial else "linear",
        "loss_per": "row" if is_tutorial else "term",
        "shift_windows": not is_tutorial,
        "legacy_text": True,
        "tokens": "subword" if record.get("task") == "translate" else record.get("tokens"),
        "bigram_rows": 0,
        "blend": False,
        "time_of_year": False,
        "fingerprint": str(record["fingerprint"]).partition("+")[0],  # The rest was of --init_from's weights.
        "first_format": 1,
        "run_id": "",
        "files": {},
    }


def upgraded_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`state` was [parts, rows, hidden], with no parts for a task that carried nothing."""
    state = arrays.pop("state", ())
    return arrays | ({"state/recurrent": np.transpose(state, (1, 0, 2))} if len(state) else {})
