"""A corpus as release 0.1.0 read and split it, so that its stored runs go on with the same ids."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from dist_ptb.errors import UserError
from dist_ptb.system.downloads import readable_path
from dist_ptb.text import reading
from dist_ptb.text.documents import PLAIN_SUFFIXES, Documents
from dist_ptb.text.splits import find_splits, hold_out
from dist_ptb.text.spool import Spool
from dist_ptb.text.tokenizers import SpacedCharacters, Words
from dist_ptb.text.vocabulary import END

_MAX_HELD_OUT = 200_000


def find_documents(data_path: str) -> Documents:
    path = readable_path(data_path)
    files = find_splits(path, PLAIN_SUFFIXES) if path.is_dir() else {"train": path}
    return Documents({split: [file] for split, file in files.items()})


def fill(spool: Spool, sources: Mapping[str, Sequence[reading.Source]], encoding: str, tokens: str) -> None:
    """Spools each token with a space after it, to be read as a word. Missing splits are the last tokens."""
    kind = SpacedCharacters if tokens == "char" else Words
    last: deque[str] = deque(maxlen=4 * _MAX_HELD_OUT)
    ranges = dict.fromkeys(sources, range(0))

    def spaced(split: str) -> Iterator[str]:
        blocks = reading.blocks(sources[split][0], encoding, whole_lines=False, any_cr_ends_line=True)
        for found in filter(None, kind.split_stream(blocks)):
            if split == "train":
                last.extend(found)
            ranges[split] = range(len(ranges[split]) + len(found))
            yield " ".join(found) + " "

    for split, (source,) in sources.items():
        spool.add(split, {source: [spaced(split)]})
    tail, (whole,) = list(last), spool.parts["train"]
    first = len(ranges["train"]) - len(tail)

    def line_start(earliest: int, cut: int) -> int:
        return next((place for place in range(cut, earliest, -1) if tail[place - 1 - first] == END), cut)

    def offset(place: int) -> int:
        return whole.stop - sum(len(token.encode()) + 1 for token in tail[place - first :]) if place else whole.start

    for split, places in hold_out(ranges, _MAX_HELD_OUT, cut_near=line_start).items():
        if not places:
            raise UserError(f"The text has only {len(ranges['train'])} words: too few to hold out a {split} split.")
        if split == "train" or split not in sources:
            spool.parts[split] = [range(offset(places.start), offset(places.stop))]
