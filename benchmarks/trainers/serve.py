"""Times one trainer: `serve MODULE CASE ...`. It warms each case up, and then times each at every SIGCONT.

So the caller can take trainers in turn with no start-up between them. A module's `build(case)` gives a function
that takes some steps and returns the last one's loss.
"""

import importlib
import json
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_SENT = Path("/sys/class/net/link0/statistics/tx_bytes")
_TURN_SECONDS = 0.6  # For a case that does not give its number of steps


def measure(run: Callable[[int], float], count: int) -> dict[str, float]:
    def sent() -> int:
        return int(_SENT.read_text()) if _SENT.exists() else 0

    started, sent_before = time.perf_counter(), sent()
    loss = run(count)
    if not 0 < loss < math.inf:
        raise RuntimeError(f"The loss is {loss}, so this is not training.")
    return {"seconds": (time.perf_counter() - started) / count, "bytes": (sent() - sent_before) / count}


def take_turns(runs: list[Callable[[int], float]], cases: list[dict[str, Any]]) -> None:
    counts = [case["warm_up"] for case in cases]
    while True:
        found = []
        for run, count in zip(runs, counts, strict=True):
            run(1)  # Brings the workers into step, and the weights into the cache.
            found.append(measure(run, count))
        print(json.dumps(found), flush=True)
        signal.sigwait([signal.SIGCONT])
        counts = [
            case.get("steps") or case["warm_up"] * math.ceil(_TURN_SECONDS / step["seconds"] / case["warm_up"])
            for case, step in zip(cases, found, strict=True)
        ]


if __name__ == "__main__":
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # The trainers share any GPU.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])  # Before any thread starts, or that one could take it.
    build = importlib.import_module(f"benchmarks.trainers.{sys.argv[1]}").build
    given = list(map(json.loads, sys.argv[2:]))
    take_turns([build(case) for case in given], given)
