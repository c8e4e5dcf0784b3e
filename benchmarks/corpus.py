"""Real text: `python -m benchmarks.corpus DATA [PART ...]`. Each part prints a table for docs/benchmarks.md.

DATA holds tiny_shakespeare.txt, and novels/ with the folders train, valid and test.
The parts are quick, fast, best, transformer, shakespeare, sizes and scale.
`transformer` also runs `quick`. All of them together take hours.
"""

import gzip
import json
import math
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import tables
from benchmarks.novels import excerpt
from benchmarks.report import (
    PEERS_PYTHON,
    PRECISIONS,
    RESULTS,
    Timed,
    processor,
    publish,
    timed,
    timed_encoding,
    timed_training,
)
from dist_ptb.store.metrics import parse_metrics
from dist_ptb.store.run import Run
from dist_ptb.tasks.language.corpus_cache import load_corpus
from dist_ptb.tasks.language.settings import LanguageSettings

KEPT = RESULTS / "novels.json"
SIZES = 10_000, 100_000, 1_000_000, 12_000_000  # Bytes
NANOGPT = {"layers": 4, "heads": 4, "width": 128, "context": 64, "batch": 12, "steps": 2000, "rate": 1e-3}
TRANSFORMER = {"layers": 4, "heads": 4, "width": 160, "context": 128, "batch": 16, "sampled_words": 400}
TRANSFORMER |= {"rate": 0.008, "muon_rate": 0.02, "compiled": True}
DEFAULT_OVER_QUICK = 3.5  # The ratio of their times on the novels, on one machine


def train_on_novels(data: Path, folder: Path, model: str) -> dict[str, Any]:
    """The table has the latest run of each preset, whichever machine that was on."""
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=folder)  # So that the time includes encoding
    timing, result = timed_training(folder, data_path=data / "novels", model=model)
    figures = {name: result[name] for name in ("valid_bits_per_byte", "test_bits_per_byte")}
    figures |= {"seconds": timing.seconds, "peak_gb": timing.peak_gb, "processor": processor()}
    earlier = json.loads(KEPT.read_text()) if KEPT.exists() else {}
    runs = earlier | {model: figures}
    KEPT.write_text(json.dumps(runs) + "\n")
    formats = {"valid_bits_per_byte": ".3f", "test_bits_per_byte": ".3f", "seconds": ".0f", "peak_gb": ".2f"}
    formats["processor"] = ""
    rows = [[f"`{name}`", *(format(run[key], how) for key, how in formats.items())] for name, run in runs.items()]
    tables.publish("novels", ["`--model`", "Validation, bits per byte", "Test", "Seconds", "Peak GB", "Machine"], rows)
    return figures


def quick(data: Path, folder: Path) -> None:
    train_on_novels(data, folder, "quick")


def fast(data: Path, folder: Path) -> None:
    train_on_novels(data, folder, "fast")


def best(data: Path, folder: Path) -> None:
    train_on_novels(data, folder, "best")


def train_competitor(folder: Path, train: np.ndarray, valid: np.ndarray, case: dict[str, Any]) -> Timed:
    np.savez(folder / "ids.npz", train=train, valid=valid)
    # Otherwise glibc hands PyTorch's large buffers back at every step, and each of their pages faults again.
    keeping_memory = "env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={1 << 32}"
    return timed(
        [*keeping_memory, PEERS_PYTHON, "-m", "benchmarks.trainers.transformer", folder / "ids.npz", json.dumps(case)]
    )


def transformer(data: Path, folder: Path) -> None:
    """It gets our subwords, and trains for about as long as the default run would take."""
    ours = train_on_novels(data, folder, "quick")
    corpus = load_corpus(LanguageSettings(data_path=str(data / "novels")))
    train, valid, seconds = corpus.splits["train"][:], corpus.splits["valid"], DEFAULT_OVER_QUICK * ours["seconds"]
    given = {"seconds": seconds, "vocabulary": len(corpus.vocabulary), "precision": PRECISIONS[-1]}
    found = train_competitor(folder, train, valid, TRANSFORMER | given).json()
    bits = found["loss"] / math.log(2) * len(valid) / corpus.sizes["valid"]
    shape = f"A Transformer with {TRANSFORMER['layers']} layers of {TRANSFORMER['width']}"
    runs = {
        "dist_ptb, `--model=quick`": (ours["valid_bits_per_byte"], ours["seconds"], len(train)),
        shape: (bits, seconds, found["tokens"]),
    }
    rows = [[name, f"{bits:.3f}", f"{time:.0f}", f"{tokens / 1e6:.1f}"] for name, (bits, time, tokens) in runs.items()]
    publish("transformer", ["Model", "Validation, bits per byte", "Seconds", "Million subwords read"], rows)


