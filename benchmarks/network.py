"""Workers across a link of 1 Gbit/s and on loopback, beside stock Horovod and DDP. Needs root; twelve minutes."""

import tempfile

import numpy as np

from benchmarks.cases import make_case
from benchmarks.report import PRECISIONS, publish, verdict
from benchmarks.turns import Case, Turns
from harness.hosts import Hosts
from harness.jobs import Job

ROUNDS = 15
ENGINES = {
    "Horovod": ("horovodrun", "horovod"),
    "`multi_worker`": ("TF_CONFIG", "multi_worker"),
    "`ring`": ("TF_CONFIG", "ring"),
}
ASSUMED_GPU_STEP, ASSUMED_HOP = 0.005, 10e-6


def step_milliseconds(folder: str, cases: dict[str, Case]) -> dict[tuple[str, str], float]:
    """By trainer and case. A trainer that is given a case with several settings counts at its fastest."""
    with Hosts("1gbit") as hosts, Turns(folder) as turns:
        every = tuple(cases)
        turns.add(("dist_ptb, one worker", ("fast",)), Job, "TF_CONFIG", "product", [cases["fast"]], workers=1)
        for place, start in ("loopback", Job), ("1 Gbit/s", hosts.job):
            for engine, (launcher, strategy) in ENGINES.items():
                chosen = [case | {"settings": case["settings"] | {"strategy": strategy}} for case in cases.values()]
                turns.add((f"dist_ptb on {engine}, {place}", every), start, launcher, "product", chosen)
        turns.add(("PyTorch DDP, 1 Gbit/s", every), hosts.job, "TF_CONFIG", "pytorch", list(cases.values()))
        for case, module, setting, choices in (
            ("fast", "stock_recipe", "compression", ("none", "fp16")),
            ("small", "stock_tensorflow", "kernel", ("xla", "block")),
        ):
            variants = [cases[case] | {setting: choice} for choice in choices]
            turns.add(("Stock Horovod, 1 Gbit/s", (case,) * len(choices)), hosts.job, "horovodrun", module, variants)
        medians = turns.medians(ROUNDS)
    ms: dict[tuple[str, str], float] = {}
    for (trainer, names), measures in medians.items():
        for case, measure in zip(names, measures, strict=True):
            ms[trainer, case] = min(1000 * measure["seconds"], ms.get((trainer, case), np.inf))
    return ms


def compare(folder: str, cases: dict[str, Case]) -> None:
    ms = step_milliseconds(folder, cases)
    rows = [
        [name, *(f"{ms[name, case]:.1f}" if (name, case) in ms else "" for case in cases)]
        for name in dict.fromkeys(name for name, _ in ms)
    ]
    publish("network steps", ["Milliseconds a step", "Default recipe", "Twice the rows", "`small`"], rows)

    def ours(place: str, case: str, engine: str = "Horovod") -> float:
        return ms[f"dist_ptb on {engine}, {place}", case]

    def lead(case: str) -> float:
        return min(ms[f"{peer}, 1 Gbit/s", case] for peer in ("PyTorch DDP", "Stock Horovod")) / ours("1 Gbit/s", case)

    alone = ms["dist_ptb, one worker", "fast"]
    targets = [
        ("The default recipe at 1 Gbit/s", "DDP or stock Horovod", lead("fast"), 2),
        ("`small` at 1 Gbit/s", "DDP or stock Horovod", lead("small"), 1.25),
        ("Twice the rows on loopback", "One worker", 2 * alone / ours("loopback", "doubled"), 1.7),
        ("Twice the rows at 1 Gbit/s", "One worker", 2 * alone / ours("1 Gbit/s", "doubled"), 1.4),
    ]
    rows = [[what, peer, f"{x:.2f}×", f"{target}×", verdict(x >= target)] for what, peer, x, target in targets]
    for place in "loopback", "1 Gbit/s":
        gaps = (ours(place, case, "`multi_worker`") / ours(place, case) for case in cases)
        gap = max(gaps, key=lambda gap: max(gap, 1 / gap))
        what = f"`multi_worker`'s step, {place}, worst case"
        rows.append([what, "Horovod's", f"{gap:.2f}×", "Within 15%", verdict(1 / 1.15 <= gap <= 1.15)])
    publish("network targets", ["Two one-core workers", "Against", "Measured", "Target", ""], rows)


def scale(folder: str, fast: Case, small: Case) -> None:
    brief = [case | {"warm_up": 2, "steps": 5} for case in (fast, small)]
    sent = {}
    for workers in 1, 2, 4, 8:
        with Hosts() as hosts, Turns(folder) as turns:
            turns.add(workers, hosts.job, "horovodrun", "product", brief, workers)
            sent[workers] = [own["bytes"] for own in turns.medians(3)[workers]]
    rows = [[name, *(f"{own[i] / 1e6:.2f}" for own in sent.values())] for i, name in enumerate(["Default", "`small`"])]
    publish("bytes sent", ["MB that each sends a step, by workers", *map(str, sent)], rows)

    # Two workers each send the gradient once. At 32 rows a GPU, a step comes to touch every word.
    touched = np.load(fast["batches"])["words"].shape[1]
    payload = sent[2][0] + 2 * (fast["vocabulary"] - touched) * (fast["width"] + 1)

    def projected(gpus: int, gigabits: int) -> float:
        return ASSUMED_GPU_STEP + 2 * (gpus - 1) * (ASSUMED_HOP + 8 * payload / gpus / (gigabits * 1e9))

    rows = [[gpus, *(f"{1000 * projected(gpus, rate):.1f}" for rate in (10, 100, 400))] for gpus in (8, 32, 256)]
    publish("projection", ["GPUs", "10 Gbit/s", "100 Gbit/s", "400 Gbit/s"], rows)


def main(folder: str) -> None:
    steps = {"warm_up": 20, "steps": 20, "precision": PRECISIONS[-1]}
    cases = {name: make_case(folder, batch_size=rows) | steps for name, rows in (("fast", 32), ("doubled", 64))}
    cases["small"] = make_case(folder, model="small") | {"warm_up": 3, "steps": 8}
    compare(folder, cases)
    scale(folder, cases["fast"], cases["small"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
