"""The one lookup: memory, then the folder, and only then the work itself."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from pytensor_compat.cache import memory, report

T = TypeVar("T")


class Bypass(Exception):
    """This step must take the stock path, for the reason given."""


class Found(NamedTuple, Generic[T]):
    """An entry, where it came from, and the seconds that it once took to compute."""

    entry: T
    outcome: str
    seconds: float
    remark: str = ""


def _save(name: str, kept: object) -> str:
    assert memory.store is not None
    try:
        content = pickle.dumps(kept, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return f"kept in memory only, since it does not pickle: {error}"
    memory.store.write(name, content)
    return ""


def look_up(
    name: str,
    compute: Callable[[], T],
    size: Callable[[T], int],
    portable: bool = True,
) -> Found[T]:
    """The entry of this name, which is a key's digest and a suffix such as ``.graph``.

    Parameters
    ----------
    size
        About how many bytes an entry holds in memory.
    portable
        Whether the name means the same in other processes. If not, the folder is left out.
    """
    start = time.perf_counter()
    found = _find(name, compute, size, portable)
    report.looked_up(name, found.outcome, found.seconds, time.perf_counter() - start)
    return found


def _find(
    name: str,
    compute: Callable[[], T],
    size: Callable[[T], int],
    portable: bool,
) -> Found[T]:
    store = memory.store if portable else None
    if (kept := memory.entries.get(name)) is not None:
        if store is not None and not store.touch(name):
            _save(name, kept)
        return Found(kept[0], report.HIT, kept[1])
    outcome, remark = report.DISK_HIT, ""
    if store is None or (kept := memory.load(name)) is None:
        outcome, start = report.MISS, time.perf_counter()
        kept = compute(), time.perf_counter() - start
        if store is not None:
            remark = _save(name, kept)
        elif memory.store is not None:
            remark = "kept in memory only, since an op has no canonical form"
    memory.entries.put(name, kept, size(kept[0]))
    return Found(kept[0], outcome, kept[1], remark)
