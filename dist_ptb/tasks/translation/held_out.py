"""The validation and test pairs that the user did not bring."""

import hashlib
import re

import numpy as np

from dist_ptb.errors import UserError
from dist_ptb.tasks.translation.pairs import Pairs
from dist_ptb.text.splits import HELD_OUT_SHARE, SPLITS, hold_out

_MOST = 1000
_FEW_SOURCES = 100
_PUNCTUATION = re.compile(r"[\s!-/:-@¡¿«»‘-„…。、！？]+")


def with_held_out(given: dict[str, Pairs], from_end: bool = False) -> dict[str, Pairs]:
    """Release 0.1.0 took them `from_end`."""
    splits = dict(given)
    if from_end:
        ranges = hold_out({split: range(len(pairs)) for split, pairs in given.items()}, _MOST, least=1)
        splits = {split: given.get(split, given["train"])[rows.start : rows.stop] for split, rows in ranges.items()}
    elif missing := [split for split in SPLITS if split not in given]:
        owners = _owners(given, missing)
        for owner, split in enumerate(["train", *missing]):
            splits[split] = [given["train"][row] for row in np.flatnonzero(owners == owner).tolist()]
    for split, pairs in splits.items():
        if not pairs:
            raise UserError(f"The data gives 0 sentence pairs for the {split} split.")
    return splits


def _owners(given: dict[str, Pairs], missing: list[str]) -> np.ndarray:
    """For each training pair: 0, or 1 + its place in `missing`. The sources with the lowest hashes are held out."""
    hashes, firsts, sources, counts = np.unique_all(_hashes(given["train"]))
    order = np.arange(len(hashes))
    if 0 < len(hashes) < _FEW_SOURCES:  # A split of one or two sources is like the rest only if they are typical.
        lengths = np.array([len(given["train"][row][0]) for row in firsts])
        distances = np.abs(lengths - np.median(lengths))
        order = np.argsort(distances > np.quantile(distances, 0.25), kind="stable")
    size = min(max(int(len(sources) * HELD_OUT_SHARE), 1), _MOST)
    others = _hashes([pair for split, pairs in given.items() if split != "train" for pair in pairs])
    # One source with very many translations would be most of a split.
    is_free = (counts <= max(size // 4, np.median(counts) if len(counts) else 0)) & ~np.isin(hashes, others)
    owners = np.zeros(len(hashes), int)
    for owner in range(len(missing), 0, -1):
        free = order[(is_free & (owners == 0))[order]]
        owners[free[: np.cumsum(counts[free]).searchsorted(size) + 1]] = owner
    return owners[sources]


def _hashes(pairs: Pairs) -> np.ndarray:
    """Sources that differ only in case, spacing or punctuation are one."""
    plain = (_PUNCTUATION.sub("", source).casefold() or source for source, _ in pairs)
    digests = (hashlib.blake2b(source.encode(), digest_size=8).digest() for source in plain)
    return np.fromiter((int.from_bytes(digest) for digest in digests), np.uint64, len(pairs))
