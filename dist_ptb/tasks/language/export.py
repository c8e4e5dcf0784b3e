"""A language model in formats that other programs read."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.store import exported
from dist_ptb.store.run import Run
from dist_ptb.store.writer import as_json
from dist_ptb.system.files import mode_within
from dist_ptb.system.object_store import StoreFolder, Url
from dist_ptb.tasks.language.network import STATE
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.tasks.language.serving import Served
from dist_ptb.text.tokenizers import Tokenizer

VERSION = "1"  # TensorFlow Serving looks for numbered folders.


def export(run: Run, scorer: Scorer, tokenizer: Tokenizer, target: Path | Url) -> None:
    """Its files are no more readable than the run's."""
    try:
        if StoreFolder(target).names() if isinstance(target, Url) else target.exists() and any(target.iterdir()):
            raise UserError(f"{target} is not empty. Give a new folder.")
        if isinstance(target, Path):
            target.mkdir(parents=True, exist_ok=True)
        # It is written aside, so that a failure leaves the folder empty.
        with tempfile.TemporaryDirectory(dir=None if isinstance(target, Url) else target) as name:
            aside = Path(name)
            _write(run, scorer, tokenizer, aside)
            if isinstance(target, Url):
                _upload(aside, StoreFolder(target))
            else:
                _move(aside, target, mode_within([run.path / "vocab.txt"], target))
    except (OSError, tf.errors.OpError) as error:
        raise UserError(f"Cannot write to {target}: {getattr(error, 'strerror', None) or error}.") from None


def _write(run: Run, scorer: Scorer, tokenizer: Tokenizer, folder: Path) -> None:
    module = Served(scorer, tokenizer)
    tf.saved_model.save(module, str(folder / VERSION), module.by_signature())
    shutil.copytree(folder / VERSION, folder / "saved_model")

    arrays = {name: weight.numpy() for name, weight in scorer.weights.items()}
    files = tokenizer.files() | {exported.WEIGHTS: safetensors.numpy.save(arrays)}
    start = np.concatenate(scorer.start[: scorer.network.state_parts])
    record = exported.record_of(run, files, {STATE: start})
    files[exported.RECORD] = as_json(record | {"affix_rows": 0})  # The scorer's embedding includes them.
    for name, content in files.items():
        (folder / name).write_bytes(content)
    with (folder / "embeddings.txt").open("w", encoding="utf-8") as file:
        words, width = arrays["embedding"].shape
        file.write(f"{words} {width}\n")
        line = "%s" + " %.7g" * width + "\n"
        for word, vector in zip(tokenizer.vocabulary.words, arrays["embedding"], strict=True):
            file.write(line % (word, *vector.tolist()))


def _move(aside: Path, folder: Path, mode: int) -> None:
    for path in aside.rglob("*") if mode != 0o666 else ():
        if path.is_file():
            path.chmod(path.stat().st_mode & mode)
    for path in aside.iterdir():
        path.rename(folder / path.name)


def _upload(aside: Path, store: StoreFolder) -> None:
    """The files that readers look for first are sent last."""
    files = [path for path in aside.rglob("*") if path.is_file()]
    for path in sorted(files, key=lambda path: path.name in ("saved_model.pb", exported.RECORD)):
        store.write(str(path.relative_to(aside)), path.read_bytes())
