"""Sentence pairs, from line-aligned files, from tab-separated ones, or from Python."""

from pathlib import Path
from typing import Any

from dist_ptb.errors import UserError
from dist_ptb.system.downloads import readable_path
from dist_ptb.tasks.translation.settings import TranslationSettings
from dist_ptb.text.reading import Source, blocks, line_groups, name_of, normalised, suffix_of
from dist_ptb.text.splits import by_split, find_splits

Pairs = list[tuple[str, str]]
_USAGE = "--task=translate needs --data_path: a file of tab-separated pairs, or a folder with --source and --target."


def pair_files(settings: TranslationSettings) -> dict[str, tuple[Path, ...]]:
    """For each split, one tab-separated file or two aligned ones."""
    if not settings.data_path or (settings.source and settings.source == settings.target):
        raise UserError(_USAGE)
    folder = readable_path(settings.data_path)
    if not folder.is_dir():
        return {"train": (folder,)}
    suffixes = {suffix_of(path) for path in folder.glob("*")}
    if ".tsv" in suffixes and f".{settings.source.lower()}" not in suffixes:
        return {split: (path,) for split, path in find_splits(folder, (".tsv",)).items()}
    if not (settings.source and settings.target):
        raise UserError(_USAGE)
    sources, targets = (find_splits(folder, (f".{suffix.lower()}",)) for suffix in (settings.source, settings.target))
    if lonely := sources.keys() ^ targets.keys():
        raise UserError(f"{(sources | targets)[min(lonely)]} has no counterpart in the other language.")
    return {split: (sources[split], targets[split]) for split in sources}


def given_pairs(settings: TranslationSettings, data: Any = None) -> dict[str, Pairs]:
    """The splits that the user has."""
    if data is None:
        return {split: read_pairs(files, settings) for split, files in pair_files(settings).items()}
    return {split: from_python(part, settings) for split, part in by_split(data).items()}


def read_pairs(files: tuple[Source, ...], settings: TranslationSettings) -> Pairs:
    """A pair with a blank side is left out."""
    pairs = _tab_separated(files[0], settings) if len(files) == 1 else _aligned(files[0], files[1], settings)
    return [pair for pair in pairs if all(pair)]


def _tab_separated(file: Source, settings: TranslationSettings) -> Pairs:
    pairs: Pairs = []
    width, columns = 0, (0, 1)
    lines = (line for group in line_groups(file, settings.encoding) for line in group)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        cells = line.split("\t")
        if not width and len(cells) > 1:
            width, (columns, is_header) = len(cells), _columns(cells, settings, name_of(file))
            if is_header:
                continue
        if len(cells) != width and (len(cells) <= max(columns) or any(map(str.strip, cells[width:]))):
            found = f"{len(cells)} columns, and the first has {width}" if len(cells) > 1 else "no tab"
            raise UserError(f"{name_of(file)}, line {number} has {found}. Each line is a pair, separated by a tab.")
        source, target = (" ".join(cells[column].split()) for column in columns)
        pairs.append((source, target))
    always = all(side[:1] == side[-1:] == '"' for pair in pairs for side in pair)
    for place, (source, target) in enumerate(pairs):
        pairs[place] = _unquoted(source, always), _unquoted(target, always)
    return pairs


def _columns(first: list[str], settings: TranslationSettings, name: str) -> tuple[tuple[int, int], bool]:
    """The source's column and the target's, and whether the first line is a header."""
    names, wanted = [cell.strip().strip('"').casefold() for cell in first], [settings.source, settings.target]
    if all(side.isdecimal() for side in wanted):
        if not all(1 <= int(side) <= len(first) for side in wanted):
            raise UserError(f"{name} has {len(first)} columns, so --source and --target count from 1 to {len(first)}.")
        return (int(wanted[0]) - 1, int(wanted[1]) - 1), False
    for source, target in [side.casefold() for side in wanted], ("source", "target"):
        if source and target and {source, target} <= set(names):
            return (names.index(source), names.index(target)), True
    # Tatoeba's own export puts a number before each sentence.
    texts = [place for place, cell in enumerate(names) if not cell.isdecimal()] if len(first) > 2 else []
    return (texts[0], texts[1]) if len(texts) > 1 else (0, 1), False


def _unquoted(cell: str, always: bool) -> str:
    """A spreadsheet quotes a sentence that has quotation marks, and doubles those. Some programs `always` quote."""
    inner = cell[1:-1]
    is_quoted = '""' in inner and cell[0] == cell[-1] == '"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"').strip() if always or is_quoted else cell


def _aligned(source_file: Source, target_file: Source, settings: TranslationSettings) -> Pairs:
    source, target = _sentences(source_file, settings), _sentences(target_file, settings)
    if len(source) != len(target):
        raise UserError(f"{source_file} has {len(source)} lines but {target_file} has {len(target)}. They must align.")
    return list(zip(source, target, strict=True))


def tidied(sentence: str) -> str:
    return " ".join(normalised(sentence).split())


def _sentences(path: Source, settings: TranslationSettings) -> list[str]:
    text = blocks(path, settings.encoding, any_cr_ends_line=settings.legacy_text)
    lines = [" ".join(line.split()) for block in text for line in block[:-1].split("\n")]
    # Dropped before counting, since a stray blank at the end could hide a line that is missing above it.
    while lines and not lines[-1]:
        lines.pop()
    return lines


def from_python(rows: Any, settings: TranslationSettings) -> Pairs:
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
    return [pair for pair in pairs if all(pair)]
