"""Times one trainer: `serve MODULE [CASE ...]`.

Given cases, it times each once. Otherwise it reads requests, a case to build or a count of steps to
time, so that the caller can take several trainers in turn with no start-up between them.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

_SENT = Path("/sys/class/net/link0/statistics/tx_bytes")


def measure(step: Callable[[], float], count: int) -> dict[str, float]:
    def sent() -> int:
        return int(_SENT.read_text()) if _SENT.exists() else 0

    started, sent_before = time.perf_counter(), sent()
    loss = [step() for _ in range(count)][-1]
    if not 0 < loss < float("inf"):
        raise RuntimeError(f"The loss is {loss}, so this is not training.")
    return {"seconds": (time.perf_counter() - started) / count, "bytes": (sent() - sent_before) / count}


if __name__ == "__main__":
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # The trainers share any GPU.
    build = importlib.import_module(f"benchmarks.trainers.{sys.argv[1]}").build
    for case in map(json.loads, sys.argv[2:]):
        step = build(case)
        measure(step, case["warm_up"])
        print(
            json.dumps(sorted((measure(step, case["steps"]) for _ in range(3)), key=lambda m: m["seconds"])[1]),
            flush=True,
        )
    for request in map(json.loads, [] if sys.argv[2:] else sys.stdin):
        if isinstance(request, dict):
            step = None  # Frees the last one first.
            step = build(request)
            step()
        print(json.dumps(measure(step, request["warm_up"] if isinstance(request, dict) else request)), flush=True)
    os._exit(0)
