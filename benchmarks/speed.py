"""dist_ptb beside its competitors on one host: `python -m benchmarks.speed [PART ...]`.

The parts are presets, shapes, recipe and whole. Together they take twenty minutes or more.
"""

import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.cases import flops_a_word, make_case, write_zipf_text
from benchmarks.report import PRECISIONS, RESULTS, print_targets, publish, timed_training
from benchmarks.trainers.matrix_product import SIZE
from benchmarks.turns import race
from dist_ptb.store.run import Run
from dist_ptb.system import plots
from dist_ptb.tasks.language.scaling import PTB_WORDS
from harness.jobs import ROOT

F32, B16 = {"precision": "float32"}, {"precision": "bfloat16"}
TRAINERS = {
    "dist_ptb": ("product", F32),
    "Keras": ("stock_tensorflow", F32 | {"kernel": "plain"}),
    "Keras, XLA": ("stock_tensorflow", F32 | {"kernel": "xla"}),
    "BlockLSTM": ("stock_tensorflow", F32 | {"kernel": "block"}),
    "PyTorch": ("pytorch", F32),
    "dist_ptb, bfloat16": ("product", B16),
    "Keras, XLA, bfloat16": ("stock_tensorflow", B16 | {"kernel": "xla"}),
    "PyTorch, bfloat16": ("pytorch", B16),
}
TRAINERS = {name: trainer for name, trainer in TRAINERS.items() if trainer[1]["precision"] in PRECISIONS}
LIMITS = {precision: ("matrix_product", {"precision": precision}) for precision in PRECISIONS}
SHAPES = {"hidden_size": (96, 1024), "batch_size": (4, 128), "num_steps": (10, 100)}
PUBLISHED = 121.39  # The tutorial's validation perplexity for `small`, after five epochs
Speeds = dict[str, float]


def words_a_second(folder: str, case: dict[str, Any], names: list[str], multiple: int = 1) -> Speeds:
    """Each trainer's median, over rounds of a whole `multiple` of steps."""
    known = TRAINERS | LIMITS
    seconds = race(folder, {name: (known[name][0], case | known[name][1] | {"warm_up": multiple}) for name in names})
    return {name: case["batch_size"] * case["num_steps"] / seconds[name] for name in names}


def fastest_competitor(speeds: Speeds) -> str:
    return max((name for name in speeds if "dist_ptb" not in name), key=speeds.__getitem__)


def product_limits(folder: str) -> Speeds:
    """Operations a second in one large product, at each precision."""
    return words_a_second(folder, {"batch_size": 2 * SIZE**3, "num_steps": 1, "settings": {}}, list(LIMITS))


def with_share(name: str, speed: float, case: dict[str, Any], limits: Speeds) -> str:
    return f"{speed:,.0f} ({speed * flops_a_word(case) / limits[TRAINERS[name][1]['precision']]:.0%})"


def presets(folder: str) -> None:
    limits = product_limits(folder)
    cases = {model: make_case(folder, model=model) for model in ("small", "medium", "large")}
    speeds = {model: words_a_second(folder, case, list(TRAINERS)) for model, case in cases.items()}
    rows = [[name, *(with_share(name, speeds[m][name], cases[m], limits) for m in cases)] for name in TRAINERS]
    for precision, rate in limits.items():
        most = (f"{rate / flops_a_word(case):,.0f}" for case in cases.values())
        rows.append([f"Limit in {precision}: {rate / 1e9:.0f} GFLOP/s", *most])
    publish("words a second", ["Words a second", *(f"`{model}`" for model in cases)], rows, by_precision=True)
    shares = {model: speeds[model]["dist_ptb"] * flops_a_word(cases[model]) / limits["float32"] for model in cases}
    print_targets([(f"`{model}`: share of the float32 limit", share, 0.8) for model, share in shares.items()])


