"""Bytes under keys, in a folder that only the user can write to.

A file appears whole or not at all, and starts with a checksum of its key and contents. Whatever
goes wrong with the disk, a read finds nothing and a write does not raise. The latest writes that it
refused stay in memory, so that a worker with no cache still compiles once for all its tasks.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat

from ast_xform.caching import environment
from ast_xform.caching.digests import digest

_USUAL_MEGABYTES = 256
_LEAST_SIZE = 2**15  # a file counts as this much, which also bounds their number
_SUFFIXES = (".code", ".partial")
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_room: dict[str, int] = {}  # for each folder, the bytes that may be written before it is pruned
_MOST_REFUSED = 64
_refused: dict[tuple[str, str], bytes] = {}  # by folder and key, the oldest first


def location() -> str:
    """The folder. Users who share `AST_XFORM_CACHE_DIR` each have their own inside it."""
    root = os.environ.get("AST_XFORM_CACHE_DIR")
    if not root:
        import platformdirs

        root = platformdirs.user_cache_dir("ast_xform", appauthor=False)
    return os.path.join(os.path.expanduser(root), f"user-{_user()}")


def read(key: str) -> bytes | None:
    if kept := _refused.get((location(), key)):
        return kept
    try:
        name = _name(key)
        path = os.path.join(_private_folder(), name)
        with open(path, "rb") as file:
            _require_private(os.fstat(file.fileno()))
            checksum, contents = file.read(_CHECKSUM_SIZE), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the files that were used last are kept longest
    return contents if checksum == _checksum(name, contents) else None


def write(key: str, contents: bytes) -> None:
    _refused.pop((location(), key), None)
    if not (environment.is_unchanged() and _written(key, contents)):
        _refused[location(), key] = contents
        for old in list(_refused)[:-_MOST_REFUSED]:
            del _refused[old]


def _written(key: str, contents: bytes) -> bool:
    with contextlib.suppress(OSError):
        name = _name(key)
        for folder in (os.path.dirname(location()), location()):
            os.makedirs(folder, 0o700, exist_ok=True)
        folder = _private_folder()
        partial = os.path.join(folder, f"{os.urandom(16).hex()}.partial")
        try:
            with open(partial, "xb", opener=lambda path, how: os.open(path, how, 0o600)) as file:
                file.write(_checksum(name, contents) + contents)
            os.replace(partial, os.path.join(folder, name))
        finally:
            _remove(partial)
        _room[folder] = _room.get(folder, 0) - max(len(contents), _LEAST_SIZE)
        if _room[folder] < 0:
            _prune(folder)
        return True
    return False


def clear() -> int:
    """Delete all the compiled code on disk, and count the files."""
    try:
        return sum(_remove(path) for _, _, path in _files(_private_folder()))
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _name(key: str) -> str:
    return f"{digest(environment.fingerprint(), key)}.code"


def _checksum(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest()


def _user() -> int:
    return os.geteuid() if os.name == "posix" else 0


def _require_private(status: os.stat_result) -> None:
    is_open = status.st_uid != _user() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if os.name == "posix" and is_open:
        raise PermissionError(f"other users can write to {location()}")


def _private_folder() -> str:
    _require_private(os.lstat(folder := location()))
    return folder


def _remove(path: str) -> bool:
    try:
        os.remove(path)
    except FileNotFoundError:
        return False
    return True


def _files(folder: str) -> list[tuple[int, int, str]]:
    """The time of last use, the size and the path of each."""
    found = []
    for name in os.listdir(folder):
        if name.endswith(_SUFFIXES):
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(path := os.path.join(folder, name))
                found.append((status.st_mtime_ns, max(status.st_size, _LEAST_SIZE), path))
    return found


def _limit() -> int:
    asked = os.environ.get("AST_XFORM_CACHE_MB", "")
    if asked and not asked.isdecimal():
        raise ValueError(f"AST_XFORM_CACHE_MB must be a whole number, not {asked!r}")
    return int(asked or _USUAL_MEGABYTES) * 2**20


def _prune(folder: str) -> None:
    """Keep the latest files, and leave room for more."""
    limit, total = _limit(), 0
    _room[folder] = limit // 8
    for _, size, path in sorted(_files(folder), reverse=True):
        if (total := total + size) > limit - _room[folder]:
            _remove(path)
