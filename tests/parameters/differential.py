"""Compare the shim with stock PyTensor on random small graphs.

    python -m tests.parameters.differential --seed 0 --first 0 --count 20000 --numba-every 500

Each graph is compiled by stock and by the shim, for Numba after other data have filled the
cache. The two must agree on the graph at the cut, and on each value and error, unless one of our
fixes accounts for the difference. Anything else is shrunk and printed, and the exit status is 1.
"""

import argparse
import contextlib
import gc
import itertools
import logging
import re
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytensor
from pytensor.compile.mode import get_mode
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle

import pytensor_compat as pc
from pytensor_compat.cache import memory
from tests.parameters import cut
from tests.parameters import differential_graphs as graphs
from tests.support import PY

#: Relative, with no absolute part: a lost stabilization often turns 1e-20 into 0.
ROUNDING = {"float64": 1e-10, "float32": 1e-4, "float16": 1e-2}
#: Cases for each switch between stock and the shim.
BATCH = 25
#: One case in so many reads its warm cache back from a folder.
#: CPU seconds for one compile. On some graphs, stock's rewriting never ends.
PATIENCE = 20
#: Numba checks no index, with or without the shim, so a wrong length may end the process.
UNCHECKED = re.compile(r"\[|A|loop|each|dot|matrices")


class Failure(NamedTuple):
    kind: str
    point: int
    expected: object
    got: object


@contextlib.contextmanager
def quiet():
    """As a user runs: a rewrite that fails is skipped."""
    flags = {"on_opt_error": "warn", "on_shape_error": "warn", "mode": PY, "cxx": ""}
    with (
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
        pytensor.config.change_flags(**flags),
    ):
        warnings.simplefilter("ignore")
        logging.disable(logging.CRITICAL)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)


def attempt(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        return error.with_traceback(None)


class Endless(BaseException):
    """No Exception, which PyTensor would swallow."""


def compiled(*graph, mode):
    def give_up(*_):
        raise Endless

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE, 1)  # Again each second, if it is swallowed.
    try:
        return pytensor.function(*graph, mode=mode, on_unused_input="ignore")
    except Endless:
        raise TimeoutError("compiling does not end") from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def failed(result):
    return isinstance(result, Exception)


class Run:
    """One compile of a case, and its result or error at each point."""

    def __init__(self, case, mode, data=None):
        self.case, self.digest, recorder = case, None, cut.Recorder()
        self.graph = attempt(graphs.build, graphs.spell(case.tree), data or case.data, case.static)
        self.function = self.graph
        if not failed(self.graph):
            self.function = attempt(compiled, *self.graph, mode=recorder.added_to(get_mode(mode)))
        if not failed(self.function):
            self.digest = recorder.digests[self.function.maker.fgraph]
        if data is None:
            self.results = [self.at(point) for point in case.points]
        elif mode == "NUMBA":
            self.at(np.ones((2, data.n)))  # Kernels wait for the first call.

    def at(self, point):
        if failed(self.function):
            return self.function
        return attempt(lambda: np.array(self.function(*point.copy())))

    def rounding(self):
        computed = [v for v in ancestors(self.graph[1:]) if v.owner]
        dtypes = [getattr(v, "dtype", "") for v in computed if type(v.owner.op) is not DimShuffle]
        return max(ROUNDING.get(dtype, ROUNDING["float64"]) for dtype in dtypes or [""])

    def noise(self, point):
        """How far the last digits of the inputs move the result: what cancellation costs."""
        r, here, moves = np.random.default_rng(0), self.at(point), [0]
        for _ in range(12):
            step = self.rounding() * 1e-4 * r.uniform(-1, 1, point.shape)
            there = self.at(point * (1 + step))
            if not failed(there) and there.shape == here.shape:
                moves.append(np.nan_to_num(abs(there.astype(float) - here), posinf=0))
        return 4 * np.max(np.broadcast_arrays(*moves), axis=0)


def apart(first, second, rounding):
    if first.dtype.kind != "f":
        return first != second
    # Below the smallest normal number, digits are lost in any order of operations.
    floor = np.finfo(first.dtype).tiny
    return ~np.isclose(second, first, rtol=rounding, atol=floor, equal_nan=True)


def difference(stock, want, got, point):
    """How ``got`` differs from stock's ``want`` by more than rounding, if it does."""
    if failed(want) or failed(got):
        return (
            None if failed(want) and failed(got) else "error lost" if failed(want) else "new error"
        )
    if want.dtype != got.dtype or want.shape != got.shape:
        return "dtype" if want.shape == got.shape else "shape"
    if not apart(want, got, ROUNDING["float64"]).any():
        return None
    within_noise = abs(got - want.astype(float)) <= stock.noise(point)
    return "value" if (apart(want, got, stock.rounding()) & ~within_noise).any() else None


def reused_anything(seen):
    records = itertools.takewhile(lambda record: record is not seen, reversed(pc.explain()))
    return any("hit" in step.outcome for record in records for step in record.steps)


def under_shim(case, mode, cache, counts):
    """``cache`` is "empty", or "folder" if other data are to leave their entries in one."""
    with contextlib.ExitStack() as stack:
        if cache == "folder":
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(pc.installed(cache=folder))
            memory.clear_memory()
            Run(case, mode, case.other)
        memory.clear_memory()
        seen = pc.explain()[-1] if pc.explain() else None
        run = Run(case, mode)
        counts["hits on entries of other data"] += cache != "empty" and reused_anything(seen)
        return run


