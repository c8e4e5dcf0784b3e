"""Loads a corpus. Files are encoded once, into a cache that every worker of a host reads."""

import hashlib
import io
import json
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock

from dist_ptb.errors import UserError
from dist_ptb.system.files import PRIVATE, Folder, cache_folder
from dist_ptb.tasks.language import legacy_text, ptb, scaling
from dist_ptb.tasks.language.corpus import Corpus, Encoder
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.tasks.language.stored_ids import StoredIds
from dist_ptb.text import reading, tokenizers
from dist_ptb.text.documents import Documents, find_documents
from dist_ptb.text.splits import SPLITS, by_split
from dist_ptb.text.tokenizers import Tokenizer

CACHE_FORMAT = 3
MOST_IDS_IN_MEMORY = 4_000_000


def corpus_files(settings: LanguageSettings) -> Documents:
    if not settings.data_path:
        return Documents({})
    if settings.legacy_text:
        return legacy_text.find_documents(settings.data_path)
    return find_documents(settings.data_path, settings.text_field)


def load_corpus(settings: LanguageSettings, tokenizer: Tokenizer | None = None, lines: Any = None) -> Corpus:
    """Without a tokenizer it learns one, and puts its kind and size into `settings`.

    `lines` are given from Python, as one sequence or as one for each split. They are not cached.
    """
    if lines is not None:
        sources = {split: [reading.as_source(part)] for split, part in by_split(lines).items()}
        return _in_memory(sources, settings, tokenizer)
    if not settings.data_path:
        return _in_memory({split: [reading.Text(ptb.text(split), "PTB")] for split in SPLITS}, settings, tokenizer)

    files = corpus_files(settings).files
    text_key = _key(CACHE_FORMAT, settings.encoding, settings.text_field, settings.legacy_text, _contents(files))
    try:
        root = cache_folder()
        cache = Folder(root, PRIVATE)
        with FileLock(root / f"{text_key}.lock", mode=PRIVATE), tempfile.TemporaryFile(dir=root) as scratch:
            for name in cache.names():  # Release 0.1.0 left its entries readable by all.
                with suppress(FileNotFoundError):
                    cache.restrict(name)
            encoder = Encoder(files, settings, scratch)
            tokenizer = tokenizer or _cached_tokenizer(cache, text_key, encoder)
            key = _key(text_key, tokenizer.files())
            index = _cached(cache, key, lambda ids: encoder.encode(tokenizer, ids))
            path = root / f"{key}.ids"
            splits = {name: StoredIds(path, range(*bounds)) for name, bounds in index["ranges"].items()}
            held = {name: ids[:] for name, ids in splits.items() if name != "train" or len(ids) <= MOST_IDS_IN_MEMORY}
            return Corpus.from_index(tokenizer, splits | held, index)
    except OSError as error:
        raise UserError(f"Cannot cache the corpus ({error.filename}): {error.strerror}. Set XDG_CACHE_HOME.") from None


def _in_memory(sources: dict[str, Any], settings: LanguageSettings, tokenizer: Tokenizer | None) -> Corpus:
    encoder, out = Encoder(sources, settings, io.BytesIO()), io.BytesIO()
    if tokenizer is None:
        chosen, tokenizer = encoder.learn()
        vars(settings).update(chosen)
    index = encoder.encode(tokenizer, out)
    ids = np.frombuffer(out.getvalue(), np.int32)
    return Corpus.from_index(tokenizer, {name: ids[slice(*bounds)] for name, bounds in index["ranges"].items()}, index)


def _cached_tokenizer(cache: Folder, text_key: str, encoder: Encoder) -> Tokenizer:
    def learn(out: BinaryIO) -> dict[str, Any]:
        chosen, tokenizer = encoder.learn()
        out.write(tokenizer.files()[tokenizers.file_of(chosen["tokens"])])
        return chosen

    settings = encoder.settings
    size = settings.vocab_size, "vocab_size" in settings.given or scaling.SUBWORDS
    key = _key(text_key, settings.tokens, size, settings.min_count)
    vars(settings).update(_cached(cache, key, learn, ".tokenizer"))
    return tokenizers.parser(settings.tokens)(cache.read(f"{key}.tokenizer"))


def _cached(
    cache: Folder, key: str, make: Callable[[BinaryIO], dict[str, Any]], suffix: str = ".ids"
) -> dict[str, Any]:
    """`make` writes an entry's file and returns its index. It is called unless the entry is there and whole."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError), cache.open(key + suffix, "rb") as file:
        entry = json.loads(cache.read(f"{key}.json"))
        if entry["crc32"] == _checksum(entry["index"], file):
            return dict(entry["index"])
    with cache.writing(key + suffix) as file:
        index = make(file)
        checksum = _checksum(index, file)
    cache.write(f"{key}.json", json.dumps({"index": index, "crc32": checksum}).encode())
    return index


def _checksum(index: dict[str, Any], file: BinaryIO) -> int:
    checksum = zlib.crc32(json.dumps(index).encode())
    file.seek(0)
    while chunk := file.read(1 << 20):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _key(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _contents(files: dict[str, list[Path]]) -> dict[str, list[tuple[str, bytes]]]:
    """Hashes the content, since an edit can leave a file's size and time as they were."""

    def digest(path: Path) -> bytes:
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is not a regular file. Save the text to one first.")
        try:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None

    return {split: [(reading.suffix_of(path), digest(path)) for path in paths] for split, paths in files.items()}
