"""What each compile reused, and where its time went."""

from __future__ import annotations

import contextlib
import contextvars
import logging
import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

import attrs

from pytensor_compat.cache import memory, origin, usage
from pytensor_compat.cache.origin import Origin
from pytensor_compat.locks import Lock

HIT, DISK_HIT, MISS, BYPASS = "hit", "disk hit", "miss", "bypass"
WHOLE, PARTLY, ANEW = "reused", "partly reused", "compiled"
STAGES = {
    "graph": "formula",
    "inner graph": "a loop or subgraph",
    "kernel": "machine code",
    "pieces": "pieces of machine code",
}
_OUTCOMES = {HIT: "reused", DISK_HIT: "reused from disk", MISS: "new", BYPASS: "not cached"}
_KEPT = 500

logger = logging.getLogger("pytensor_compat")


def printable(text: str) -> str:
    """A name may hold a line break or a terminal's escape code."""
    return "".join(c if c.isprintable() else "?" for c in text)


class _Rewritings(NamedTuple):
    hits: int
    disk_hits: int
    misses: int
    bypasses: int


class CacheInfo(_Rewritings):
    """Lookups since the shim was installed. Each count of hits includes the disk's.

    As a tuple it is the four counts for rewriting. The other fields are read by name.
    """

    kernel_hits: int = 0
    kernel_disk_hits: int = 0
    kernel_misses: int = 0
    kernel_bypasses: int = 0
    piece_hits: int = 0
    piece_misses: int = 0
    seconds_saved: float = 0.0

    def __repr__(self) -> str:
        fields = {**self._asdict(), **vars(self)}
        return f"CacheInfo({', '.join(f'{name}={value}' for name, value in fields.items())})"


class Step(NamedTuple):
    """One lookup. ``stage`` is "rewriting", "verify" or a key of `STAGES`."""

    stage: str
    outcome: str
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.stage}: {self.outcome}" + (f" - {self.reason}" if self.reason else "")

    def in_words(self) -> str:
        if self.stage == "pieces":
            return f"{STAGES[self.stage]}: {self.reason}"
        words = (STAGES.get(self.stage, self.stage), _OUTCOMES.get(self.outcome, self.outcome))
        return ": ".join(filter(None, (*words, self.reason)))


@attrs.define(eq=False)
class Record:
    """One compile. ``seconds`` grows at the first call, when Numba does its work."""

    title: str
    steps: list[Step] = attrs.field(factory=list)
    seconds: dict[str, float] = attrs.field(factory=dict)
    origin: Origin = attrs.field(factory=Origin)
    seconds_saved: float = 0.0
    #: For each kind of lookup, why the model's first one missed. The others have the same cause.
    causes: dict[str, str] = attrs.field(factory=dict, repr=False)

    @property
    def reused(self) -> bool:
        return any(step.outcome in (HIT, DISK_HIT) for step in self.steps)

    @property
    def verdict(self) -> str:
        """`WHOLE`, `PARTLY` or `ANEW`; or nothing, if there was no lookup."""
        if not any(step.outcome in (MISS, BYPASS) for step in self.steps):
            return WHOLE if self.reused else ""
        return PARTLY if self.reused else ANEW

    @property
    def subject(self) -> str:
        return self.origin.purpose or self.title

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
        return "\n".join(map(printable, lines))


class Totals(NamedTuple):
    """Compiles by their verdict, and steps by their stage and outcome."""

    verdicts: Counter[str]
    steps: Counter[tuple[str, str]]

    def add(self, record: Record) -> None:
        self.verdicts[record.verdict] += 1
        self.steps.update(step[:2] for step in list(record.steps))


class _History:
    """All that is known of this process's compiles. Only the latest keep their records."""

    def __init__(self) -> None:
        self.logs_usage = True
        self.lock = Lock()
        self.reset()

    @contextlib.contextmanager
    def unlogged(self) -> Iterator[None]:
        """Keep a block out of the folder's statistics, which are about the user's own work."""
        before, self.logs_usage = self.logs_usage, False
        try:
            yield
        finally:
            self.logs_usage = before

    def reset(self) -> None:
        with self.lock:
            self.records: deque[Record] = deque()
            self.dropped = Totals(Counter(), Counter())
            self.rewritings: Counter[str] = Counter()
            self.pieces: Counter[str] = Counter()
            self.seconds_saved = 0.0

    def add(self, record: Record) -> None:
        with self.lock:
            self.records.append(record)
            if len(self.records) > _KEPT:
                self.dropped.add(self.records.popleft())

    def recent(self) -> list[Record]:
        with self.lock:
            return list(self.records)

    def totals(self) -> Totals:
        with self.lock:
            totals = Totals(self.dropped.verdicts.copy(), self.dropped.steps.copy())
            for record in self.records:
                totals.add(record)
        return totals


class _Use(NamedTuple):
    name: str
    outcome: str
    seconds_saved: float


history = _History()
reset = history.reset
_current = contextvars.ContextVar[tuple[Record, list[_Use]] | None]("compile", default=None)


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
    uses: list[_Use] = []
    known = Counter(record.steps)
    token = _current.set((record, uses))
    try:
        yield record, True
    finally:
        _current.reset(token)
        record.seconds_saved += _settle(uses, record.origin)
        if logger.isEnabledFor(logging.INFO):
            where = " ".join(filter(None, (record.origin.place, record.origin.call)))
            for step, n in (Counter(record.steps) - known).items():
                times = f" (x{n})" if n > 1 else ""
                logger.info("%s", printable(f"{where}, {record.subject}, {step.in_words()}{times}"))


def _settle(uses: list[_Use], where: Origin) -> float:
    """Add some lookups to this process's counts and the folder's. Returns the seconds saved."""
    saved = sum(use.seconds_saved for use in uses)
    with history.lock:
        history.seconds_saved += saved
        history.pieces.update(use.outcome for use in uses if use.name.endswith(".piece"))
    if uses and history.logs_usage and (store := memory.store) is not None:
        misses = sum(use.outcome == MISS for use in uses)
        entries = {usage.short(use.name) for use in uses}
        about = (where.model, where.place, where.n_variables) if where.model else ("", "", 0)
        counts = (len(uses) - misses, misses, saved)
        usage.log(store, usage.Usage(*about, time.time(), *counts, entries))
    return saved


def looked_up(name: str, outcome: str, once_took: float, took: float) -> None:
    """Count one lookup.

    Only a hit saves time, and a hit makes no lookups of its own, so none is counted twice.
    """
    use = _Use(name, outcome, 0.0 if outcome == MISS else max(once_took - took, 0.0))
    if (under_way := _current.get()) is None:
        _settle([use], Origin())
    else:
        under_way[1].append(use)


def count(outcome: str) -> None:
    with history.lock:
        history.rewritings[outcome] += 1


def _four(counts: Counter[str]) -> tuple[int, int, int, int]:
    return counts[HIT] + counts[DISK_HIT], counts[DISK_HIT], counts[MISS], counts[BYPASS]


def cache_info() -> CacheInfo:
    """Count what was reused, done anew or left to PyTensor, and the seconds that this saved."""
    steps = history.totals().steps
    kernels = Counter({outcome: steps["kernel", outcome] for outcome in _OUTCOMES})
    info = CacheInfo(*_four(history.rewritings))
    info.kernel_hits, info.kernel_disk_hits, info.kernel_misses, info.kernel_bypasses = _four(
        kernels
    )
    info.piece_hits, _, info.piece_misses, _ = _four(history.pieces)
    info.seconds_saved = round(history.seconds_saved, 3)
    return info
