"""Every command and its Python call, as a whole process, on a small input and on ten times as much.

`python -m benchmarks.interfaces [WORD ...]` times only the rows whose label has one of the words, and writes no table.
"""

import json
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
from dist_ptb.settings.recurrent import RecurrentSettings
from harness.jobs import HOROVODRUN, QUICK_HOROVODRUN
from harness.samples import generated_text

TASKS = {
    "text": {"tokens": "word"},
    "pairs": {"task": "translate", "source": "a", "target": "b"},
    "series": {"task": "forecast"},
}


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
    records = (json.dumps({"id": number, "text": line}) for number, line in enumerate(text.read_text().splitlines()))
    (folder / "text.jsonl").write_text("\n".join(records))
    files = {"text": text, "records": folder / "text.jsonl", "lines": folder / "train.a"}
    return files | {"pairs": folder, "series": folder / "series.csv"}


class Timings:
    def __init__(self, folder: Path, wanted: list[str]) -> None:
        self.folder, self._wanted = folder, wanted
        self.inputs = {scale: write_inputs(folder / str(scale), scale) for scale in (1, 10)}
        self.rows: list[list[str]] = []
        self._runs: dict[tuple[str, int], str] = {}

    def add(self, label: str, command: Callable[[int], Timed], python: Callable[[], Timed] | None = None) -> None:
        if self._wanted and not any(word in label for word in self._wanted):
            return
        small, large = command(1), command(10)
        figures = (f"{figure:.1f}" for figure in (small.seconds, large.seconds, large.seconds / small.seconds))
        self.rows.append([label, *figures, f"{python().seconds:.1f}" if python else "", f"{large.peak_gb:.2f}"])
        print(self.rows[-1], flush=True)

    def training(self, label: str, data: str, launcher: tuple[str, ...] = (), **more: Any) -> None:
        def settings(scale: int) -> dict[str, Any]:
            return TASKS.get(data, {}) | {"data_path": str(self.inputs[scale][data]), "epochs": 1} | more

        def command(scale: int) -> Timed:
            timing, result = timed_training(self.folder, launcher, **settings(scale))
            if not more and not launcher:
                self._runs[data, scale] = str(result["save_path"])
            return timing

        given = settings(10) | {"save_path": tempfile.mkdtemp(dir=self.folder)}
        self.add(f"`train`, {label}", command, lambda: in_python(f"train(**{given!r})", launcher))

    def run(self, data: str, scale: int = 10) -> str:
        if (data, scale) not in self._runs:
            settings = TASKS.get(data, {}) | {"data_path": self.inputs[scale][data], "epochs": 1}
            self._runs[data, scale] = str(timed_training(self.folder, **settings)[1]["save_path"])
        return self._runs[data, scale]

    def using(
        self, line: str, data: str, argument: str | Callable[[int], Any], python: str = "", note: str = ""
    ) -> None:
        """`argument` names an input, or makes an argument of that scale."""
        name, *flags = line.split()

        def given(scale: int) -> str:
            return str(self.inputs[scale][argument] if isinstance(argument, str) else argument(scale))

        def command(scale: int) -> Timed:
            run = self.run(data, scale if name == "export" else 10)
            return timed([sys.executable, "-m", f"dist_ptb.{name}", run, given(scale), *flags])

        def call() -> Timed:
            return in_python(f"x = {given(10)!r}; model = load({self.run(data)!r}); {python}")

        self.add(f"`{line}`{note}", command, call if python else None)


def in_python(code: str, launcher: tuple[str, ...] = ()) -> Timed:
    return timed([*launcher, sys.executable, "-c", f"from dist_ptb.api import *; {code}"])


def main(timings: Timings) -> None:
    training, using, folder = timings.training, timings.using, timings.folder
    training("lstm", "text")
    for cell in sorted(set(RecurrentSettings.declared["cell"].choices) - {"lstm"}):
        training(cell, "text", cell=cell)
    training("subwords of JSON Lines", "records")
    training("`mirrored` × 2", "text", cpu_replicas=2)
    training("`horovodrun -np 2`", "text", (HOROVODRUN, "-np", "2"))
    for strategy in "horovod", "ring":
        label = f"`dist-ptb horovodrun -np 2`, `{strategy}`"
        training(label, "text", (*QUICK_HOROVODRUN, "-np", "2"), strategy=strategy)
    training("translate", "pairs")
    training("forecast", "series")
    for label, example in ("`api.fit`", "keras_text_classifier"), ("`api.Task`", "transformer_task"):
        line = [sys.executable, f"examples/{example}.py"]
        timings.add(label, lambda scale, line=line: timed([*line, tempfile.mkdtemp(dir=folder), 0.02 * scale]))

    using("evaluate", "text", "text", "model.evaluate(x)")
    using("evaluate --cache", "text", "text", "model.evaluate(x, cache=True)")
    using("evaluate --dynamic", "text", "text", "model.evaluate(x, dynamic=True)")
    using("score --per_word", "text", "text", "[score.per_word() for score in model.score(open(x))]")
    using("score --per_word", "records", "records", note=", subwords of JSON Lines")
    using("generate", "text", lambda scale: f"--words={500 * scale}", "model.generate(words=5000)")
    using("export", "text", lambda _: folder / f"export{random.getrandbits(40)}", "model.export(x)")
    using("compare", "text", lambda scale: timings.run("text", scale))
    using("translate", "pairs", "lines", "model.translate(open(x))")
    using("translate --nbest=5", "pairs", "lines", "model.nbest(open(x))")
    using("forecast", "series", "series", "model.forecast(x)")
    using("evaluate", "series", "series", "model.evaluate(x)", note=", forecast")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        main(found := Timings(Path(scratch), sys.argv[1:]))
    header = ["Seconds", "Small", "Large", "Large ÷ small", "Python call, large", "Peak GB, large"]
    publish("" if sys.argv[1:] else "interfaces", header, found.rows)
