"""Turns text into ids, in one streaming pass."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from dist_ptb.config import Config
from dist_ptb.data import text
from dist_ptb.data.splits import SPLITS
from dist_ptb.data.vocabulary import Vocabulary
from dist_ptb.errors import UserError

MAX_DISTINCT = 20_000_000
HELD_OUT_SHARE = 0.05
MAX_HELD_OUT = 200_000
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    counts: np.ndarray  # Of each id in the training split
    splits: dict[str, np.ndarray]
    unknown: dict[str, int]  # Tokens of each split that became <unk>
    fingerprint: str  # Of the vocabulary and the ids, so the way a file was saved does not matter

    @classmethod
    def from_index(cls, index: dict[str, Any], ids: np.ndarray) -> "Corpus":
        splits = {name: ids[slice(*index["ranges"][name])] for name in SPLITS}
        vocabulary = Vocabulary(index["words"])
        return cls(vocabulary, np.array(index["counts"]), splits, index["unknown"], index["fingerprint"])


def encode(
    sources: dict[str, tuple[str, Iterator[str]]],
    config: Config,
    vocabulary: Vocabulary | None,
    out: BinaryIO,
) -> dict[str, Any]:
    """Writes int32 ids for the named blocks of each split, and returns the index that describes them.

    Tokens are numbered as they are first seen, then renumbered in place once the counts are known.
    """
    seen: dict[str, int] = defaultdict(itertools.count().__next__)
    end_mark = seen[text.END]
    ranges = {}
    for split, (name, blocks) in sources.items():
        start = out.tell() // 4
        for tokens in text.token_stream(blocks, config.tokens):
            out.write(np.fromiter(map(seen.__getitem__, tokens), np.int32, len(tokens)).tobytes())
            if len(seen) > MAX_DISTINCT:
                raise UserError(f"{name} has over {MAX_DISTINCT:,} distinct words. Try --tokens=char.")
        ranges[split] = start, out.tell() // 4
        if start == out.tell() // 4:
            raise UserError(f"{name} is empty: it has 0 words.")
    _hold_out(ranges, out, end_mark)

    seen_counts = np.zeros(len(seen), np.int64)
    for _, chunk in _chunks(out, *ranges["train"]):
        np.add.at(seen_counts, chunk, 1)
    if vocabulary is None:
        by_word = dict(zip(seen, seen_counts.tolist(), strict=True))
        vocabulary = Vocabulary.from_counts(by_word, config.vocab_size, config.min_count)
    new_ids, is_unknown = vocabulary.encode(list(seen))

    digest = hashlib.sha256(vocabulary.to_bytes())
    unknown = dict.fromkeys(SPLITS, 0)
    for split in SPLITS:
        digest.update(split.encode())
        for position, chunk in _chunks(out, *ranges[split]):
            unknown[split] += int(is_unknown[chunk].sum())
            renumbered = new_ids[chunk].tobytes()
            digest.update(renumbered)
            out.seek(4 * position)
            out.write(renumbered)
    return {
        "words": vocabulary.words,
        "counts": np.bincount(new_ids, seen_counts, len(vocabulary)).astype(int).tolist(),
        "ranges": ranges,
        "unknown": unknown,
        "fingerprint": digest.hexdigest(),
    }


def _hold_out(ranges: dict[str, tuple[int, int]], ids: BinaryIO, end_mark: int) -> None:
    """Takes each missing split from the end of the training text, from a line's start if one is near."""
    start, stop = ranges["train"]
    size = min(int((stop - start) * HELD_OUT_SHARE), MAX_HELD_OUT)
    for split in "test", "valid":
        if split in ranges:
            continue
        if not size:
            raise UserError(f"The text has only {stop - start} words: too few to hold out a {split} split.")
        position, before = next(_chunks(ids, stop - 2 * size, stop - size))
        line_ends = np.flatnonzero(before == end_mark)
        cut = position + int(line_ends[-1]) + 1 if len(line_ends) else stop - size
        ranges[split], stop = (cut, stop), cut
    ranges["train"] = start, stop


def _chunks(ids: BinaryIO, start: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
    for position in range(start, stop, _CHUNK):
        ids.seek(4 * position)
        yield position, np.frombuffer(ids.read(4 * min(_CHUNK, stop - position)), np.int32)
