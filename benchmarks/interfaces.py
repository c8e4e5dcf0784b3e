"""Every command and its Python call, as a whole process, on a small input and on ten times as much."""

import os
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.cases import write_zipf_text
from benchmarks.report import Timed, publish, timed, timed_training
from dist_ptb.nn.built_in_cells import CELLS
from harness.jobs import HOROVODRUN, QUICK_HOROVODRUN
from harness.samples import generated_text


def write_inputs(folder: Path, scale: int) -> dict[str, Path]:
    folder.mkdir()
    source = generated_text(200 * scale, seed=scale).splitlines()
    (folder / "train.a").write_text("\n".join(source), encoding="utf-8")
    (folder / "train.b").write_text(
        "\n".join(" ".join(line.upper().split()[::-1]) for line in source), encoding="utf-8"
    )
    walks = np.random.default_rng(scale).normal(size=(200, 10 * scale)).cumsum(0)
    pd.DataFrame(walks, pd.date_range("2024-01-01", periods=200)).add_prefix("s").to_csv(folder / "series.csv")
    text = write_zipf_text(folder / "text.txt", 30_000 * scale, 20_000)
    return {"text": text, "pairs": folder, "lines": folder / "train.a", "series": folder / "series.csv"}


def main(folder: Path) -> None:
    sizes = {scale: write_inputs(folder / str(scale), scale) for scale in (1, 10)}
    rows, runs = [], {}

    def add(label: str, command: Callable[[int], Timed], python: str, launcher: tuple[str, ...] = ()) -> None:
        small, large = command(1), command(10)
        call = timed([*launcher, sys.executable, "-c", f"from dist_ptb.api import *; {python}"])
        figures = small.seconds, large.seconds, large.seconds / small.seconds, call.seconds
        rows.append([label, *(f"{figure:.1f}" for figure in figures), f"{large.peak_gb:.2f}"])
        print(rows[-1], flush=True)

    def training(label: str, data: str, launcher: tuple[str, ...] = (), **settings: Any) -> None:
        def command(scale: int) -> Timed:
            timing, result = timed_training(folder, launcher, data_path=sizes[scale][data], epochs=1, **settings)
            runs.setdefault((data, scale), str(result["save_path"]))
            return timing

        given = settings | {"data_path": str(sizes[10][data]), "epochs": 1, "save_path": tempfile.mkdtemp(dir=folder)}
        add(f"`train`, {label}", command, f"train(**{given!r})", launcher)

    def using(line: str, data: str, argument: Callable[[int], Any], python: str) -> None:
        name, *flags = line.split()

        def command(scale: int) -> Timed:
            run = runs[data, scale if name == "export" else 10]
            return timed([sys.executable, "-m", f"dist_ptb.{name}", run, argument(scale), *flags])

        add(f"`{line}`", command, f"x = {str(argument(10))!r}; model = load({runs[data, 10]!r}); {python}")

    for cell in CELLS:
        training(cell, "text", cell=cell)
    training("`mirrored` × 2", "text", cpu_replicas=2)
    training("`horovodrun -np 2`", "text", (HOROVODRUN, "-np", "2"))
    for strategy in "horovod", "ring":
        label = f"`dist-ptb horovodrun -np 2`, `{strategy}`"
        training(label, "text", (*QUICK_HOROVODRUN, "-np", "2"), strategy=strategy)
    training("translate", "pairs", task="translate", source="a", target="b")
    training("forecast", "series", task="forecast")

    using("evaluate", "text", lambda scale: sizes[scale]["text"], "model.evaluate(x)")
    using("evaluate --cache", "text", lambda scale: sizes[scale]["text"], "model.evaluate(x, cache=True)")
    using("score --per_word", "text", lambda scale: sizes[scale]["text"], "list(model.score(open(x)))")
    using("generate", "text", lambda scale: f"--words={500 * scale}", "model.generate(words=5000)")
    using("export", "text", lambda _: folder / f"export{random.getrandbits(40)}", "model.export(x)")
    using("translate", "pairs", lambda scale: sizes[scale]["lines"], "model.translate(open(x))")
    using("forecast", "series", lambda scale: sizes[scale]["series"], "model.forecast(x)")
    publish("interfaces", ["Seconds", "Small", "Large", "Large ÷ small", "Python call, large", "Peak GB, large"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        main(Path(scratch))
