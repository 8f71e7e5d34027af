"""The folder's log of hits and misses, for each model and across runs.

A compile appends one line, without a lock. These are statistics only: a line that a network
file system or a killed process garbles is skipped, and no result depends on any.
"""

from __future__ import annotations

import contextlib
import contextvars
import json
import os
import uuid
from collections.abc import Collection, Iterable
from pathlib import Path

import attrs

from pytensor_compat.cache import memory
from pytensor_compat.cache.store import MB, Store

FILE = "usage.log"
_MOST_MODELS = 200
_MERGED_EVERY_BYTES = MB
#: False for compiles that are not the user's own work.
is_logging = contextvars.ContextVar("is_logging", default=True)


def short(name: str) -> str:
    """Enough of an entry's name to find it again."""
    return name[:12]


def _names(given: Iterable[str]) -> set[str]:
    return set(given)


@attrs.define
class Usage:
    """What one model did with the cache. ``model`` is empty for functions outside any model."""

    model: str = attrs.field(default="", converter=str)
    place: str = attrs.field(default="", converter=str)
    n_variables: int = attrs.field(default=0, converter=int)
    used: float = attrs.field(default=0.0, converter=float)
    hits: int = attrs.field(default=0, converter=int)
    misses: int = attrs.field(default=0, converter=int)
    entries: set[str] = attrs.field(factory=set, converter=_names)

    def count(self, name: str, is_hit: bool) -> None:
        self.add(Usage(hits=is_hit, misses=not is_hit, entries={short(name)}))

    def add(self, other: Usage) -> None:
        self.hits += other.hits
        self.misses += other.misses
        self.entries |= other.entries


def _append(store: Store, usages: list[Usage]) -> tuple[int, int]:
    """Returns the log's size before and after."""
    # The break comes first, so that a line which was cut short does not spoil the next.
    lines = ("\n" + json.dumps(attrs.asdict(u, recurse=False), default=sorted) for u in usages)
    path = store.folder / FILE
    with open(path, "ab", buffering=0, opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
        written = file.write("".join(lines).encode())
        return file.tell() - written, file.tell()


def _read(path: Path) -> list[Usage]:
    found = []
    with contextlib.suppress(OSError):
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):
                found.append(Usage(**json.loads(line)))
    merged: dict[str, Usage] = {}
    for usage in sorted(found, key=lambda usage: -usage.used):
        if merged.setdefault(usage.model, usage) is not usage:
            merged[usage.model].add(usage)
    return list(merged.values())


def by_model(store: Store) -> list[Usage]:
    """One total for each model, the most recently used first."""
    return _read(store.folder / FILE)


def merge(store: Store, forget: Collection[str] = ()) -> None:
    """Shorten the log to a line for each recent model. The others' counts stay in the totals."""
    # Whoever renames the log has it alone, while other processes start a new one.
    taken = store.folder / f"{uuid.uuid4().hex}.writing"
    with contextlib.suppress(OSError):
        os.rename(store.folder / FILE, taken)
        present = {short(file.path.name) for file in store.files()}
        kept: list[Usage] = []
        rest = Usage()
        for usage in _read(taken):
            usage.entries &= present
            if usage.model not in ("", *forget) and len(kept) < _MOST_MODELS:
                kept.append(usage)
            else:
                rest.add(usage)
        _append(store, [*kept, rest])
        taken.unlink()


def log(usage: Usage) -> None:
    if (store := memory.store) is None or not usage.entries or not is_logging.get():
        return
    with contextlib.suppress(OSError):
        store.check()
        before, after = _append(store, [usage])
        if before // _MERGED_EVERY_BYTES != after // _MERGED_EVERY_BYTES:
            merge(store)


def clear(store: Store) -> None:
    with contextlib.suppress(OSError):
        (store.folder / FILE).unlink()
