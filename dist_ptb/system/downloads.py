"""Data in an object store is read from a copy in the cache, which all of a host's workers share."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock

from dist_ptb.errors import UserError
from dist_ptb.system.files import PRIVATE, Folder, cache_folder, local_path
from dist_ptb.system.object_store import StoreFolder, Url


def readable_path(path: str | os.PathLike[str]) -> Path:
    """A file, a folder or a glob on this machine. Objects are fetched only if they have changed."""
    url = Url.of(path)
    if url is None:
        return local_path(path)
    try:
        root = cache_folder("downloads", url)
        with FileLock(root / "lock", mode=PRIVATE):
            _refresh(url, root)
    except OSError as error:
        raise UserError(f"Cannot copy {url} to the cache: {error.strerror}. Set XDG_CACHE_HOME.") from None
    return root / "objects" / url.key


def _refresh(url: Url, root: Path) -> None:
    store = StoreFolder(Url(re.sub(r"/[^/]*[*?[].*", "", url) if re.search(r"[*?[]", url.key) else url))
    if "://" not in store.path:
        raise UserError(f"{url} has a pattern in its bucket's name.")
    listed = store.versions()
    if store.path != url:
        listed = {name: x for name, x in listed.items() if _is_wanted(PurePosixPath(store.path.key, name), url.key)}
    listed = listed if listed.keys() == {""} else {name: x for name, x in listed.items() if name}
    if not listed:
        raise UserError(f"There is nothing at {url}.")
    index, held = Folder(root, PRIVATE), {}
    with suppress(FileNotFoundError, ValueError):
        held = json.loads(index.read("versions.json"))
    copy = root / "objects" / store.path.key
    changed = {name: copy / name for name, x in listed.items() if held.get(name) != x or not (copy / name).exists()}
    wanted = {copy / name for name in listed}
    for file in (root / "objects").rglob("*"):
        if file.is_file() and file not in wanted:
            file.unlink()
    if changed:
        index.write(
            "versions.json", json.dumps({name: x for name, x in listed.items() if name not in changed}).encode()
        )
        store.download(changed)
        index.write("versions.json", json.dumps(listed).encode())


def _is_wanted(key: PurePosixPath, pattern: str) -> bool:
    """A folder that matches is wanted whole, and a name such as notes[1].txt may be meant as it is."""
    return any(str(path) == pattern or path.full_match(pattern) for path in (key, *key.parents))
