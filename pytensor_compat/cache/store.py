"""The cache folder: one checksummed file for each entry, the least recently used going first.

There are no locks. A writer renames a finished file into place, which is atomic on network
file systems too, and any file may vanish at any time.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
import uuid
import warnings
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

MB = 10**6
_MAGIC = b"frozen-graph cache 1\n"
# Nothing writes a ".graph", but one that 0.1.0 left has to be evicted and cleared.
_ENTRY = re.compile(r"[0-9a-f]{64}\.(graph|kernel|piece|keys)")
_UNFINISHED = re.compile(r"[0-9a-f]{32}\.writing")
_ABANDONED_AFTER_SECONDS = 600
LIMITS = {"PYTENSOR_COMPAT_CACHE_BYTES": 2000 * MB, "PYTENSOR_COMPAT_CACHE_FILES": 10_000}
# Between two scans of the folder, a process adds at most one share of each limit. A scan leaves
# room for the shares of this many processes.
_SHARES, _WRITERS = 128, 8


class UnsafeCacheError(PermissionError):
    """Someone else could put code in the cache folder."""


class File(NamedTuple):
    used: float
    size: int
    path: Path


def default_folder() -> Path:
    from pytensor import config

    return Path(config.base_compiledir) / "frozen_graph"


def _limit(variable: str) -> int:
    text = os.environ.get(variable, str(LIMITS[variable])).strip()
    if not text.isdecimal() or int(text) == 0:
        raise ValueError(f"{variable} must be a positive whole number, not {text!r}")
    return int(text)


def _others_can_write(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return False  # Windows has access lists, which are not read.
    return status.st_uid not in (0, os.geteuid()) or bool(status.st_mode & 0o022)


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.max_bytes, self.max_files = map(_limit, LIMITS)
        self._warned = False
        self._unscanned: list[int] | None = None  # The sizes written since the last scan.

    def check(self) -> None:
        """Refuse a folder that cannot be trusted. One that does not exist yet is fine."""
        try:
            status = self.folder.stat()
        except OSError:
            return
        if not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError(f"the cache folder {self.folder} is a file")
        if _others_can_write(status):
            raise UnsafeCacheError(
                f"other users can write to the cache folder {self.folder}, and its entries are "
                "code that this process would run. Use a folder of your own, and `chmod go-w` it."
            )

    def read(self, name: str) -> bytes | None:
        """An entry's content, or None if it is missing or damaged."""
        path = self.folder / name
        try:
            with path.open("rb") as file:
                if _others_can_write(self.folder.stat()):
                    return None
                header, content = file.read(len(_MAGIC) + 32), file.read()
        except OSError:
            return None
        if header != self._header(name, content):
            return None
        self.touch(name)
        return content

    def touch(self, name: str) -> bool:
        """Note that an entry was used. Returns whether it is there."""
        try:
            os.utime(self.folder / name)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return True

    @staticmethod
    def _header(name: str, content: bytes) -> bytes:
        # The name is in the checksum, so that a renamed entry is a damaged one.
        checksum = sha256(name.encode())
        checksum.update(content)
        return _MAGIC + checksum.digest()

    def write(self, name: str, content: bytes) -> bool:
        """Store an entry. A failure gives one warning, and the compile goes on."""
        size = len(content) + len(_MAGIC) + 32
        if size > _after_scan(self.max_bytes):
            return False
        unfinished = self.folder / f"{uuid.uuid4().hex}.writing"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.check()
            with open(unfinished, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                file.write(self._header(name, content))
                file.write(content)
            if not _replace(unfinished, self.folder / name):
                return False
        except FileNotFoundError:
            return False  # The cache was cleared under us.
        except OSError as error:
            if not self._warned:
                self._warned = True
                warnings.warn(
                    f"cannot write to the compile cache {self.folder}: {error.strerror or error}. "
                    "Its entries are still used, but new ones are not kept.",
                    RuntimeWarning,
                    stacklevel=2,
                )
            return False
        finally:
            _remove(unfinished)
        self._keep_within_limits(size)
        return True

    def files(self, pattern: re.Pattern[str] = _ENTRY) -> list[File]:
        """Our files, the least recently used first. Others in the folder are never touched."""
        found = []
        with contextlib.suppress(OSError), os.scandir(self.folder) as listing:
            for item in listing:
                if pattern.fullmatch(item.name):
                    with contextlib.suppress(OSError):
                        status = item.stat()
                        found.append(File(status.st_mtime, status.st_size, Path(item.path)))
        return sorted(found)

    def _keep_within_limits(self, written: int) -> None:
        if (sizes := self._unscanned) is not None:
            sizes.append(written)
            if len(sizes) <= self.max_files // _SHARES and sum(sizes) <= self.max_bytes // _SHARES:
                return
        self._unscanned = []
        self._evict()

    def _evict(self) -> None:
        for file in self.files(_UNFINISHED):
            if file.used < time.time() - _ABANDONED_AFTER_SECONDS:
                _remove(file.path)
        files = self.files()
        size, count = sum(file.size for file in files), len(files)
        for file in files:
            if size <= _after_scan(self.max_bytes) and count <= _after_scan(self.max_files):
                break
            if _remove(file.path):
                size, count = size - file.size, count - 1

    def remove(self, files: Iterable[File]) -> int:
        """Remove these files, and return how many went. Windows keeps one that is open."""
        return sum(_remove(file.path) for file in files)

    def clear(self) -> int:
        """Remove every entry, and return how many went."""
        self.remove(self.files(_UNFINISHED))
        return self.remove(self.files())


def _after_scan(limit: int) -> int:
    return limit - _WRITERS * (limit // _SHARES)


def _replace(unfinished: Path, entry: Path) -> bool:
    try:
        os.replace(unfinished, entry)
    except PermissionError:
        # The folder took the unfinished file, so this is Windows, and the entry is being read.
        return False
    return True


def _remove(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return False
    return True
