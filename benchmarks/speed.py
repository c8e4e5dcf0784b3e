"""The product beside its peers on one host: words a second, then time to a perplexity. About twenty minutes."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.cases import flops_a_word, make_case, write_zipf_text
from benchmarks.report import HAS_BFLOAT16, PRECISIONS, RESULTS, publish, timed_training, verdict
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
OURS = "dist_ptb, bfloat16" if HAS_BFLOAT16 else "dist_ptb"  # At the precision that it takes by default
LIMITS = {precision: ("matrix_product", {"precision": precision}) for precision in PRECISIONS}
SHAPES = {"hidden_size": (96, 1024), "batch_size": (4, 128), "num_steps": (10, 100)}
WHOLE_RUNS = 3
Speeds = dict[str, float]


def words_a_second(folder: str, case: dict[str, Any], names: list[str], multiple: int = 1) -> Speeds:
    """Each trainer's median, over rounds of a whole `multiple` of steps."""
    known = TRAINERS | LIMITS
    seconds = race(folder, {name: (known[name][0], case | known[name][1] | {"warm_up": multiple}) for name in names})
    return {name: case["batch_size"] * case["num_steps"] / seconds[name] for name in names}


def fastest_peer(speeds: Speeds, float32_only: bool = False) -> float:
    return max(x for name, x in speeds.items() if "dist_ptb" not in name and not (float32_only and "bfloat16" in name))


def measure_steps(folder: str) -> tuple[Speeds, dict[str, Speeds], dict[str, dict[str, float]]]:
    limits = words_a_second(folder, {"batch_size": 2 * SIZE**3, "num_steps": 1, "settings": {}}, list(LIMITS))
    cases = {model: make_case(folder, model=model) for model in ("small", "medium", "large")}
    speeds = {model: words_a_second(folder, case, list(TRAINERS)) for model, case in cases.items()}
    shares = {
        model: {
            name: x * flops_a_word(cases[model]) / limits[TRAINERS[name][1]["precision"]] for name, x in rates.items()
        }
        for model, rates in speeds.items()
    }
    rows = [
        [name, *(f"{speeds[model][name]:,.0f} ({shares[model][name]:.0%})" for model in cases)] for name in TRAINERS
    ]
    for precision, rate in limits.items():
        rows.append(
            [
                f"Limit in {precision}: {rate / 1e9:.0f} GFLOP/s",
                *(f"{rate / flops_a_word(case):,.0f}" for case in cases.values()),
            ]
        )
    publish("words a second", ["Trainer", *(f"`{model}`" for model in cases)], rows)

    shapes = {f"`--{flag}={value}`": {flag: value} for flag, values in SHAPES.items() for value in values}
    text = write_zipf_text(Path(folder) / "zipf.txt", 1_500_000, 80_000)
    shapes["A vocabulary of 50,000"] = {"data_path": str(text)}
    rows = []
    for label, settings in shapes.items():
        rates = words_a_second(
            folder, make_case(folder, model="small", **settings), ["dist_ptb", "Keras, XLA", "BlockLSTM", "PyTorch"]
        )
        peer = next(name for name, x in rates.items() if x == fastest_peer(rates))
        rows.append(
            [
                label,
                f"{rates['dist_ptb']:,.0f}",
                f"{rates[peer]:,.0f} ({peer})",
                f"{rates['dist_ptb'] / rates[peer]:.2f}×",
            ]
        )
    publish("other shapes", ["`small` with", "dist_ptb", "Fastest peer", "Ratio"], rows)

    names = [name for name, (module, _) in TRAINERS.items() if module != "stock_tensorflow"]
    recipe = words_a_second(folder, make_case(folder), names, multiple=20)  # Muon's costly part comes every 20 steps.
    publish("default recipe", names, [[f"{recipe[name]:,.0f}" for name in names]])
    best, case = json.loads((RESULTS / "best.json").read_text()), make_case(folder, model="best")
    rate = words_a_second(folder, case, [OURS], multiple=20)[OURS]
    minutes = best["steps"] * case["batch_size"] * case["num_steps"] / rate / 60
    row = [f"{best['test_perplexity']:.1f}", 75, f"{rate:,.0f}", f"{minutes:.0f}"]
    publish("best", ["Test perplexity", "Target", "Words a second", "Minutes of training at that rate"], [row])
    return recipe, speeds, shares


