"""What the benchmarks share."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
#: CPU time counts every thread, and idle BLAS threads spin.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def best_of(repeats: int, **contenders: Callable[[], Any]) -> dict[str, float]:
    """The least CPU seconds of each contender. They take turns, so that noise hits all alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(repeats):
        for name, run in contenders.items():
            start = time.process_time()
            result = run()
            best[name] = min(best[name], time.process_time() - start)
            del result
    return best


def per_call(**calls: Callable[[], Any]) -> dict[str, float]:
    """The CPU seconds of one call of each, from batches of about 10 ms."""
    best_of(1, **calls)
    counts = {name: max(1, int(0.01 / max(t, 1e-6))) for name, t in best_of(3, **calls).items()}

    def batch(name: str) -> Callable[[], None]:
        def run() -> None:
            call = calls[name]
            for _ in range(counts[name]):
                call()

        return run

    times = best_of(40, **{name: batch(name) for name in calls})
    return {name: times[name] / counts[name] for name in calls}


def children_seconds() -> float:
    """The CPU time of all processes that have ended under this one, in all their threads."""
    times = os.times()
    return times.children_user + times.children_system


def in_new_process(module: str, *arguments: object, env: Mapping[str, str] | None = None) -> Any:
    """Run a module, and return the JSON on the last line that it prints."""
    result = subprocess.run(
        [sys.executable, "-W", "ignore", "-m", module, *map(str, arguments)],
        env={**os.environ, **ONE_THREAD, "PYTENSOR_COMPAT": "0", **(env or {})},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise RuntimeError(f"{module} {arguments} failed:\n{result.stderr[-3000:]}")
    return json.loads(result.stdout.splitlines()[-1])


def heading(title: str) -> None:
    from importlib.metadata import version

    print(f"{title}: PyTensor {version('pytensor')}, Python {platform.python_version()}\n")


def verdict(what: str, value: float, *, at_most: float | None = None, at_least: float = 0) -> None:
    """Print a ratio, and on which side of a round figure it lies."""
    figure = at_least if at_most is None else at_most
    side = "above" if value > figure else "below" if value < figure else "at"
    print(f"{what:66} {value:9.2f}  ({side} {figure})", flush=True)


def at_least(what: str, rows: Sequence[Mapping[str, float]], figure: float) -> None:
    """Print how many times sooner than stock we are, as a geometric mean."""
    stock, ours = (statistics.geometric_mean(row[s] for row in rows) for s in ("stock", "ours"))
    verdict(f"{what} (stock {stock:.3g} s, ours {ours:.3g} s)", stock / ours, at_least=figure)


def at_most(
    what: str, rows: Sequence[Mapping[str, float]], limit: float, over: str = "stock"
) -> None:
    """Print our largest share of another side's time."""
    worst = max(row["ours"] / row[over] for row in rows)
    verdict(f"{what}, at worst, over {over}", worst, at_most=limit)
