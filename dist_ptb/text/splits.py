"""Training, validation and test splits: finding their files by the usual names, and holding out missing ones."""

import itertools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dist_ptb.errors import UserError
from dist_ptb.text.reading import suffix_of

SPLITS = ("train", "valid", "test")
HELD_OUT_SHARE = 0.05
_NAMES = {
    "train": {"train", "training"},
    "valid": {"valid", "validation", "val", "dev"},
    "test": {"test", "testing"},
}


def find_splits(folder: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    """The files that have a split's name among the words of their own, and one of `suffixes`."""
    try:
        files = sorted(path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    named = [path for path in files if _has_suffix(path, suffixes) and _splits_named(path)]
    found = {}
    for split in SPLITS:
        matches = [path for path in named if split in _splits_named(path)]
        # Mikolov's archive has ptb.char.train.txt beside ptb.train.txt.
        matches = [path for path in matches if path.name == f"ptb.{split}.txt"] or matches
        if len(matches) > 1:
            names = " and ".join(path.name for path in matches[:2])
            raise UserError(f"{folder} has several {split} files ({names}). Keep one.")
        if matches:
            found[only_split(matches[0])] = matches[0]
    if "train" not in found:
        raise UserError(f"{folder} has no training split: expected a file such as train{suffixes[0]}.")
    return found


def by_split(data: Any) -> dict[str, Any]:
    """Data given from Python: the training split alone, or a dictionary of splits."""
    if not isinstance(data, Mapping):
        return {"train": data}
    if "train" not in data or data.keys() - set(SPLITS):
        raise UserError(f"The data's keys are {', '.join(map(str, data))}. Give train, and perhaps valid and test.")
    return {split: data[split] for split in SPLITS if split in data}


def hold_out(
    ranges: Mapping[str, range], most: int, least: int = 0, cut_near: Callable[[int, int], int] = lambda _, at: at
) -> dict[str, range]:
    """Takes each missing split from the end of the training range, test last.

    `cut_near(earliest, at)` may move a cut back to a better place.
    """
    ranges = dict(ranges)
    size = min(max(int(len(ranges["train"]) * HELD_OUT_SHARE), least), most)
    for split in "test", "valid":
        if split not in ranges:
            start, stop = ranges["train"].start, ranges["train"].stop
            cut = max(cut_near(stop - 2 * size, stop - size), start) if size else stop
            ranges["train"], ranges[split] = range(start, cut), range(cut, stop)
    return ranges


def identical_splits(contents: Mapping[str, object]) -> str:
    """The reason to refuse splits of which two are the same, or nothing."""
    for first, second in itertools.combinations(contents, 2):
        if contents[first] == contents[second]:
            return shared_text(first, second)
    return ""


def shared_text(first: str, second: str) -> str:
    return (
        f"The {first} and {second} splits hold the same text, so the {second} figures would mislead. "
        f"Remove the {second} split's file, and one is held out from the training text."
    )


def splits_among(words: list[str]) -> list[str]:
    return [split for split in SPLITS if not _NAMES[split].isdisjoint(words)]


def only_split(path: Path) -> str:
    split, *others = _splits_named(path)
    if others:
        raise UserError(f"{path} could be the {split} or the {others[0]} split. Rename it, as in {split}{path.suffix}.")
    return split


def _splits_named(path: Path) -> list[str]:
    # In dev_forum.train.txt, the word that stands alone between dots is the split, and the other is the corpus's name.
    name = path.name.lower()
    return splits_among(name.split(".")) or splits_among(re.split(r"[^a-z]+", name))


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    suffix = suffix_of(path)
    return ("" if splits_among([suffix[1:]]) else suffix) in suffixes  # As in corpus.train
