"""Finds a folder's training, validation and test files by their usual names."""

import re
from pathlib import Path

from dist_ptb.errors import UserError

SPLITS = ("train", "valid", "test")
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
    found = {}
    for split in SPLITS:
        matches = [path for path in files if _is_split(path, split, suffixes)]
        # Mikolov's archive has ptb.char.train.txt beside ptb.train.txt.
        matches = [path for path in matches if path.name == f"ptb.{split}.txt"] or matches
        if len(matches) > 1:
            names = " and ".join(path.name for path in matches[:2])
            raise UserError(f"{folder} has several {split} files ({names}). Keep one.")
        if matches:
            found[split] = matches[0]
    if "train" not in found:
        raise UserError(f"{folder} has no training split: expected a file such as train{suffixes[0]}.")
    return found


def _is_split(path: Path, split: str, suffixes: tuple[str, ...]) -> bool:
    name = path.name.lower().removesuffix(".gz")
    suffix = Path(name).suffix
    if suffix[1:] in _NAMES[split]:  # As in corpus.train
        suffix = ""
    return suffix in suffixes and not _NAMES[split].isdisjoint(re.split(r"[^a-z]+", name))
