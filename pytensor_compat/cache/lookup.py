"""The one lookup: memory, then the folder, and only then the work itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from pytensor_compat.cache import memory, report

T = TypeVar("T")


class Bypass(Exception):
    """This step must take the stock path. The arguments are those of a `report.Cause`."""

    @property
    def cause(self) -> report.Cause:
        return report.Cause(*self.args)


class Found(NamedTuple, Generic[T]):
    """An entry, and where it came from."""

    entry: T
    outcome: str


def look_up(
    name: str, compute: Callable[[], T], size: Callable[[T], int], portable: bool = True
) -> Found[T]:
    """The entry of this name, which is a key's digest and a suffix such as ``.kernel``.

    Parameters
    ----------
    size
        About how many bytes an entry holds in memory.
    portable
        Whether the name means the same in other processes. If not, the folder is left out.
    """
    store = memory.store if portable else None
    if (kept := memory.entries.get(name)) is not None:
        outcome = report.HIT
    elif store is not None and (kept := memory.load(name)) is not None:
        outcome = report.DISK_HIT
    else:
        outcome, kept = report.MISS, (compute(),)  # In a tuple, since an entry may be None.
    entry = kept[0]
    if outcome != report.HIT:
        memory.entries.put(name, kept, size(entry))
    if store is not None and outcome != report.DISK_HIT:
        if outcome == report.MISS or not store.touch(name):
            memory.save(name, kept)
    report.looked_up(name, outcome)
    return Found(entry, outcome)
