"""What each compile reused, and where its time went."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

import attrs

HIT, DISK_HIT, MISS, BYPASS = "hit", "disk hit", "miss", "bypass"
_KEPT = 500


class CacheInfo(NamedTuple):
    """Lookups of rewritten graphs since the shim was installed. ``hits`` has the disk's too."""

    hits: int
    disk_hits: int
    misses: int
    bypasses: int


class Step(NamedTuple):
    """One lookup: ``stage`` is "rewriting", "inner graph" or "kernel"."""

    stage: str
    outcome: str
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.stage}: {self.outcome}" + (f" - {self.reason}" if self.reason else "")


@attrs.define(eq=False)
class Record:
    """One compile. ``seconds`` grows at the first call, when Numba does its work."""

    title: str
    steps: list[Step] = attrs.field(factory=list)
    seconds: dict[str, float] = attrs.field(factory=dict)

    @property
    def reused(self) -> bool:
        return any(step.outcome in (HIT, DISK_HIT) for step in self.steps)

    @contextlib.contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """Add a block's time to an activity. No name means that an outer block has it."""
        start = time.perf_counter()
        try:
            yield
        finally:
            if activity:
                spent = time.perf_counter() - start
                self.seconds[activity] = self.seconds.get(activity, 0.0) + spent

    def __str__(self) -> str:
        steps = [
            f"{step} (x{n})" if n > 1 else str(step) for step, n in Counter(self.steps).items()
        ]
        seconds = ", ".join(f"{activity} {spent:.3f}" for activity, spent in self.seconds.items())
        lines = [self.title, *(f"  {line}" for line in steps), f"  seconds: {seconds}"]
        # A name may hold a line break or a terminal's escape code.
        return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


class Report(tuple[Record, ...]):
    """The recent compiles, oldest first. Print it."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "Nothing was compiled under the shim."


_records: deque[Record] = deque(maxlen=_KEPT)
_counts: Counter[str] = Counter()
_lock = threading.Lock()
_current = contextvars.ContextVar[Record | None]("compile", default=None)


@contextlib.contextmanager
def compiling(title: str, resumed: Record | None = None) -> Iterator[tuple[Record, bool]]:
    """Yield the record of the compile under way, and whether this block is its outermost."""
    if (outer := _current.get()) is not None:
        yield outer, False
        return
    record = resumed or Record(title)
    if resumed is None:
        _records.append(record)
    reset = _current.set(record)
    try:
        yield record, True
    finally:
        _current.reset(reset)


def count(outcome: str) -> None:
    with _lock:
        _counts[outcome] += 1


def reset() -> None:
    _records.clear()
    _counts.clear()


def cache_info() -> CacheInfo:
    """Count the graphs whose rewriting was reused, done anew, or left to the stock path."""
    return CacheInfo(
        _counts[HIT] + _counts[DISK_HIT], _counts[DISK_HIT], _counts[MISS], _counts[BYPASS]
    )


def explain() -> Report:
    """A printable record of each recent compile: what was reused, what was not and why."""
    return Report(_records)
