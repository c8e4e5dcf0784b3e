"""Two workers across a link of 1 Gbit/s and on loopback: `python -m benchmarks.network [CORPUS]`. It needs root.

Without CORPUS it trains on PTB, beside stock Horovod and DDP. With one, it trains that corpus's default recipe.
"""

import math
import os
import sys
import tempfile
from collections.abc import Iterable

from benchmarks.cases import make_case
from benchmarks.report import PRECISIONS, print_targets, publish
from benchmarks.turns import Case, Turns
from harness.hosts import Hosts
from harness.jobs import Job

ROUNDS = 5
STEPS = {"warm_up": 2, "steps": 20, "precision": PRECISIONS[-1]}  # Muon's costly part comes every 20 steps.
ENGINES = {
    "Horovod": ("horovodrun", "horovod"),
    "`multi_worker`": ("TF_CONFIG", "multi_worker"),
    "`ring`": ("TF_CONFIG", "ring"),
}


def add_ours(turns: Turns, hosts: Hosts, cases: dict[str, Case], engines: Iterable[str]) -> None:
    """One worker has the first of the cases, and two have each."""
    first = next(iter(cases))
    turns.add(("dist_ptb, one worker", (first,)), Job, "TF_CONFIG", "product", [cases[first]], workers=1)
    for place, start in ("loopback", Job), ("1 Gbit/s", hosts.job):
        for engine in engines:
            launcher, strategy = ENGINES[engine]
            chosen = [case | {"settings": case["settings"] | {"strategy": strategy}} for case in cases.values()]
            turns.add((f"dist_ptb on {engine}, {place}", tuple(cases)), start, launcher, "product", chosen)


def step_milliseconds(turns: Turns) -> dict[tuple[str, str], float]:
    """By trainer and case. A trainer that is given a case with several settings counts at its fastest."""
    ms: dict[tuple[str, str], float] = {}
    for (trainer, names), measures in turns.medians(ROUNDS).items():
        for case, measure in zip(names, measures, strict=True):
            ms[trainer, case] = min(1000 * measure["seconds"], ms.get((trainer, case), math.inf))
    return ms


def ptb(folder: str) -> None:
    cases = {name: make_case(folder, batch_size=rows) | STEPS for name, rows in (("fast", 32), ("doubled", 64))}
    cases["small"] = make_case(folder, model="small") | {"warm_up": 2, "steps": 4}
    with Hosts("1gbit") as hosts, Turns(folder) as turns:
        add_ours(turns, hosts, cases, ["Horovod", "`multi_worker`"])
        rivals = {name: cases[name] for name in ("fast", "small")}
        turns.add(("PyTorch DDP, 1 Gbit/s", tuple(rivals)), hosts.job, "TF_CONFIG", "pytorch", list(rivals.values()))
        for case, module, setting, choices in (
            ("fast", "stock_recipe", "compression", ("none", "fp16")),
            ("small", "stock_tensorflow", "kernel", ("xla", "block")),
        ):
            variants = [cases[case] | {setting: choice} for choice in choices]
            turns.add(("Stock Horovod, 1 Gbit/s", (case,) * len(choices)), hosts.job, "horovodrun", module, variants)
        ms = step_milliseconds(turns)
    rows = [
        [name, *(f"{ms[name, case]:.1f}" if (name, case) in ms else "" for case in cases)]
        for name in dict.fromkeys(name for name, _ in ms)
    ]
    publish("network steps", ["Milliseconds a step", "Default recipe", "Twice the rows", "`small`"], rows)

    rival = min(ms[f"{name}, 1 Gbit/s", "fast"] for name in ("PyTorch DDP", "Stock Horovod"))
    targets = [("The default at 1 Gbit/s, over a competitor", rival / ms["dist_ptb on Horovod, 1 Gbit/s", "fast"], 2.0)]
    for place, least in ("loopback", 1.7), ("1 Gbit/s", 1.5):
        gain = 2 * ms["dist_ptb, one worker", "fast"] / ms[f"dist_ptb on Horovod, {place}", "doubled"]
        targets.append((f"Twice the rows, {place}, over one worker", gain, least))
    print_targets(targets)


def corpus(folder: str, path: str) -> None:
    with Hosts("1gbit") as hosts, Turns(folder) as turns:
        add_ours(turns, hosts, {"default": STEPS | {"settings": {"data_path": path}}}, ENGINES)
        ms = {trainer: step for (trainer, _), step in step_milliseconds(turns).items()}
    gains = {trainer: ms["dist_ptb, one worker"] / step for trainer, step in ms.items()}
    rows = [[trainer, f"{step:.0f}", f"{gains[trainer]:.2f}×"] for trainer, step in ms.items()]
    publish("network corpus", ["The novels' default recipe", "Milliseconds a step", "Speed over one worker"], rows)
    places = ("loopback", 1.9), ("1 Gbit/s", 1.75)
    print_targets([(f"Two workers, {place}", gains[f"dist_ptb on Horovod, {place}"], least) for place, least in places])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:]:
            corpus(scratch, os.path.abspath(sys.argv[1]))
        else:
            ptb(scratch)