def draw(runs: dict[str, tuple[Any, dict[str, Any]]], peer_epoch: float) -> None:
    figure = plots.new_figure(7, 4)
    axes = figure.add_subplot(
        xscale="log", xlabel="seconds on two cores", ylabel="validation perplexity", ylim=(70, 190)
    )
    small = json.loads((RESULTS / "small.json").read_text())["validation"]
    axes.plot(
        [peer_epoch * epoch for epoch in range(1, len(small) + 1)],
        small,
        "o-",
        color="grey",
        label="`small` at the fastest peer's speed",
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
            label=f"dist_ptb `{model}`",
        )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(which="both", alpha=0.3)
    axes.legend()
    (ROOT / "docs/time_to_perplexity.png").write_bytes(plots.png(figure))
    (ROOT / "docs/curves.png").write_bytes((runs["fast"][1]["save_path"] / "curves.png").read_bytes())


def main(folder: str) -> None:
    recipe, speeds, shares = measure_steps(folder)
    runs = {}
    for model in "quick", "fast":
        runs[model] = sorted(
            (timed_training(folder, model=model) for _ in range(WHOLE_RUNS)), key=lambda run: run[0].seconds
        )[WHOLE_RUNS // 2]
    (quick_time, quick), (fast_time, fast) = runs.values()
    peer_epoch = PTB_WORDS / fastest_peer(speeds["small"])

    def ratio(what: str, against: str, value: float, target: float, is_sound: bool = True) -> list[str]:
        return [what, against, f"{value:.2f}×", f"{target:g}×", verdict(value >= target and is_sound)]

    small = speeds["small"]
    rows = [
        ratio(
            "`small`, float32",
            "The fastest float32 TensorFlow peer",
            small["dist_ptb"] / max(small["Keras, XLA"], small["BlockLSTM"]),
            1.5,
        )
    ]
    for model, rates in speeds.items():
        rows.append(
            ratio(
                f"`{model}`, float32",
                "The fastest float32 peer",
                rates["dist_ptb"] / fastest_peer(rates, True),
                2 if model == "small" else 1.45,
            )
        )
        if model != "small":
            rows[-1][3] += ", or 85% of the limit"
            rows[-1][4] = "met" if shares[model]["dist_ptb"] >= 0.85 else rows[-1][4]
    if HAS_BFLOAT16:
        rows += [
            ratio(f"`{m}`, bfloat16", "The fastest peer", rates[OURS] / fastest_peer(rates), 2)
            for m, rates in speeds.items()
        ]
    what = f"`quick`: validation {quick['valid_perplexity']:.1f} in {quick_time.seconds:.1f} s"
    rows.append(
        ratio(
            what,
            f"Five epochs of `small` on the fastest peer: {5 * peer_epoch:.0f} s",
            5 * peer_epoch / quick_time.seconds,
            15,
            quick["valid_perplexity"] <= 121.39,
        )
    )
    what = f"The default: test {fast['test_perplexity']:.1f} in {fast_time.seconds:.1f} s, {fast_time.peak_gb:.2f} GB"
    rows.append(
        ratio(
            what,
            f"One such epoch: {peer_epoch:.0f} s",
            peer_epoch / fast_time.seconds,
            1,
            fast["test_perplexity"] <= 95,
        )
    )
    rows.append(
        ratio(
            "The default recipe, words a second", "The same recipe in PyTorch", recipe[OURS] / fastest_peer(recipe), 2
        )
    )
    publish("targets", ["What", "Against", "Measured", "Target", ""], rows)
    if HAS_BFLOAT16:  # The pictures go with speed.md's tables.
        draw(runs, peer_epoch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
