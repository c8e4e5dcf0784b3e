"""Turns text into ids, in one streaming pass."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from dist_ptb.errors import UserError
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.text import reading
from dist_ptb.text.splits import SPLITS, hold_out, identical_splits
from dist_ptb.text.tokenizers import TOKENIZERS
from dist_ptb.text.vocabulary import END, Vocabulary

MAX_DISTINCT = 20_000_000
MAX_HELD_OUT = 200_000
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    counts: np.ndarray  # Of each id in the training split
    splits: dict[str, np.ndarray]
    unknown: dict[str, int]  # Tokens of each split that became <unk>
    fingerprint: str  # Of the vocabulary and the ids, so the way a file was saved does not matter
    overlap: str  # Says which splits are the same, if any are

    @classmethod
    def from_index(cls, index: dict[str, Any], ids: np.ndarray) -> "Corpus":
        splits = {name: ids[slice(*index["ranges"][name])] for name in SPLITS}
        vocabulary = Vocabulary(index["words"])
        return cls(
            vocabulary, np.array(index["counts"]), splits, index["unknown"], index["fingerprint"], index["overlap"]
        )


def encode(
    sources: Mapping[str, reading.Source],
    settings: LanguageSettings,
    vocabulary: Vocabulary | None,
    out: BinaryIO,
) -> dict[str, Any]:
    """Writes int32 ids for the text of each split, and returns the index that describes them.

    Tokens are numbered as they are first seen, then renumbered in place once the counts are known.
    """
    seen: dict[str, int] = defaultdict(itertools.count().__next__)
    end_mark = seen[END]
    ranges, contents = {}, {}
    for split, name in sources.items():
        start, content = out.tell() // 4, hashlib.sha256()
        for tokens in TOKENIZERS[settings.tokens].stream(reading.blocks(name, settings.encoding, whole_lines=False)):
            numbers = np.fromiter(map(seen.__getitem__, tokens), np.int32, len(tokens)).tobytes()
            out.write(numbers)
            content.update(numbers)
            if len(seen) > MAX_DISTINCT:
                raise UserError(f"{name} has over {MAX_DISTINCT:,} distinct words. Try --tokens=char.")
        ranges[split], contents[split] = range(start, out.tell() // 4), content.digest()
        if not ranges[split]:
            raise UserError(f"{name} is empty: it has 0 words.")
    ranges = _hold_out(ranges, out, end_mark)

    seen_counts = np.zeros(len(seen), np.int64)
    for _, chunk in _chunks(out, ranges["train"]):
        np.add.at(seen_counts, chunk, 1)
    if vocabulary is None:
        by_word = dict(zip(seen, seen_counts.tolist(), strict=True))
        vocabulary = Vocabulary.from_counts(by_word, settings.vocab_size, settings.min_count)
    new_ids, is_unknown = vocabulary.encode(list(seen))

    digest = hashlib.sha256(vocabulary.to_bytes())
    unknown = dict.fromkeys(SPLITS, 0)
    for split in SPLITS:
        digest.update(split.encode())
        for position, chunk in _chunks(out, ranges[split]):
            unknown[split] += int(is_unknown[chunk].sum())
            renumbered = new_ids[chunk].tobytes()
            digest.update(renumbered)
            out.seek(4 * position)
            out.write(renumbered)
    return {
        "words": vocabulary.words,
        "counts": np.bincount(new_ids, seen_counts, len(vocabulary)).astype(int).tolist(),
        "ranges": {split: [positions.start, positions.stop] for split, positions in ranges.items()},
        "overlap": identical_splits(contents),
        "unknown": unknown,
        "fingerprint": digest.hexdigest(),
    }


def _hold_out(ranges: dict[str, range], ids: BinaryIO, end_mark: int) -> dict[str, range]:
    def line_start(earliest: int, cut: int) -> int:
        position, before = next(_chunks(ids, range(earliest, cut)))
        line_ends = np.flatnonzero(before == end_mark)
        return position + int(line_ends[-1]) + 1 if len(line_ends) else cut

    ranges = hold_out(ranges, MAX_HELD_OUT, cut_near=line_start)
    for split, positions in ranges.items():
        if not positions:
            raise UserError(f"The text has only {len(ranges['train'])} words: too few to hold out a {split} split.")
    return ranges


def _chunks(ids: BinaryIO, positions: range) -> Iterator[tuple[int, np.ndarray]]:
    for position in positions[::_CHUNK]:
        ids.seek(4 * position)
        yield position, np.frombuffer(ids.read(4 * min(_CHUNK, positions.stop - position)), np.int32)
