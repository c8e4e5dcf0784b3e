"""The translator on Multi30k, beside PyTorch: `python -m benchmarks.translation FOLDER RUN [FLAGS]`.

FOLDER holds train.en, train.de and so on. RUN is trained first, or resumed, unless it is finished.
"""

import json
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.report import PEERS_PYTHON, PRECISIONS, publish, timed, timed_training
from benchmarks.text import fastest
from benchmarks.trainers.product import make_loop
from dist_ptb.api import load
from dist_ptb.store.run import Run
from dist_ptb.tasks.translation.encoded import sentence_ids
from dist_ptb.tasks.translation.lengths import padded
from dist_ptb.tasks.translation.pairs import given_pairs
from dist_ptb.tasks.translation.settings import TranslationSettings
from harness.jobs import TRAIN, as_flags

STEPS = range(1, 41)


def main(data: str, path: str, flags: list[str], folder: Path) -> None:
    settings = {"task": "translate", "data_path": data, "source": "en", "target": "de"}
    timed([*TRAIN, *as_flags(settings), f"--save_path={path}", *flags])
    run, stepper = Run(path), make_loop(settings).stepper
    result, task, translator = run.result(), stepper.task, load(path)
    for _ in range(2):  # The first pass compiles.
        started = time.perf_counter()
        training = sum(result.terms for result in stepper.run(STEPS)) / (time.perf_counter() - started)
    lines = [source for source, _ in task.held_out["test"]]
    decoding = len(lines) / fastest(lambda: translator.translate(lines))

    sources = sorted(sentence_ids(translator.tokenizer, lines), key=len)
    batches = [[side[:, (side >= 0).any(0)].tolist() for side in task.batch(step).values()] for step in STEPS]
    sources = [padded(own, len(own)).tolist() for at in range(0, len(sources), 64) if (own := sources[at : at + 64])]
    (folder / "data.json").write_text(
        json.dumps({"batches": batches, "sources": sources, "dropout": run.record["dropout"]})
    )
    np.savez(folder / "weights.npz", **run.checkpoints.best().weights)
    files = folder / "weights.npz", folder / "data.json"
    peer = timed([PEERS_PYTHON, "-m", "benchmarks.trainers.pytorch_translator", *files, *PRECISIONS]).json()
    threads = f"`--threads={run.record['threads']}`" if run.record["threads"] else "all cores"
    bleu = f"{result['valid_bleu_tok_none']:.1f}, {result['test_bleu_tok_none']:.1f}"
    blanks = [""] * (len(peer) + 1)
    rows = [
        ["BLEU, `-tok none`: validation, test", bleu, *blanks],
        [f"Minutes of training, with {threads}", f"{result['seconds'] / 60:.1f}", *blanks],
    ]
    rates = {"Training, target subwords a second": training, "Beam of 5, sentences a second": decoding}
    for (name, ours), *theirs in zip(rates.items(), *peer, strict=True):
        rows.append([name, *(f"{rate:,.0f}" for rate in (ours, *theirs)), f"{ours / max(theirs):.2f}×"])
    publish("multi30k", ["", "dist_ptb", *(f"PyTorch, {name}" for name in PRECISIONS), "Ratio"], rows)


def million_pairs(data: Path, folder: Path) -> None:
    """Numbered copies of the training pairs, in one tab-separated file."""
    pairs = given_pairs(TranslationSettings(data_path=str(data), source="en", target="de"))["train"]
    with (folder / "pairs.tsv").open("w", encoding="utf-8") as file:
        for number, (source, target) in enumerate(islice(cycle(pairs), 1_000_000)):
            file.write(f"{source} {number // 1000}\t{target} {number // 1000}\n")
    settings = {"task": "translate", "data_path": str(folder / "pairs.tsv")}
    loading = timed([sys.executable, "-c", f"from benchmarks.trainers.product import *; make_loop({settings})"])
    training, _ = timed_training(folder, max_steps=20, **settings)
    stages = {"Loaded, with the network built": loading, "After 20 steps, saved": training}
    rows = [[name, f"{timing.seconds:.0f}", f"{timing.peak_gb:.2f}"] for name, timing in stages.items()]
    publish("million pairs", ["A million pairs", "Seconds", "Peak GB"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        million_pairs(Path(sys.argv[1]), Path(scratch))
        main(sys.argv[1], sys.argv[2], sys.argv[3:], Path(scratch))