def shapes(folder: str) -> None:
    changes = {f"`--{flag}={value}`": {flag: value} for flag, values in SHAPES.items() for value in values}
    text = write_zipf_text(Path(folder) / "zipf.txt", 1_500_000, 80_000)
    changes["A vocabulary of 50,000"] = {"data_path": str(text)}
    rows = []
    for label, settings in changes.items():
        case = make_case(folder, model="small", **settings)
        speeds = words_a_second(folder, case, ["dist_ptb", "Keras, XLA", "BlockLSTM", "PyTorch"])
        ours, rival = speeds["dist_ptb"], fastest_competitor(speeds)
        rows.append([label, f"{ours:,.0f}", f"{speeds[rival]:,.0f} ({rival})", f"{ours / speeds[rival]:.2f}×"])
    publish("other shapes", ["`small` with", "dist_ptb", "Fastest competitor", "Ratio"], rows, by_precision=True)


def recipe(folder: str) -> None:
    case, limits = make_case(folder), product_limits(folder)
    names = [name for name, (module, _) in TRAINERS.items() if module != "stock_tensorflow"]
    speeds = words_a_second(folder, case, names, multiple=20)  # Muon's costly part comes every 20 steps.
    publish("default recipe", names, [[with_share(name, speeds[name], case, limits) for name in names]])
    share = speeds["dist_ptb"] * flops_a_word(case) / limits["float32"]
    print_targets([("The default: share of the float32 limit", share, 0.8)])


def draw(runs: dict[str, tuple[Any, dict[str, Any]]], rival_epoch: float) -> None:
    figure = plots.new_figure(7, 4)
    axes = figure.add_subplot(
        xscale="log", xlabel="seconds on two cores", ylabel="validation perplexity", ylim=(70, 190)
    )
    small = json.loads((RESULTS / "small.json").read_text())["validation"]
    axes.plot(
        [rival_epoch * epoch for epoch in range(1, len(small) + 1)],
        small,
        "o-",
        color="grey",
        label="small, on the fastest competitor",
    )
    curves = {}
    for model, (timing, result) in runs.items():
        losses = Run(result["save_path"]).checkpoints.newest().progress.validations
        curves[model] = timing.seconds, [math.exp(loss) for _, loss in losses]
    for model, (seconds, values) in curves.items():
        axes.plot(
            [seconds * epoch / len(values) for epoch in range(1, len(values) + 1)],
            values,
            "o-",
            label=f"{model}, on dist_ptb",
        )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(which="both", alpha=0.3)
    axes.legend()
    (ROOT / "docs/time_to_perplexity.png").write_bytes(plots.png(figure))
    (ROOT / "docs/curves.png").write_bytes((runs["fast"][1]["save_path"] / "curves.png").read_bytes())


def whole(folder: str) -> None:
    """The competitor is timed before and after the runs, since the machine's speed drifts."""

    def rival_epoch() -> tuple[float, str]:
        rivals = [name for name in TRAINERS if "dist_ptb" not in name and name != "Keras"]
        speeds = words_a_second(folder, make_case(folder, model="small"), rivals)
        return PTB_WORDS / speeds[fastest_competitor(speeds)], fastest_competitor(speeds)

    before, rival = rival_epoch()
    quick = sorted((timed_training(folder, model="quick") for _ in range(3)), key=lambda run: run[0].seconds)[1]
    runs = {"quick": quick, "fast": timed_training(folder)}
    epoch = (before + rival_epoch()[0]) / 2
    rows = [[f"`small` on {rival}, five epochs", f"{PUBLISHED} (published)", "", f"{5 * epoch:.0f}", ""]]
    for model, (timing, result) in runs.items():
        perplexities = (f"{result[f'{split}_perplexity']:.1f}" for split in ("valid", "test"))
        rows.append([f"`--model={model}`", *perplexities, f"{timing.seconds:.1f}", f"{timing.peak_gb:.2f}"])
    publish("whole runs", ["Run", "Validation perplexity", "Test", "Seconds", "Peak GB"], rows)
    draw(runs, epoch)
    print_targets(
        [
            ("`quick`: the published perplexity over ours", PUBLISHED / quick[1]["valid_perplexity"], 1),
            ("`quick`: five epochs over its time", 5 * epoch / quick[0].seconds, 35),
            ("The default: 85 over its test perplexity", 85 / runs["fast"][1]["test_perplexity"], 1),
            ("The default: one epoch over its time", epoch / runs["fast"][0].seconds, 1),
        ]
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (presets, shapes, recipe, whole)}
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[1:] or parts:
            parts[chosen](scratch)