def against_differences(run):
    """A gradient beside the central difference of its cost, along one direction."""
    text, point = graphs.spell(run.case.tree), run.case.points[0]
    if (cost := graphs.cost_of(text)) is None or failed(gradient := run.results[0]):
        return None
    value = Run(run.case._replace(tree=(cost,), points=[]), PY)
    step = np.zeros_like(point)
    step[0] = np.random.default_rng(0).normal(size=len(point[0])) * 1e-6
    above, below = value.at(point + step), value.at(point - step)
    expected, got = (above - below) / 2, gradient @ step[0]
    allowed = 1e-5 * (abs(gradient) @ abs(step[0])) + 1e-13 * (1 + abs(above))
    return (
        Failure("finite differences", 0, expected, got) if abs(got - expected) > allowed else None
    )


def failures(stock, ours):
    found = {}
    if stock.digest != ours.digest:
        found["graph at the cut"] = Failure(
            "graph at the cut", 0, stock.results[0], ours.results[0]
        )
    for at, (want, got) in enumerate(zip(stock.results, ours.results, strict=True)):
        if kind := difference(stock, want, got, stock.case.points[at]):
            found.setdefault(kind, Failure(kind, at, want, got))
    return found


def unexplained(job, stock, found, counts):
    """The failures, unless a fix is their cause, or stock differs from itself."""
    case, mode, cache = job
    if "graph at the cut" in found and any(
        Run(case, mode).digest != stock.digest for _ in range(8)
    ):
        counts["that stock simplifies in more than one way"] += 1
        return {}
    names = cut.fixes_behind(lambda: failures(stock, under_shim(case, mode, cache, Counter())))
    counts.update(f"changed by the {name}" for name in names or ())
    return {} if names else found


def compare(jobs, counts):
    """For each job, which is a case with its mode and its cache: its failures by kind."""
    stocks, found = [Run(case, mode) for case, mode, _ in jobs], []
    with pc.installed():
        runs = [
            None
            if failed(stock.graph) or isinstance(stock.function, TimeoutError)
            else under_shim(*job, counts)
            for job, stock in zip(jobs, stocks, strict=True)
        ]
        gradients = [run and against_differences(run) for run in runs]
    for job, stock, run, gradient in zip(jobs, stocks, runs, gradients, strict=True):
        own = failures(stock, run) if run else {}
        own = own and unexplained(job, stock, own, counts)
        found.append(own | ({gradient.kind: gradient} if gradient else {}))
        if run:
            counts["graphs"] += 1
            counts["through Numba"] += job[1] == "NUMBA"
            counts["checked against finite differences"] += bool(
                graphs.cost_of(graphs.spell(run.case.tree))
            )
    return found


def shrunk(job, failure):
    case, *rest = job
    for tree in graphs.smaller(case.tree):
        smaller = (case._replace(tree=tree), *rest)
        if again := compare([smaller], Counter())[0].get(failure.kind):
            return shrunk(smaller, again)
    return job, failure


def described(number, job, failure):
    (case, mode, _), (kind, at, want, got) = job, failure
    text, where = graphs.spell(case.tree), ""
    if not (failed(want) or failed(got)) and want.shape == got.shape and want.size:
        gap = np.nan_to_num(abs(got / want.astype(float) - 1), nan=np.inf)
        entry = np.argmax(apart(want, got, 1e-12) * (np.minimum(gap, 1) + 1 + np.isfinite(want)))
        want, got = want.flat[entry], got.flat[entry]
        where = f" x={case.points[at][0][entry % case.data.n]:.3g}"

    def shown(data):
        values = {letter: data[letter] for letter in graphs.letters(text)}
        return {k: data.kinds[k] if np.ndim(v) else v for k, v in values.items()}

    def brief(result):
        return (
            repr(result).partition("\\n")[0][:120]
            if failed(result) or not np.ndim(result)
            else result.shape
        )

    return (
        f"#{number} {kind}: {text} {shown(case.data)} n={case.data.n}"
        f"{' static' * case.static}{' NUMBA' * (mode == 'NUMBA')} point {at}{where}: "
        f"{brief(want)} became {brief(got)}"
    )


def new_job(seed, number, numba_every):
    case = graphs.new_case(seed, number)
    if not numba_every or number % numba_every:
        return case, PY, "empty"
    for data in (case.data, case.other):
        data.kinds["i"] = data.kinds["i"].replace("out of range", "negative")
    if UNCHECKED.search(graphs.spell(case.tree)):
        case.points.pop()
    return case, "NUMBA", "folder"


def search(seed, numbers, counts, numba_every=0, shrink=True):
    """Yield a line for each difference."""
    numbers = iter(numbers)
    while batch := list(itertools.islice(numbers, BATCH)):
        jobs = [new_job(seed, number, numba_every) for number in batch]
        with quiet():
            lines = [
                described(number, *(shrunk(job, failure) if shrink else (job, failure)))
                for number, job, found in zip(batch, jobs, compare(jobs, counts), strict=True)
                for failure in found.values()
            ]
        yield from lines


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--count", type=int, default=200, help="how many cases")
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop after so long")
    parser.add_argument("--numba-every", type=int, default=0, metavar="N", help="default: never")
    parser.add_argument("--no-shrink", dest="shrink", action="store_false")
    options = parser.parse_args()
    counts, end = Counter(failures=0), time.monotonic() + options.seconds
    numbers = range(options.first, options.first + options.count)
    in_time = itertools.takewhile(lambda _: time.monotonic() < end, numbers)
    gc.freeze()
    gc.set_threshold(200_000)
    for line in search(options.seed, in_time, counts, options.numba_every, options.shrink):
        counts["failures"] += 1
        print(line, flush=True)
    totals = ", ".join(f"{count} {name}" for name, count in counts.items())
    print(f"PyTensor {pytensor.__version__}, {time.process_time():.0f} CPU seconds: {totals}")
    return int(counts["failures"] > 0)


if __name__ == "__main__":
    sys.exit(main())
