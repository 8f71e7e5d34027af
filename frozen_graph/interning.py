"""The weak table that makes equal structure one object."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, Self, TypeVar

import attrs

from frozen_graph.errors import FrozenGraphError

T = TypeVar("T", bound="Interned")


class _Entry(weakref.ref[Any]):
    __slots__ = ("digest",)
    digest: bytes


# Keyed by digest: a key that held a node's children would keep them alive. This is a
# WeakValueDictionary without the Python-level calls, which would double a freeze's time.
_table: dict[bytes, _Entry] = {}
# Reentrant, since the collector may run _forget in a thread that holds the lock.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    # The thread that held the lock does not exist in the child.
    os.register_at_fork(after_in_child=_renew_lock)


def _forget(entry: _Entry) -> None:
    with _lock:
        if _table.get(entry.digest) is entry:
            del _table[entry.digest]


def find_interned(digest: bytes) -> Any:
    """Return the live object with this digest, or None."""
    entry = _table.get(digest)
    return None if entry is None else entry()


def publish(digest: bytes, candidate: T) -> T:
    """Intern a finished object, or return the equal one of a thread that came first."""
    entry = _Entry(candidate, _forget)
    entry.digest = digest
    with _lock:
        rival = _table.setdefault(digest, entry)()
        if rival is not None:
            return rival
        _table[digest] = entry
    return candidate


def live_count() -> int:
    """The number of interned objects that are alive."""
    return len(_table)


class Interned:
    """Base of all that the table holds. Equality is identity, so copies are the original."""

    __slots__ = ("__weakref__",)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _refuse(self: object, name: str, value: object = None) -> NoReturn:
    raise FrozenGraphError(
        f"cannot change {name!r} of a {type(self).__name__}: it is frozen, and shared by every "
        "equal graph.\nUse pytensor_compat.thaw(graph) for a private copy that you can edit, or "
        "pytensor_compat.rewrite(outputs, rewriter), which returns an edited copy."
    )


def interned(cls: type[T]) -> type[T]:
    """Make a frozen attrs class whose ``__new__`` does all the work."""
    cls = attrs.frozen(cls, init=False, eq=False, repr=False, getstate_setstate=False)
    for method in ("__setattr__", "__delattr__"):
        setattr(cls, method, _refuse)
    return cls


allocate: Callable[..., Any] = object.__new__
assign = object.__setattr__
