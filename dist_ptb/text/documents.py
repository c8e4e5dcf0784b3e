"""The files that a corpus's path stands for, and the split that each belongs to."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dist_ptb.errors import UserError
from dist_ptb.system.downloads import readable_path
from dist_ptb.text import records
from dist_ptb.text.reading import suffix_of
from dist_ptb.text.splits import SPLITS, only_split, splits_among

PLAIN_SUFFIXES = (".txt", ".tokens", ".raw", ".text", "")
_NOT_CORPUS = re.compile(r"(readme|licen[cs]e|copying)(\.|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Documents:
    files: dict[str, list[Path]]  # For each split that the user has, with the training split first
    unread: tuple[Path, ...] = ()

    @property
    def all(self) -> list[Path]:
        return [path for paths in self.files.values() for path in paths]

    @property
    def description(self) -> str:
        """For the header, where there is more to say than the path."""
        if not self.unread:
            return f" ({len(self.all):,} files)" if len(self.all) > 1 else ""
        more = f" and {len(self.unread) - 1:,} more" if len(self.unread) > 1 else ""
        return f" ({len(self.all):,} of its files, without {self.unread[0].name}{more})"


def find_documents(data_path: str, text_field: str = "") -> Documents:
    path = readable_path(data_path)
    if path.is_dir():
        return _in_folder(path, text_field)
    if path.exists() or not re.search(r"[*?[]", str(path)):
        return Documents({"train": [path]})
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]
    files = sorted({file for match in matches for file in (_files_under(match) if match.is_dir() else [match])})
    if not files:
        raise UserError(f"No file matches {data_path}.")
    root = Path(os.path.commonpath([file.parent for file in files]))
    splits = _by_folder(root, files) or (_by_name(files) if all(splits_among(_words(f)) for f in files) else {})
    # Every match was asked for, so names mark splits only if that leaves none out.
    are_splits = "train" in splits and sum(map(len, splits.values())) == len(files)
    return Documents(_in_order(splits) if are_splits else {"train": files})


def _in_folder(folder: Path, text_field: str) -> Documents:
    found = sorted(_files_under(folder))
    files = _of_one_kind(found, text_field)
    splits = _by_folder(folder, files) or _by_name(files)
    unnamed = sorted(set(files).difference(*splits.values()))
    if splits.keys() == {"train"} and sum(map(_size, unnamed)) > sum(map(_size, splits["train"])):
        raise UserError(
            f"{splits['train'][0]} could be the training split, or one of the documents in {folder}. "
            f"Give it as --data_path, or give a glob to read them all, as in '{folder}/**/*{unnamed[0].suffix}'."
        )
    splits = {"train": unnamed} | splits
    if not splits["train"]:
        raise UserError(
            f"{folder} has no training split: no text file, or none but those held out. "
            f"For other kinds of file, give a glob, as in '{folder}/*.py'."
        )
    return Documents(_in_order(splits), tuple(sorted(set(found).difference(*splits.values()))))


def _in_order(splits: dict[str, list[Path]]) -> dict[str, list[Path]]:
    return {split: splits[split] for split in SPLITS if split in splits}


def _files_under(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UserError(f"Cannot read the folder {error.filename}: {error.strerror}.")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        is_run = {"config.json", ".lock"} <= set(names)  # A run that is saved among the documents is not one.
        if is_run or os.path.realpath(parent) in seen:
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__MACOSX")
        yield from (Path(parent, name) for name in names if name[0] != ".")


def _of_one_kind(files: list[Path], text_field: str) -> list[Path]:
    """Plain text or records, never both: a table beside some books is their catalogue."""
    files = [file for file in files if not _NOT_CORPUS.match(file.name)]
    plain = [
        file for file in files if suffix_of(file) in (*PLAIN_SUFFIXES, ".md") or splits_among([suffix_of(file)[1:]])
    ]
    tables = [file for file in files if suffix_of(file) in records.SUFFIXES]
    tables = [file for file in tables if suffix_of(file) != ".json"] or tables
    if plain and tables and not text_field and sum(map(_size, tables)) > sum(map(_size, plain)):
        raise UserError(
            f"{plain[0].parent} has both plain text and records, such as {plain[0].name} and {tables[0].name}. "
            f"Choose with a glob, as in --data_path='{tables[0].parent}/*{''.join(tables[0].suffixes[-1:])}'."
        )
    return (tables or plain) if text_field else (plain or tables)


def _by_folder(root: Path, files: list[Path]) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for file in files:
        named = [splits_among([name.lower()]) for name in file.relative_to(root).parts[:-1]]
        if split := next((found[0] for found in named if found), None):
            splits.setdefault(split, []).append(file)
    return splits


def _by_name(files: list[Path]) -> dict[str, list[Path]]:
    """A word such as "train" marks a split only where it cannot be part of a title, as in the_night_train.txt."""
    named = {file: splits_among(_words(file)) for file in files}
    is_certain = {file: bool(splits_among(file.name.lower().split("."))) or not _title(file) for file in files}
    titles: dict[str, set[str]] = {}
    for file in files:
        titles.setdefault(_title(file), set()).update(named[file])
    all_are_named = all(named.values())
    marked = [f for f in files if named[f] and (all_are_named or is_certain[f] or len(titles[_title(f)]) > 1)]

    splits: dict[str, list[Path]] = {}
    for file in marked:
        splits.setdefault(only_split(file), []).append(file)

    doubtful = {named[file][0]: file for file in files if named[file] and named[file][0] not in splits}
    kinds = doubtful.keys() | splits.keys()
    if doubtful and "train" in kinds and len(kinds) > 1:
        split, file = min(doubtful.items())
        raise UserError(
            f"{file} could be the {split} split, or one of the documents. "
            "Put each split's files in a folder named train, valid or test."
        )
    # Mikolov's archive has ptb.char.train.txt beside ptb.train.txt.
    return {split: [f for f in found if f.name == f"ptb.{split}.txt"] or found for split, found in splits.items()}


def _words(file: Path) -> list[str]:
    return re.findall(r"[^\W\d_]+", file.name.lower())


def _title(file: Path) -> str:
    """Its name without the split, the suffix and the numbers of a shard."""
    ignored = {"gz", "of", "part", suffix_of(file)[1:]}
    return " ".join(word for word in _words(file) if word not in ignored and not splits_among([word]))


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0
