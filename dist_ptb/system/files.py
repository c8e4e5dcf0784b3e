"""Folders whose files are never seen half-written, even after a power cut, and paths that stay put."""

import errno
import hashlib
import os
import stat
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dist_ptb.errors import UserError
from dist_ptb.system.object_store import StoreFolder, Url

PARTIAL = ".partial"
PRIVATE = 0o600
# Waiting will not cure these. Any other error of a disk or a file server may pass.
LASTING_ERRORS = {
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EFBIG),
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP),
}


def local_path(path: str | os.PathLike[str]) -> Path:
    if url := Url.of(path):
        raise UserError(f"{url} is a URL, which is not supported here. Give a path on this machine.")
    return Path(path).expanduser()


def location(path: str | os.PathLike[str]) -> Path | Url:
    return Url.of(path) or local_path(path)


def absolute(path: str) -> str:
    return str(Url.of(path) or os.path.abspath(local_path(path)))


def cache_folder(kind: str = "", url: str = "") -> Path:
    """The user's private cache, or the folder in it for what is kept of one URL."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dist_ptb"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not kind:
        return root
    folder = root / f"{kind}-{hashlib.sha256(url.encode()).hexdigest()[:16]}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def pinned(given: str | Path) -> Path | Url:
    """Follows a link such as runs/latest now, since the next run to start will move it."""
    path = location(given)
    return Path(os.path.realpath(path)) if os.path.islink(path) else path


def mode_within(sources: Iterable[Path | Url], folder: Path) -> int:
    """The mode for files in `folder` that lets nobody read them who cannot read all of `sources`."""
    folder = folder.resolve()
    status = folder.stat()
    group = status.st_gid if status.st_mode & stat.S_ISGID else os.getegid()
    mode = 0o666
    for source in sources:
        if isinstance(source, Url):  # Who else may read it is not known.
            return PRIVATE
        if not source.exists():
            continue
        source = source.resolve()
        # A closed folder above the source guards it too, unless it also guards the copy.
        guards = [(parent, stat.S_IXOTH) for parent in source.parents if not folder.is_relative_to(parent)]
        for path, for_others in [(source, stat.S_IROTH), *guards]:
            status = path.stat()
            if not status.st_mode & for_others:
                is_open_to_group = status.st_mode & for_others << 3 and status.st_gid == group
                mode &= 0o660 if is_open_to_group else PRIVATE
    return mode


def write_within(target: str | Path, content: bytes, sources: Iterable[Path | Url]) -> None:
    """Writes a file that the user named, no more readable than the data in it."""
    path = location(target)
    if isinstance(path, Url):
        return StoreFolder(path).write("", content)
    try:
        mode = mode_within(sources, path.parent)
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as out:
            out.write(content)
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror}.") from None


class Folder:
    """Holds the folder itself and not its name, so it follows a rename and never reaches a namesake."""

    def __init__(self, path: Path, mode: int = 0o666) -> None:
        self._path, self.mode = path, mode  # The mode is that of new files, before the umask.
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self._descriptor)

    @property
    def path(self) -> Path:
        """Where it is now."""
        with suppress(OSError):
            if os.path.samestat(self._path.stat(), os.stat(self._descriptor)):
                return self._path
        with suppress(OSError):
            return Path(os.readlink(f"/proc/self/fd/{self._descriptor}"))
        return self._path

    def open(self, name: str, how: str, buffering: int = -1) -> BinaryIO:
        def opener(path: str, flags: int) -> int:
            return os.open(path, flags, self.mode, dir_fd=self._descriptor)

        return open(name, how, buffering, opener=opener)  # type: ignore[return-value]

    def read(self, name: str) -> bytes:
        with self.open(name, "rb") as file:
            return file.read()

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as file:
            file.write(content)

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """The caller must be the only writer of `name`."""
        aside = name + PARTIAL
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(name) or ".", dir_fd=self._descriptor)
        self.remove(aside)  # One that was left behind would keep its mode.
        try:
            with self.open(aside, "w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(aside, name, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)
        finally:
            self.remove(aside)
        with self._inner(os.path.dirname(name)) as parent:
            os.fsync(parent)

    def names(self, subfolder: str = "") -> list[str]:
        try:
            with self._inner(subfolder) as descriptor:
                return os.listdir(descriptor)
        except FileNotFoundError:
            return []

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._descriptor)

    def restrict(self, name: str) -> None:
        """Takes from an older file what `mode` does not allow."""
        mode = os.stat(name, dir_fd=self._descriptor).st_mode
        if stat.S_ISREG(mode) and mode & 0o066 & ~self.mode:
            with suppress(PermissionError):  # Another user's file, or a file system without modes
                os.chmod(name, mode & self.mode, dir_fd=self._descriptor)

    @contextmanager
    def _inner(self, subfolder: str) -> Iterator[int]:
        descriptor = os.open(subfolder or ".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._descriptor)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
