"""What each compile reused, and how long it took."""

from __future__ import annotations

import contextlib
import contextvars
import logging
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import attrs

from pytensor_compat import progress
from pytensor_compat.cache import origin, usage
from pytensor_compat.cache.origin import Origin
from pytensor_compat.locks import Lock

HIT, DISK_HIT, MISS, BYPASS = "hit", "disk hit", "miss", "bypass"
WHOLE, PARTLY, ANEW = "reused", "partly reused", "compiled"
#: The activity that is a share of the others.
INNER_GRAPHS = "of which inner graphs"
_WORDS = {
    **{"kernel": "machine code", "pieces": "its pieces"},
    **{HIT: "reused", DISK_HIT: "reused from disk", MISS: "new", BYPASS: "not cached"},
}
_ACTIVITIES = {
    "rewriting": "simplifying",
    INNER_GRAPHS: "simplifying a loop or subgraph",
    "Numba": "making machine code",
}
_KEPT = 500

logger = logging.getLogger("pytensor_compat")


def printable(text: str) -> str:
    """Replace line breaks and a terminal's escape codes, which a name may hold."""
    return "".join(c if c.isprintable() else "?" for c in text)


class Cause(NamedTuple):
    """Why something was not reused, and what the user can do about it, if anything."""

    reason: str = ""
    advice: str = ""


class Step(NamedTuple):
    """What one stage of a compile did.

    Attributes
    ----------
    outcome
        `HIT`, `DISK_HIT`, `MISS` or `BYPASS` for a lookup, and any other word for other work.
    reused, made
        For the stage "pieces", how many there were of each.
    is_pending
        Whether the work waits for the function's first call.
    """

    stage: str
    outcome: str
    reason: str = ""
    advice: str = ""
    reused: int = 0
    made: int = 0
    is_pending: bool = False

    @classmethod
    def of(cls, stage: str, outcome: str, cause: Cause, **fields: Any) -> Step:
        return cls(stage, outcome, *cause, **fields)

    def __str__(self) -> str:
        return f"{self.stage}: {self.outcome}" + (f" - {self.reason}" if self.reason else "")

    def in_words(self) -> str:
        parts = self.stage, self.outcome, self.reason
        return ": ".join(_WORDS.get(part, part) for part in parts if part)


@attrs.define(eq=False)
class Record:
    """One compile. ``seconds`` grows at the first call, when machine code is made."""

    title: str
    steps: list[Step] = attrs.field(factory=list)
    seconds: dict[str, float] = attrs.field(factory=dict)
    origin: Origin = attrs.field(factory=Origin)

    @property
    def reused(self) -> bool:
        """Whether the machine code of the whole function was found."""
        return any(s.stage == "kernel" and s.outcome in (HIT, DISK_HIT) for s in self.steps)

    @property
    def verdict(self) -> str:
        """`WHOLE`, `PARTLY` or `ANEW`; or nothing, if there was no lookup."""
        if not any(s.outcome in (MISS, BYPASS) and not s.is_pending for s in self.steps):
            return WHOLE if self.reused else ""
        return PARTLY if self.reused or any(step.reused for step in self.steps) else ANEW

    @contextlib.contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """Show an activity, and add a block's time to it. No inner block is counted twice."""
        subject = f" ({self.origin.purpose})" if self.origin.purpose else ""
        start, before = time.perf_counter(), self.seconds.get(activity, 0.0)
        try:
            with progress.showing(_ACTIVITIES.get(activity, activity) + subject):
                yield
        finally:
            self.seconds[activity] = before + time.perf_counter() - start

    def __str__(self) -> str:
        steps = [f"{step}{f' (x{n})' * (n > 1)}" for step, n in Counter(self.steps).items()]
        seconds = ", ".join(f"{activity} {spent:.3f}" for activity, spent in self.seconds.items())
        lines = [self.title, *(f"  {line}" for line in steps), f"  seconds: {seconds}"]
        return "\n".join(map(printable, lines))


@attrs.define
class Totals:
    """Sums over compiles. ``steps`` counts by stage and outcome."""

    verdicts: Counter[str] = attrs.field(factory=Counter)
    steps: Counter[tuple[str, str]] = attrs.field(factory=Counter)
    pieces_reused: int = 0
    pieces_made: int = 0
    seconds: float = 0.0

    def plus(self, records: Iterable[Record]) -> Totals:
        new = attrs.evolve(self, verdicts=self.verdicts.copy(), steps=self.steps.copy())
        for record in records:
            new.verdicts[record.verdict] += 1
            for step in list(record.steps):
                new.steps[step.stage, step.outcome] += 1
                new.pieces_reused += step.reused
                new.pieces_made += step.made
            new.seconds += sum(record.seconds.values()) - record.seconds.get(INNER_GRAPHS, 0)
        return new


class _History:
    """This process's compiles. Only the latest keep their records."""

    def __init__(self) -> None:
        self._lock = Lock()
        self.reset()

    def reset(self) -> None:
        with self._lock:
            self._records: deque[Record] = deque()
            self._dropped = Totals()

    def add(self, record: Record) -> None:
        with self._lock:
            self._records.append(record)
            if len(self._records) > _KEPT:
                self._dropped = self._dropped.plus([self._records.popleft()])

    def recent(self) -> list[Record]:
        with self._lock:
            return list(self._records)

    def totals(self) -> Totals:
        with self._lock:
            return self._dropped.plus(self._records)


history = _History()
_current = contextvars.ContextVar[tuple[Record, usage.Usage] | None]("compile", default=None)


def current() -> Record | None:
    return under_way[0] if (under_way := _current.get()) else None


@contextlib.contextmanager
def compiling(title: str, resumed: Record | None = None) -> Iterator[tuple[Record, bool]]:
    """Yield the record of the compile under way, and whether this block is its outermost."""
    if (outer := current()) is not None:
        yield outer, False
        return
    record = resumed or Record(title, origin=origin.find(title))
    if resumed is None:
        history.add(record)
    where, known = record.origin, Counter(record.steps)
    used = usage.Usage(where.model, where.place, where.n_variables, time.time())
    token = _current.set((record, used))
    try:
        yield record, True
    finally:
        _current.reset(token)
        usage.log(used)
        subject = f"{where.place} {where.call}".strip(), where.purpose or record.title
        for step in Counter(record.steps) - known:
            logger.info("%s", printable(", ".join([*subject, step.in_words()])))


def looked_up(name: str, outcome: str) -> None:
    """Count one lookup of the compile under way."""
    if (under_way := _current.get()) is not None:
        under_way[1].count(name, is_hit=outcome != MISS)


class CacheInfo(NamedTuple):
    """Lookups of machine code: first for whole functions, then for their pieces.

    Each count of hits includes the disk's.
    """

    hits: int
    disk_hits: int
    misses: int
    bypasses: int
    piece_hits: int
    piece_misses: int


def cache_info() -> CacheInfo:
    """Count the machine code that was reused, made or left to PyTensor, under this install."""
    totals = history.totals()
    hits, disk_hits, *rest = (totals.steps["kernel", way] for way in (HIT, DISK_HIT, MISS, BYPASS))
    return CacheInfo._make(
        [hits + disk_hits, disk_hits, *rest, totals.pieces_reused, totals.pieces_made]
    )
