"""Gradients and whole fits of models with a Scan: `python -m benchmarks.inner_loops`."""

import functools
import threading
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numba
import numpy as np

from benchmarks.gradients import compare, gradient
from benchmarks.inner_loops_models import MODELS, garch, garch_returns
from benchmarks.measuring import at_least, at_most, heading, per_call
from benchmarks.sides import new_sides, parser


@numba.njit(fastmath=True)
def _garch_by_hand(returns: Any, omega: float, alpha: float, beta: float) -> Any:
    """The likelihood and its gradient in one forward pass, without the priors."""
    variance, logp, gradients, sums = 1.0, 0.0, np.zeros(3), np.zeros(3)
    for before, now in zip(returns[:-1], returns[1:]):  # noqa: B905, RUF007
        for k, change in enumerate((1.0, before**2, variance)):
            gradients[k] = change + beta * gradients[k]
        variance = omega + alpha * before**2 + beta * variance
        logp -= 0.5 * (np.log(variance) + now**2 / variance)
        for k in range(3):
            sums[k] += gradients[k] * 0.5 * (now**2 / variance - 1) / variance
    return logp, sums


def _limit() -> None:
    by_hand = functools.partial(_garch_by_hand, garch_returns(0), 0.2, 0.25, 0.55)
    row = per_call(ours=gradient(garch(), "ours"), hand=by_hand)
    print(f"GARCH: ours {row['ours'] * 1e6:.1f} µs, a plain Numba loop {row['hand'] * 1e6:.1f} µs")


def _two_threads(call: Any) -> float:
    """How much more work two threads do in a given time than one does, at best."""
    function, (point,) = call.func, call.args

    @numba.njit(nogil=True)
    def repeat(point: Any, count: int) -> None:
        for _ in range(count):
            function(point)

    def seconds(n_threads: int, work: Callable[[], None]) -> float:
        threads = [threading.Thread(target=work) for _ in range(n_threads)]
        start = time.perf_counter()
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
        return time.perf_counter() - start

    repeat(point, 1)
    work = functools.partial(repeat, point, int(0.05 / per_call(call=call)["call"]))
    one, two = np.min([[seconds(n, work) for n in (1, 2)] for _ in range(20)], axis=0)
    return 2 * one / two


def main() -> None:
    options = parser(__doc__)
    present = [name for name in MODELS if name != "statespace" or find_spec("pymc_extras")]
    options.add_argument("--models", nargs="+", default=present, choices=MODELS)
    options.add_argument("--fits", action="store_true", help="whole refits, in place of gradients")
    options.add_argument("--threads", action="store_true", help="two threads, on an idle machine")
    given = options.parse_args()
    heading("Inner loops")
    if given.threads:
        for side in ("stock", "ours"):
            print(f"{side}: two threads do {_two_threads(gradient(garch(), side)):.2f} times one")
    elif given.fits:
        with new_sides(given.warm) as sides:
            builders = [f"inner_loops_models:{MODELS[name][0].__name__}" for name in given.models]
            at_least("whole default refit", list(map(sides.refit, builders)), 4)
    else:
        rows = {n: compare(n, MODELS[n][0], ("stock", "ours", "JAX")) for n in given.models}
        for state, figure in ("scalar", 8), ("array", 3):
            if own := [row for name, row in rows.items() if MODELS[name][1] == state]:
                at_least(f"gradient of a Scan with {state} state", own, figure)
        at_most("one call", list(rows.values()), 1.05)
        at_most("the first gradient", [row["first"] for row in rows.values()], 1)
        _limit()


if __name__ == "__main__":
    main()
