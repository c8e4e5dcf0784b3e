"""Workers across a link of 1 Gbit/s and on loopback, beside stock Horovod and DDP. Needs root; five minutes."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import make_case
from benchmarks.report import PEERS_PYTHON, publish, timed, verdict
from tests.support.hosts import Hosts
from tests.support.jobs import Job

CORES = sorted(os.sched_getaffinity(0))
ASSUMED_GPU_STEP, ASSUMED_HOP = 0.005, 10e-6


def serving(module: str, cases: list[dict[str, Any]], rank: int) -> list[str]:
    python = PEERS_PYTHON if module == "pytorch" else sys.executable
    pinned = ["taskset", "--cpu-list", str(CORES[rank % len(CORES)])]
    return [*pinned, python, "-m", "benchmarks.trainers.serve", module, *map(json.dumps, cases)]


def measured(output: str) -> list[dict[str, float]]:
    return [json.loads(line) for line in output.splitlines() if line.startswith('{"seconds"')]


def run(
    folder: str, start: Any, launcher: str, module: str, cases: list[dict[str, Any]], workers: int = 2
) -> list[dict[str, float]]:
    job = start(
        launcher, [serving(module, cases, rank) for rank in range(workers)], Path(tempfile.mkdtemp(dir=folder)) / "job"
    )
    with job:
        job.code(0)
    found = measured(job.output(0))
    assert len(found) == len(cases), job.output(0)
    return found


def main(folder: str) -> None:
    steps = {"warm_up": 20, "steps": 20, "precision": "bfloat16"}
    fast, doubled = (make_case(folder, batch_size=rows) | steps for rows in (32, 64))
    small = make_case(folder, model="small") | {"warm_up": 3, "steps": 8}
    alone = measured(timed(serving("product", [fast], 0)).output)[0]["seconds"]
    cases, times = [fast, doubled, small], {}
    engines = {"Horovod": "horovodrun", "`multi_worker`": "TF_CONFIG"}
    for engine, launcher in engines.items():
        times[f"dist_ptb on {engine}, loopback"] = run(folder, Job, launcher, "product", cases)
    with Hosts("1gbit") as hosts:
        for engine, launcher in engines.items():
            times[f"dist_ptb on {engine}, 1 Gbit/s"] = run(folder, hosts.job, launcher, "product", cases)
        times["PyTorch DDP, 1 Gbit/s"] = run(folder, hosts.job, "TF_CONFIG", "pytorch", cases)
        stock = run(
            folder, hosts.job, "horovodrun", "stock_tensorflow", [small | {"kernel": k} for k in ("xla", "block")]
        )
    ms = {name: [1000 * own["seconds"] for own in found] for name, found in times.items()}
    stock_ms = 1000 * min(own["seconds"] for own in stock)
    rows = [[name, *(f"{x:.1f}" for x in own)] for name, own in ms.items()]
    rows += [
        ["Stock Horovod, 1 Gbit/s", "", "", f"{stock_ms:.1f}"],
        ["dist_ptb, one worker", f"{1000 * alone:.1f}", "", ""],
    ]
    publish("network steps", ["Milliseconds a step", "Default recipe", "Twice the rows", "`small`"], rows)

    link, loopback, ddp = (
        ms["dist_ptb on Horovod, 1 Gbit/s"],
        ms["dist_ptb on Horovod, loopback"],
        ms["PyTorch DDP, 1 Gbit/s"],
    )
    targets = [
        ("The default recipe at 1 Gbit/s", "DDP", ddp[0] / link[0], 2),
        ("`small` at 1 Gbit/s", "DDP or stock Horovod", min(ddp[2], stock_ms) / link[2], 1.25),
        ("Twice the rows on loopback", "One worker", 2000 * alone / loopback[1], 1.7),
        ("Twice the rows at 1 Gbit/s", "One worker", 2000 * alone / link[1], 1.4),
    ]
    rows = [
        [what, against, f"{value:.2f}×", f"{target}×", verdict(value >= target)]
        for what, against, value, target in targets
    ]
    for place in "loopback", "1 Gbit/s":
        gap = ms[f"dist_ptb on `multi_worker`, {place}"][0] / ms[f"dist_ptb on Horovod, {place}"][0]
        rows.append(
            [
                f"`multi_worker`'s default step, {place}",
                "Horovod's",
                f"{gap:.2f}×",
                "Within 15%",
                verdict(1 / 1.15 <= gap <= 1.15),
            ]
        )
    publish("network targets", ["Two one-core workers", "Against", "Measured", "Target", ""], rows)

    sent = {1: 0.0, 2: times["dist_ptb on Horovod, 1 Gbit/s"][0]["bytes"]}
    with Hosts() as hosts:
        for workers in 4, 8:
            sent[workers] = run(
                folder, hosts.job, "horovodrun", "product", [fast | {"warm_up": 2, "steps": 5}], workers
            )[0]["bytes"]
    publish(
        "bytes sent",
        ["Workers", *map(str, sent)],
        [["MB that each sends a step", *(f"{x / 1e6:.2f}" for x in sent.values())]],
    )

    # Two workers each send the gradient once. At 32 rows a GPU, a step comes to touch every word.
    touched = np.load(fast["batches"])["words"].shape[1]
    payload = sent[2] + 2 * (fast["vocabulary"] - touched) * (fast["width"] + 1)
    rows = [
        [
            gpus,
            *(
                f"{1000 * (ASSUMED_GPU_STEP + 2 * (gpus - 1) * (ASSUMED_HOP + 8 * payload / gpus / (rate * 1e9))):.1f}"
                for rate in (10, 100, 400)
            ),
        ]
        for gpus in (8, 32, 256)
    ]
    publish("projection", ["GPUs", "10 Gbit/s", "100 Gbit/s", "400 Gbit/s"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
