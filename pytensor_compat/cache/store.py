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
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

_MAGIC = b"frozen-graph cache 1\n"
_ENTRY = re.compile(r"[0-9a-f]{64}\.(graph|kernel|piece|keys)")
_UNFINISHED = re.compile(r"[0-9a-f]{32}\.writing")
_ABANDONED_AFTER_SECONDS = 600
_LIMITS = {"PYTENSOR_COMPAT_CACHE_BYTES": 2 * 1024**3, "PYTENSOR_COMPAT_CACHE_FILES": 2000}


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
    text = os.environ.get(variable, str(_LIMITS[variable])).strip()
    if not text.isdecimal() or int(text) == 0:
        raise ValueError(f"{variable} must be a positive whole number, not {text!r}")
    return int(text)


def _others_can_write(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return False  # Windows keeps permissions elsewhere.
    return status.st_uid not in (0, os.geteuid()) or bool(status.st_mode & 0o022)


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.max_bytes, self.max_files = map(_limit, _LIMITS)
        self._warned = False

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
        if len(content) + len(_MAGIC) + 32 > self.max_bytes:
            return False
        unfinished = self.folder / f"{uuid.uuid4().hex}.writing"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.check()
            with open(unfinished, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                file.write(self._header(name, content))
                file.write(content)
            os.replace(unfinished, self.folder / name)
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
        self._evict()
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

    def _evict(self) -> None:
        for file in self.files(_UNFINISHED):
            if file.used < time.time() - _ABANDONED_AFTER_SECONDS:
                _remove(file.path)
        files = self.files()
        size, count = sum(file.size for file in files), len(files)
        for file in files:
            if size <= self.max_bytes and count <= self.max_files:
                break
            _remove(file.path)
            size, count = size - file.size, count - 1

    def clear(self) -> int:
        """Remove every entry, and return how many there were."""
        entries = self.files()
        for file in (*entries, *self.files(_UNFINISHED)):
            file.path.unlink(missing_ok=True)
        return len(entries)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