def shakespeare_splits(data: Path, folder: Path) -> Path:
    """nanoGPT's split. It has no test text, so the start of the validation text stands in."""
    text, out = (data / "tiny_shakespeare.txt").read_text(), Path(tempfile.mkdtemp(dir=folder))
    cut = int(0.9 * len(text))
    for split, part in {"train": text[:cut], "valid": text[cut:], "test": text[cut : cut + 2000]}.items():
        (out / f"{split}.txt").write_text(part)
    return out


def shakespeare(data: Path, folder: Path) -> None:
    splits, rows = shakespeare_splits(data, folder), []
    for model, more in ("fast", {}), ("quick", {}), ("quick", {"epochs": 0.5}):
        timing, result = timed_training(folder, data_path=splits, tokens="char", model=model, **more)
        flags = " ".join(f"--{name}={value}" for name, value in ({"model": model} | more).items())
        rows.append([f"`{flags}`", f"{math.log(result['valid_perplexity']):.3f}", f"{timing.seconds:.1f}"])
    texts = [(splits / f"{split}.txt").read_bytes() for split in ("train", "valid")]
    characters, ids = np.unique(np.frombuffer(b"".join(texts), np.uint8), return_inverse=True)
    case = NANOGPT | {"vocabulary": len(characters), "precision": "float32"}
    timing = train_competitor(folder, *np.split(ids, [len(texts[0])]), case)
    rows.append(["nanoGPT's recipe for a CPU", f"{timing.json()['loss']:.3f}", f"{timing.seconds:.1f}"])
    publish("shakespeare", ["Whole process", "Validation, nats a character", "Seconds"], rows)


def sizes(data: Path, folder: Path) -> None:
    rows = []
    for size in SIZES:
        timing, result = timed_training(folder, data_path=excerpt(data / "novels", folder, size))
        chosen = Run(result["save_path"]).record
        settings = [f"{chosen[name]:,g}" for name in ("vocab_size", "hidden_size", "batch_size", "epochs", "dropout")]
        rows.append([f"{size:,}", *settings, f"{result['valid_bits_per_byte']:.3f}", f"{timing.seconds:.0f}"])
    header = ["Bytes of training text", "Subwords", "Hidden", "Batch", "Epochs", "Dropout", "Bits per byte", "Seconds"]
    publish("sizes", header, rows)


def scale(data: Path, folder: Path) -> None:
    """The novels, and six copies of them."""
    large = folder / "large"
    (large / "train").mkdir(parents=True)
    for book in (data / "novels/train").iterdir():
        (large / "train" / book.stem).write_bytes(6 * gzip.decompress(book.read_bytes()))
    for split in "valid", "test":
        (large / split).symlink_to((data / "novels" / split).resolve())
    os.environ["XDG_CACHE_HOME"], rows = tempfile.mkdtemp(dir=folder), []
    for path in data / "novels", large:
        encoding = timed_encoding(path)
        first, _ = timed_training(folder, data_path=path, max_steps=1)
        later, result = timed_training(folder, data_path=path, max_steps=200)
        speed = parse_metrics((result["save_path"] / "metrics.jsonl").read_bytes())[-1]["words_per_second"]
        figures = f"{encoding.seconds:.1f}", f"{encoding.peak_gb:.2f}", f"{first.seconds:.1f}", f"{later.peak_gb:.2f}"
        rows.append([f"{int(encoding.output) / 1e6:.0f} million", *figures, f"{speed:,.0f}"])
    header = ["Subwords", "Seconds to encode", "Its peak GB", "Seconds to one saved step", "Peak GB in 200 steps"]
    publish("scale", [*header, "Subwords a second"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quick, fast, best, transformer, shakespeare, sizes, scale)}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        for name in sys.argv[2:] or parts:
            parts[name](Path(sys.argv[1]).resolve(), Path(scratch))
