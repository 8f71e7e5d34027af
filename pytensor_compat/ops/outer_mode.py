"""The rewrites that a user named in a mode, carried to the compiles of inner graphs."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from pytensor_compat.upstream.attributes import rewrites_of

# Tags that pick a level or a backend. An inner compile makes those choices for itself.
_LEVELS = frozenset(
    "fast_compile fast_run jax merge minimum_compile mlx numba py_only pytorch".split()
)


class NamedRewrites(NamedTuple):
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    extra: tuple[Any, ...]

    def added_to(self, query: RewriteDatabaseQuery) -> RewriteDatabaseQuery:
        extra = [pair for pair in self.extra if pair not in query.extra_rewrites]
        return query.including(*self.include).excluding(*self.exclude).register(*extra)


def named_in(mode: Mode | None) -> NamedRewrites | None:
    """What ``including``, ``excluding`` and ``register`` added to a mode, if anything."""
    query = rewrites_of(mode)
    if mode is None or not isinstance(query, RewriteDatabaseQuery):
        return None
    named = NamedRewrites(
        tuple(tag for tag in query.include if tag not in _LEVELS),
        tuple(tag for tag in query.exclude if tag not in mode.linker.incompatible_rewrites),
        tuple(query.extra_rewrites),
    )
    return named if any(named) else None


_inherited = contextvars.ContextVar[NamedRewrites | None]("inherited", default=None)


def current() -> NamedRewrites | None:
    return _inherited.get()


@contextlib.contextmanager
def inherited(named: NamedRewrites | None) -> Iterator[None]:
    """Within this block, every compile is that of an inner graph, and gets ``named`` too."""
    outer = current()
    if named and outer:
        merged = [
            (*a, *(item for item in b if item not in a)) for a, b in zip(outer, named, strict=True)
        ]
        named = NamedRewrites(*merged)
    reset = _inherited.set(named or outer)
    try:
        yield
    finally:
        _inherited.reset(reset)
