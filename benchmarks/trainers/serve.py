"""Times one trainer: `serve MODULE [CASE ...]`.

Given cases, it warms each up, and then times each at every SIGCONT. Otherwise it reads requests, a case to
build or a count of steps to time. Either way, the caller can take trainers in turn with no start-up between them.
"""

import importlib
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Build = Callable[[dict[str, Any]], Callable[[], float]]
_SENT = Path("/sys/class/net/link0/statistics/tx_bytes")


def measure(step: Callable[[], float], count: int) -> dict[str, float]:
    def sent() -> int:
        return int(_SENT.read_text()) if _SENT.exists() else 0

    started, sent_before = time.perf_counter(), sent()
    loss = [step() for _ in range(count)][-1]
    if not 0 < loss < float("inf"):
        raise RuntimeError(f"The loss is {loss}, so this is not training.")
    return {"seconds": (time.perf_counter() - started) / count, "bytes": (sent() - sent_before) / count}


def take_turns(build: Build, cases: list[dict[str, Any]]) -> None:
    steps, count = [build(case) for case in cases], "warm_up"
    while True:
        found = []
        for step, case in zip(steps, cases, strict=True):
            step()  # Brings the workers into step, and the weights into the cache.
            found.append(measure(step, case[count]))
        print(json.dumps(found), flush=True)
        signal.sigwait([signal.SIGCONT])
        count = "steps"


def answer_requests(build: Build) -> None:
    for request in map(json.loads, sys.stdin):
        if isinstance(request, dict):
            step = None  # Frees the last one first.
            step = build(request)
            step()
        print(json.dumps(measure(step, request["warm_up"] if isinstance(request, dict) else request)), flush=True)


if __name__ == "__main__":
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # The trainers share any GPU.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])  # Before any thread starts, or that one could take it.
    builder = importlib.import_module(f"benchmarks.trainers.{sys.argv[1]}").build
    if sys.argv[2:]:
        take_turns(builder, list(map(json.loads, sys.argv[2:])))
    else:
        answer_requests(builder)
    os._exit(0)
