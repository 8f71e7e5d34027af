"""Compare the shim with stock PyTensor on random small graphs.

    python -m tests.parameters.differential --seed 0 --first 0 --count 20000 --numba-every 500

Each graph is compiled by stock, by the shim with an empty cache, and by the shim with a cache
that other data have filled. Each broken promise is shrunk and printed, and the exit status is 1.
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
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle

import pytensor_compat as pc
from pytensor_compat.cache import memory
from tests.parameters import differential_graphs as graphs
from tests.parameters.differential_reference import evaluate
from tests.support import PY

#: Relative, with no absolute part: a lost stabilization often turns 1e-20 into 0.
ROUNDING = {"float64": 1e-10, "float32": 1e-4, "float16": 1e-2}
#: Cases for each switch between stock and the shim.
BATCH = 25
#: One case in so many reads its warm cache back from a folder.
FOLDER_EVERY = 8
#: CPU seconds for one compile. On some graphs, stock's rewriting never ends.
PATIENCE = 20
#: Numba checks no index, with or without the shim, so a wrong length may end the process.
UNCHECKED = re.compile(r"\[|A|loop|each|dot")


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
        self.case = case
        self.graph = attempt(graphs.build, graphs.spell(case.tree), data or case.data, case.static)
        self.function = self.graph
        if not failed(self.graph):
            self.function = attempt(compiled, *self.graph, mode=mode)
        if data is None:
            self.results = [self.at(point) for point in case.points]
        else:
            self.at(np.ones((2, data.n)))  # Kernels and inner graphs wait for the first call.

    def at(self, point):
        if failed(self.function):
            return self.function
        return attempt(lambda: np.array(self.function(*point.copy())))

    def exact(self, point):
        def value(case):
            inputs, output = graphs.build(graphs.spell(case.tree), case.data, case.static, True)
            return np.asarray(evaluate(inputs, [output], point.copy())[0])

        return attempt(value, self.case)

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


def broken_promise(stock, want, got, point):
    """Why ``got`` is worse than stock's ``want``, if it is."""
    if failed(want) and failed(got):
        return None
    if failed(got):
        # Stock sometimes rewrites a wrong shape or index away.
        is_fair = failed(stock.exact(point)) or not np.isfinite(want).any()
        return None if is_fair else "new error"
    if failed(want):
        return "error lost" if failed(stock.exact(point)) else None
    if want.dtype != got.dtype:
        return "dtype"
    if want.shape == got.shape and not apart(want, got, ROUNDING["float64"]).any():
        return None
    exact = stock.exact(point)
    if want.shape != got.shape:
        # For an input that does not fit, stock gave no error and there is no right answer.
        return None if failed(exact) or exact.shape == got.shape else "shape"
    wrong = apart(want, got, stock.rounding()) & ~(
        abs(got - want.astype(float)) <= stock.noise(point)
    )
    if failed(exact) or exact.shape != want.shape:
        return "value" if (wrong & np.isfinite(want)).any() else None
    exact = exact.astype(np.longdouble)
    nearer = abs(got - exact) <= abs(want - exact)
    nearer |= ~apart(exact.astype(got.dtype), got, stock.rounding()) & np.isfinite(got)
    if (wrong & np.isfinite(want) & ~nearer).any():
        return "value"
    # A log density of -inf is a result too, where it cannot come of an underflow.
    lost = (want == -np.inf) & (exact == want) & np.isfinite(got)
    is_ordinary = (point == 0) | ((abs(point) > 1e-6) & (abs(point) < 10))
    return "-inf lost" if lost.any() and is_ordinary.all() else None


def same(cold, warm):
    if failed(cold) or failed(warm):
        return failed(cold) and failed(warm)
    if (cold.dtype, cold.shape) != (warm.dtype, warm.shape):
        return False
    # Stock does not reproduce itself to the last bit.
    rounding = ROUNDING.get(cold.dtype.name, 0) / 100
    return not apart(cold, warm, rounding).any()


def reused_anything(seen):
    records = itertools.takewhile(lambda record: record is not seen, reversed(pc.explain()))
    return any("hit" in step.outcome for record in records for step in record.steps)


def under_shim(case, mode, from_folder, counts):
    """The cold run and the warm one."""
    with contextlib.ExitStack() as stack:
        if from_folder:
            stack.enter_context(
                pc.installed(cache=stack.enter_context(tempfile.TemporaryDirectory()))
            )
        memory.clear_memory()
        Run(case, mode, case.other)
        if from_folder:
            memory.clear_memory()
        seen = pc.explain()[-1] if pc.explain() else None
        warm = Run(case, mode)
        if not reused_anything(seen):
            return warm, warm
    counts["warm runs that reused something"] += 1
    memory.clear_memory()
    return Run(case, mode), warm


def failures(case, stock, cold, warm):
    found = {}
    for at, point in enumerate(case.points):
        want, got, again = (run.results[at] for run in (stock, cold, warm))
        if kind := broken_promise(stock, want, got, point):
            found.setdefault(kind, Failure(kind, at, want, got))
        if not same(got, again):
            kind = "warm differs from cold"
            found.setdefault(kind, Failure(kind, at, got, again))
    return found


def compare(jobs, counts):
    """For each job, a case with its mode and whether to use a folder: its failures by kind."""
    stocks, found = [Run(case, mode) for case, mode, _ in jobs], []
    with pc.installed():
        ours = [
            None
            if failed(stock.graph) or isinstance(stock.function, TimeoutError)
            else under_shim(*job, counts)
            for job, stock in zip(jobs, stocks, strict=True)
        ]
    for (case, mode, _), stock, runs in zip(jobs, stocks, ours, strict=True):
        counts["graphs"] += bool(runs)
        counts["graphs through Numba"] += bool(runs) and mode == "NUMBA"
        found.append(failures(case, stock, *runs) if runs else {})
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

    warmed = f" after {shown(case.other)} n={case.other.n}" if "warm" in kind else ""
    return (
        f"#{number} {kind}: {text} {shown(case.data)} n={case.data.n}{warmed}"
        f"{' static' * case.static}{' NUMBA' * (mode == 'NUMBA')} point {at}{where}: "
        f"{brief(want)} became {brief(got)}"
    )


def new_job(seed, number, numba_every):
    case = graphs.new_case(seed, number)
    if not numba_every or number % numba_every:
        return case, PY, number % FOLDER_EVERY == 1
    for data in (case.data, case.other):
        data.kinds["i"] = data.kinds["i"].replace("out of range", "negative")
    if UNCHECKED.search(graphs.spell(case.tree)):
        case.points.pop()
    return case, "NUMBA", True


def search(seed, numbers, counts, numba_every=0, shrink=True):
    """Yield a line for each broken promise."""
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
