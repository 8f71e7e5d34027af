"""Gaussian processes in nutpie's callback: `python -m benchmarks.covariances`.

Times faster than stock, the share of our time that LAPACK's calls alone take, and peak memory.
"""

import argparse
import json
import os
import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.measuring import ONE_THREAD, heading, in_new_process

#: CPU time counts every thread, and idle BLAS threads spin.
CLOCK = time.process_time if os.environ.get("OPENBLAS_NUM_THREADS") == "1" else time.perf_counter
CASES = (
    "gp_marginal:n=100",
    "gp_marginal:n=300",
    "gp_marginal:n=2000",
    "gp_latent:n=200",
    "gp_latent:n=1000",
)


def _lapack_alone(spelling: str) -> Callable[[], float]:
    """Gives the seconds of the cubic calls that a gradient needs: a factor, and one more."""
    from scipy.linalg import lapack

    n = int(spelling.partition("n=")[2])
    matrix = np.asfortranarray(np.exp(-abs(np.subtract.outer(*[np.arange(n) / n] * 2))) + np.eye(n))

    def seconds() -> float:
        first, second = matrix.copy("F"), matrix.copy("F")
        start = CLOCK()
        factor = lapack.dpotrf(first, clean=False, overwrite_a=True)[0]
        if "marginal" in spelling:
            lapack.dpotri(factor, overwrite_c=True)
        else:
            lapack.dsygst(second, factor, overwrite_a=True)
        return CLOCK() - start

    return seconds


def _times(spelling: str) -> dict[str, float]:
    """The least seconds of a call."""
    from benchmarks.callbacks import Callback, builder

    stock, ours = (Callback(builder(spelling)(), side) for side in ("stock", "ours"))
    ours.point, results = stock.point, []
    # The matrices are nearly singular, so the yardstick is stock's own change over one float.
    for call, point in (
        (stock, np.nextafter(stock.point, 9)),
        (stock, ours.point),
        (ours, ours.point),
    ):
        call.point = point
        call()
        results.append(np.append(call.gradient, call.logp))
    moved, differs = (abs(results[i] - results[1]).max() for i in (0, 2))
    assert differs <= 100 * moved + 1e-10 * abs(results[1]).max(), (spelling, differs, moved)

    def timed(call: Callable[[], None]) -> float:
        start = CLOCK()
        call()
        return CLOCK() - start

    sides = {
        "stock": lambda: timed(stock),
        "ours": lambda: timed(ours),
        "LAPACK": _lapack_alone(spelling),
    }
    best, end, rounds = dict.fromkeys(sides, np.inf), time.monotonic() + 3, 0
    while (rounds := rounds + 1) <= 4 or time.monotonic() < end:
        best = {side: min(best[side], run(), run()) for side, run in sides.items()}
    return best


def _peak(spelling: str, side: str) -> float:
    """The megabytes that building, compiling and three gradients take above the imports."""
    from benchmarks.callbacks import Callback, builder

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    Callback(builder(spelling)(), side)(3)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("models", nargs="*", default=CASES)
    options.add_argument("--threads", type=int, default=1, help="of BLAS, on both sides")
    options.add_argument("--memory", action="store_true", help="measure that, and not the time")
    options.add_argument("--part", help=argparse.SUPPRESS)
    given = options.parse_args()
    if given.part:
        (model,) = given.models
        return print(
            json.dumps(_times(model) if given.part == "times" else _peak(model, given.part))
        )
    heading(f"Gaussian processes, BLAS threads: {given.threads}")
    env = dict.fromkeys(ONE_THREAD, str(given.threads))
    for model in given.models:

        def part(name: str, model: str = model) -> Any:
            return in_new_process("benchmarks.covariances", model, "--part", name, env=env)

        if given.memory:
            stock, ours = part("stock"), part("ours")
            sizes = f"stock {stock:5.0f} MB, ours {ours:5.0f} MB"
            print(f"{model:20} {sizes}: {ours / stock:.2f} of stock's", flush=True)
        else:
            row = part("times")
            shown = ", ".join(f"{side} {seconds * 1e3:7.3f} ms" for side, seconds in row.items())
            gain, share = (row[side] / row["ours"] for side in ("stock", "LAPACK"))
            print(f"{model:20} {shown}: {gain:.2f} times faster, {share:.0%} in LAPACK", flush=True)


if __name__ == "__main__":
    main()
