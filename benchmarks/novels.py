"""The 100 English Novels of the Computational Stylistics Group, whole or cut down to a size."""

import gzip
import shutil
from pathlib import Path


def excerpt(novels: Path, folder: Path, size: int) -> Path:
    """A corpus of about `size` bytes from many of the training books, with the usual validation and test books."""
    out = folder / f"novels-{size}"
    if out.exists():
        return out
    (out / "train").mkdir(parents=True)
    books = sorted((novels / "train").iterdir())
    count = min(max(size // 20_000, 2), len(books))
    for book in books[:: len(books) // count][:count]:
        text = gzip.decompress(book.read_bytes()).decode("utf-8-sig")
        start = text.index("\n", min(len(text) // 20, 20_000)) + 1  # Past the table of contents
        (out / "train" / book.stem).write_text(text[start : start + size // count].rpartition(" ")[0] + "\n")
    for split in "valid", "test":
        shutil.copytree(novels / split, out / split, copy_function=shutil.copyfile)
        (out / split).chmod(0o755)
    return out
