"""What the benchmarks share: timing whole commands, and writing tables into the docs."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import tables
from dist_ptb.system.resources import has_bfloat16_cpu, usable_cores
from harness.jobs import ROOT, TRAIN, as_flags

PEERS_PYTHON = os.environ.get("PEERS_PYTHON", str(ROOT / ".venv-peers/bin/python"))
RESULTS = ROOT / "benchmarks/results"
# Where the processor lacks bfloat16, every library emulates it, and nobody would train so.
HAS_BFLOAT16 = has_bfloat16_cpu() or bool(shutil.which("nvidia-smi"))
PRECISIONS = ("float32", "bfloat16") if HAS_BFLOAT16 else ("float32",)


@dataclass
class Timed:
    seconds: float
    peak_gb: float  # Of the largest process
    output: str

    def json(self) -> Any:
        return json.loads(self.output.splitlines()[-1])


def timed(line: list[Any]) -> Timed:
    """Runs a command to its end, start-up included."""
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.stopwatch", *map(str, line)], capture_output=True, text=True, cwd=ROOT
    )
    if done.returncode:
        sys.exit(f"{line} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    seconds, peak_kilobytes = map(float, done.stderr.splitlines()[-1].split())
    return Timed(seconds, peak_kilobytes * 1024 / 1e9, done.stdout)


def timed_training(folder: str | Path, launcher: tuple[str, ...] = (), **settings: Any) -> tuple[Timed, dict[str, Any]]:
    run = Path(tempfile.mkdtemp(dir=folder))
    timing = timed([*launcher, *TRAIN, *as_flags(settings | {"save_path": run})])
    result = run / "result.json"
    return timing, (json.loads(result.read_text()) if result.exists() else {}) | {"save_path": run}


def timed_encoding(path: Path, **settings: Any) -> Timed:
    """Its output is the count of training tokens."""
    given = settings | {"data_path": str(path)}
    code = f"print(len(load_corpus(LanguageSettings(**{given})).splits['train']))"
    return timed([sys.executable, "-c", f"from dist_ptb.tasks.language.corpus_cache import *; {code}"])


def serving(module: str) -> list[str]:
    """The command that times one of `benchmarks.trainers`, in the environment that has its library."""
    return [PEERS_PYTHON if module == "pytorch" else sys.executable, "-m", "benchmarks.trainers.serve", module]


def publish(name: str, header: list[str], rows: list[list[Any]], by_precision: bool = False) -> None:
    """With `by_precision`, the page has one such table for processors with bfloat16, and one for those without."""
    kind = "with bfloat16" if HAS_BFLOAT16 else "without bfloat16"
    tables.publish(f"{name} {kind}" if by_precision else name, header, rows, f"Measured on {processor()}, {kind}.")


def processor() -> str:
    """A virtual machine may hide the model's number, but not its family."""
    facts = dict(re.findall(r"^(model name|cpu family)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return f"{usable_cores()} cores of {facts.get('model name')} (family {facts.get('cpu family')})"


def print_targets(targets: list[tuple[str, float, float]]) -> None:
    """Each is a name, a figure and the least that it should be. They are for the project, and stay out of the docs."""
    rows = [[what, f"{x:.2f}", f"{least:g}", "met" if x >= least else "missed"] for what, x, least in targets]
    tables.publish("", ["Target", "Measured", "Least", ""], rows)
