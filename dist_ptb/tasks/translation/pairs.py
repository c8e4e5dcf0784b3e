"""Sentence pairs, from line-aligned files or from Python."""

from pathlib import Path
from typing import Any

from dist_ptb.errors import UserError
from dist_ptb.system.files import local_path
from dist_ptb.tasks.translation.settings import TranslationSettings
from dist_ptb.text.reading import blocks, normalised
from dist_ptb.text.splits import by_split, find_splits, hold_out

Pairs = list[tuple[str, str]]
_MAX_HELD_OUT = 1000


def pair_files(settings: TranslationSettings) -> dict[str, tuple[Path, Path]]:
    if not (settings.data_path and settings.source and settings.target) or settings.source == settings.target:
        raise UserError("--task=translate needs --data_path, --source and --target, as in data/train.en and train.de.")
    folder = local_path(settings.data_path)
    sources, targets = (find_splits(folder, (f".{suffix.lower()}",)) for suffix in (settings.source, settings.target))
    if lonely := sources.keys() ^ targets.keys():
        raise UserError(f"{(sources | targets)[min(lonely)]} has no counterpart in the other language.")
    return {split: (sources[split], targets[split]) for split in sources}


def given_pairs(settings: TranslationSettings, data: Any = None) -> dict[str, Pairs]:
    """The splits that the user has. A pair with a blank side is left out."""
    if data is None:
        splits = {split: _aligned(*files, settings) for split, files in pair_files(settings).items()}
    else:
        splits = {split: _from_python(part, settings) for split, part in by_split(data).items()}
    return {split: [pair for pair in pairs if all(pair)] for split, pairs in splits.items()}


def with_held_out(splits: dict[str, Pairs]) -> dict[str, Pairs]:
    ranges = hold_out({split: range(len(pairs)) for split, pairs in splits.items()}, _MAX_HELD_OUT, least=1)
    splits = {split: splits.get(split, splits["train"])[rows.start : rows.stop] for split, rows in ranges.items()}
    for split, pairs in splits.items():
        if not pairs:
            raise UserError(f"The data gives 0 sentence pairs for the {split} split.")
    return splits


def _aligned(source_file: Path, target_file: Path, settings: TranslationSettings) -> Pairs:
    source, target = _sentences(source_file, settings), _sentences(target_file, settings)
    if len(source) != len(target):
        raise UserError(f"{source_file} has {len(source)} lines but {target_file} has {len(target)}. They must align.")
    return list(zip(source, target, strict=True))


def tidied(sentence: str) -> str:
    return " ".join(normalised(sentence).split())


def _sentences(path: Path, settings: TranslationSettings) -> list[str]:
    text = blocks(path, settings.encoding, any_cr_ends_line=settings.legacy_text)
    lines = [" ".join(line.split()) for block in text for line in block[:-1].split("\n")]
    # Dropped before counting, since a stray blank at the end could hide a line that is missing above it.
    while lines and not lines[-1]:
        lines.pop()
    return lines


def _from_python(rows: Any, settings: TranslationSettings) -> Pairs:
    """A sequence of pairs, or a DataFrame of two columns or with those that `source` and `target` name."""
    if hasattr(rows, "columns"):
        columns = [settings.source, settings.target] if settings.source or settings.target else list(rows.columns)
        if len(columns) != 2 or not set(columns) <= set(rows.columns):
            raise UserError(f"Name two of the columns {', '.join(map(str, rows.columns))} as `source` and `target`.")
        rows = rows[columns].fillna("").to_numpy().tolist()
    pairs = []
    for number, row in enumerate(rows, 1):
        if not (isinstance(row, tuple | list) and len(row) == 2 and all(isinstance(side, str) for side in row)):
            raise UserError(f"Pair {number} of the data is not two strings.")
        pairs.append((tidied(row[0]), tidied(row[1])))
    return pairs
