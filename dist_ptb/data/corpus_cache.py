"""Loads a corpus. Files are encoded once, into a cache that every worker of a host maps."""

import hashlib
import io
import json
import os
from pathlib import Path

import numpy as np
from filelock import FileLock

from dist_ptb.config import Config
from dist_ptb.data import ptb, text
from dist_ptb.data.corpus import Corpus, encode
from dist_ptb.data.splits import SPLITS, find_splits
from dist_ptb.data.vocabulary import Vocabulary
from dist_ptb.errors import UserError
from dist_ptb.files import atomic_write

CACHE_FORMAT = 1
TEXT_SUFFIXES = (".txt", ".tokens", ".raw", ".text", "")


def load_corpus(config: Config, vocabulary: Vocabulary | None = None) -> Corpus:
    if not config.data_path:
        ids = io.BytesIO()
        index = encode({split: ("PTB", iter([ptb.text(split)])) for split in SPLITS}, config, vocabulary, ids)
        return Corpus.from_index(index, np.frombuffer(ids.getvalue(), np.int32))

    path = Path(config.data_path).expanduser()
    files = find_splits(path, TEXT_SUFFIXES) if path.is_dir() else {"train": path}
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dist_ptb"
    entry = root / _key(files, config, vocabulary)
    ids_path, index_path = entry.with_suffix(".ids"), entry.with_suffix(".json")
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            if not (ids_path.exists() and index_path.exists()):
                sources = {
                    split: (str(file), text.blocks(file, config.encoding, whole_lines=False))
                    for split, file in files.items()
                }
                with atomic_write(ids_path) as out:
                    index = encode(sources, config, vocabulary, out)
                with atomic_write(index_path) as out:
                    out.write(json.dumps(index).encode())
            mapped = np.asarray(np.memmap(ids_path, np.int32, "r"))
            return Corpus.from_index(json.loads(index_path.read_bytes()), mapped)
    except OSError as error:
        raise UserError(f"Cannot cache the corpus in {root}: {error.strerror}. Set XDG_CACHE_HOME.") from None


def _key(files: dict[str, Path], config: Config, vocabulary: Vocabulary | None) -> str:
    """Hashes the content, since an edit can leave a file's size and time as they were."""
    recipe = CACHE_FORMAT, config.encoding, config.tokens, config.vocab_size, config.min_count
    digest = hashlib.sha256(repr(recipe).encode() + (vocabulary.to_bytes() if vocabulary else b""))
    for split, path in files.items():
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is not a regular file. Save the text to one first.")
        try:
            with path.open("rb") as file:
                digest.update(split.encode() + hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return digest.hexdigest()[:32]
