"""Loads a corpus. Files are encoded once, into a cache that every worker of a host maps."""

import hashlib
import io
import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock

from dist_ptb.errors import UserError
from dist_ptb.system.files import PRIVATE, Folder, local_path
from dist_ptb.tasks.language import ptb
from dist_ptb.tasks.language.corpus import Corpus, encode
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.text import reading
from dist_ptb.text.splits import SPLITS, by_split, find_splits
from dist_ptb.text.vocabulary import Vocabulary

CACHE_FORMAT = 2
TEXT_SUFFIXES = (".txt", ".tokens", ".raw", ".text", "")


def corpus_files(settings: LanguageSettings) -> dict[str, Path]:
    if not settings.data_path:
        return {}
    path = local_path(settings.data_path)
    return find_splits(path, TEXT_SUFFIXES) if path.is_dir() else {"train": path}


def load_corpus(settings: LanguageSettings, vocabulary: Vocabulary | None = None, lines: Any = None) -> Corpus:
    """`lines` are given from Python, as one sequence or as one for each split. They are not cached."""
    if lines is not None:
        sources = {split: reading.as_source(part) for split, part in by_split(lines).items()}
        return _in_memory(sources, settings, vocabulary)
    if not settings.data_path:
        return _in_memory({split: reading.Text(ptb.text(split), "PTB") for split in SPLITS}, settings, vocabulary)

    files = corpus_files(settings)
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dist_ptb"
    key = _key(files, settings, vocabulary)
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        cache = Folder(root, PRIVATE)
        with FileLock(root / f"{key}.lock", mode=PRIVATE):
            for name in cache.names():  # Release 0.1.0 left its entries readable by all.
                with suppress(FileNotFoundError):
                    cache.restrict(name)
            index = _verified_index(cache, key)
            if index is None:
                with cache.writing(f"{key}.ids") as ids:
                    index = encode(files, settings, vocabulary, ids)
                    checksum = _checksum(index, ids)
                cache.write(f"{key}.json", json.dumps({"index": index, "crc32": checksum}).encode())
            return Corpus.from_index(index, np.asarray(np.memmap(root / f"{key}.ids", np.int32, "r")))
    except OSError as error:
        raise UserError(f"Cannot cache the corpus in {root}: {error.strerror}. Set XDG_CACHE_HOME.") from None


def _in_memory(sources: dict[str, Any], settings: LanguageSettings, vocabulary: Vocabulary | None) -> Corpus:
    ids = io.BytesIO()
    index = encode(sources, settings, vocabulary, ids)
    return Corpus.from_index(index, np.frombuffer(ids.getvalue(), np.int32))


def _verified_index(cache: Folder, key: str) -> dict[str, Any] | None:
    """None unless the entry is there and whole."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError), cache.open(f"{key}.ids", "rb") as ids:
        entry = json.loads(cache.read(f"{key}.json"))
        if entry["crc32"] == _checksum(entry["index"], ids):
            return dict(entry["index"])
    return None


def _checksum(index: dict[str, Any], ids: BinaryIO) -> int:
    checksum = zlib.crc32(json.dumps(index).encode())
    ids.seek(0)
    while chunk := ids.read(1 << 20):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _key(files: dict[str, Path], settings: LanguageSettings, vocabulary: Vocabulary | None) -> str:
    """Hashes the content, since an edit can leave a file's size and time as they were."""
    recipe = CACHE_FORMAT, settings.encoding, settings.tokens, settings.vocab_size, settings.min_count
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
