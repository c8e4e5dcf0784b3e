"""Files that are never seen half-written, even after a power cut, and paths that stay put."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"


def pinned(path: str | Path) -> Path:
    """Follows a link such as runs/latest now, since the next run to start will move it."""
    path = Path(path).expanduser()
    return Path(os.path.realpath(path)) if os.path.islink(path) else path


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """The caller must be the only writer of `path`."""
    aside = path.with_name(path.name + PARTIAL)
    try:
        with aside.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
