"""Folders in S3 and Google Cloud Storage, through fsspec. Its clients find their own credentials."""

import errno
import functools
import logging
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dist_ptb.errors import TemporaryFailure, UserError

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}  # For each scheme, the extra that brings its client
_URL = re.compile(r"([a-z][a-z0-9+.-]+):/+(.*)", re.IGNORECASE | re.DOTALL)  # `Path` turns two slashes into one.
_CREDENTIALS = re.compile(r"^[^/]*[@:]|\?[\w-]+=")
_VERSION_FIELDS = ("size", "ETag", "LastModified", "generation", "md5Hash")


class Url(str):
    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> Url | None:
        """None for a local path."""
        if not (found := _URL.fullmatch(os.fspath(path))):
            return None
        scheme, rest = found[1].lower(), found[2].rstrip("/")
        if scheme not in _EXTRAS:  # The rest of a URL is never printed, since it may hold a password.
            raise UserError(f"A {scheme}:// URL is not supported. Give a path on this machine, or in s3:// or gs://.")
        if _CREDENTIALS.search(rest):
            raise UserError(
                f"Give a URL as {scheme}://BUCKET/PATH, and any credentials or endpoint in the environment."
            )
        if {"", ".", ".."} & set(rest.split("/")):
            raise UserError(f"{path} is not of the form {scheme}://BUCKET/PATH.")
        return cls(f"{scheme}://{rest}")

    @property
    def scheme(self) -> str:
        return self.partition("://")[0]

    @property
    def key(self) -> str:
        """With its bucket first."""
        return self.partition("://")[2]

    def __truediv__(self, name: str) -> Url:
        return Url(f"{self}/{name}") if name else self


class StoreFolder:
    """The objects under a URL. A store shows an object only once it has all of it."""

    def __init__(self, path: Url) -> None:
        self.path = path

    def read(self, name: str) -> bytes:
        with self._client() as client:
            return bytes(client.cat_file(self.path / name))

    def write(self, name: str, content: bytes) -> None:
        try:
            with self._client() as client:
                client.pipe_file(self.path / name, content)
        except FileNotFoundError:
            raise UserError(f"Cannot write to {self.path}: there is no such bucket.") from None

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError), self._client() as client:
            client.rm_file(self.path / name)

    def names(self, subfolder: str = "") -> list[str]:
        with suppress(FileNotFoundError), self._client() as client:
            keys = client.ls(self.path / subfolder, detail=False)
            names = (key.removeprefix((self.path / subfolder).key).strip("/") for key in keys)
            return [name for name in names if name]
        return []

    def versions(self) -> dict[str, str]:
        """Each object at any depth, with a text that changes when it does. "" is the one at the URL itself."""
        with suppress(FileNotFoundError), self._client() as client:
            found = client.find(self.path, detail=True)
            return {
                key.removeprefix(self.path.key).lstrip("/"): repr([about.get(field) for field in _VERSION_FIELDS])
                for key, about in found.items()
                if about["type"] == "file" and not {"", ".", ".."} & set(key.split("/"))
            }
        return {}

    def download(self, targets: dict[str, Path]) -> None:
        """Several at a time, each to its file."""

        def fetch(name: str) -> None:
            targets[name].parent.mkdir(parents=True, exist_ok=True)
            with self._client() as client:
                client.get_file(self.path / name, str(targets[name]))

        with ThreadPoolExecutor(16) as threads:
            list(threads.map(fetch, targets))

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """The clients retry by themselves. Their messages are left out, since some quote the request."""
        try:
            yield _client(self.path.scheme)
        except ImportError:
            extra = _EXTRAS[self.path.scheme]
            remedy = f'`uv sync --extra {extra}` or `pip install ".[{extra}]"`'
            raise UserError(f"{self.path} needs the {extra} extra. Install it with {remedy}.") from None
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such object") from None
        except Exception as error:
            kind = type(error).__name__
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):  # Of a download
                raise
            if isinstance(error, PermissionError) or "Credential" in kind or _is_forbidden(error):
                raise UserError(f"The store refuses access to {self.path} ({kind}). Check your credentials.") from None
            raise TemporaryFailure(f"The store of {self.path} does not answer, or fails ({kind}).") from None


def _is_forbidden(error: Exception) -> bool:
    """As gcsfs reports it."""
    return getattr(error, "code", None) == 401 or str(error).startswith("Forbidden")


@functools.cache
def _client(scheme: str) -> Any:
    import fsspec

    logging.getLogger("gcsfs").addHandler(logging.NullHandler())  # It logs a traceback for each error that it raises.
    return fsspec.filesystem(scheme, use_listings_cache=False)
