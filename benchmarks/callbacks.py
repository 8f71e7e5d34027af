"""The callback that nutpie's sampler calls for each gradient: `python -m benchmarks.callbacks`.

Name models of `heavy_models`, with options if you like: `survey glm:n=1000,family=normal`.
"""

import argparse
import ast
import contextlib
import functools
import time
from collections.abc import Callable, Iterable
from typing import Any

import numba
import numpy as np
import nutpie

import pytensor_compat as pc
from benchmarks import heavy_models
from benchmarks.measuring import best_of, heading
from pytensor_compat.kernels.data import merges_rows

#: "all rows" is ours, with no rows merged.
SIDES = ("stock", "ours", "all rows")


@numba.extending.intrinsic
def _call(typing_context, address, size, point, gradient, logp, record):
    def write(context, builder, signature, given):
        from llvmlite import ir

        word = ir.IntType(64)
        pointer = ir.FunctionType(word, [word] * 5).as_pointer()
        return builder.call(builder.inttoptr(given[0], pointer), given[1:])

    return numba.int64(*[numba.int64] * 6), write


@numba.njit
def _repeat(count, address, size, point, gradient, logp, record):
    status = 0
    for _ in range(count):
        status |= _call(address, size, point, gradient, logp, record)
    return status


class Callback:
    """Calls a model's callback from a compiled loop, at a point near zero."""

    def __init__(self, model: Any, side: str) -> None:
        start, reset = time.process_time(), merges_rows.set(side != "all rows")
        with contextlib.nullcontext() if side == "stock" else pc.installed():
            self.model = nutpie.compile_pymc_model(model)
        merges_rows.reset(reset)
        self.compiling = time.process_time() - start
        self.point = self.model.initial_point_func(0) / 4
        self.gradient, self.logp = np.zeros(self.point.size), np.zeros(())

    def __call__(self, count: int = 1) -> None:
        arrays = self.point, self.gradient, self.logp, self.model.user_data
        address = self.model.compiled_logp_func.address
        status = _repeat(count, address, self.point.size, *(a.ctypes.data for a in arrays))
        assert status == 0, f"the callback returned {status}"


def per_call(calls: dict[str, Callable[[int], None]], repeats: int = 20) -> dict[str, float]:
    """The CPU seconds of one call of each, from batches of about 10 ms that take turns."""
    once = best_of(3, **{side: functools.partial(call, 3) for side, call in calls.items()})
    counts = {side: max(1, int(0.03 / max(seconds, 1e-6))) for side, seconds in once.items()}
    batches = {side: functools.partial(calls[side], counts[side]) for side in calls}
    return {side: t / counts[side] for side, t in best_of(repeats, **batches).items()}


def compare(name: str, build: Callable[[], Any], sides: Iterable[str]) -> dict[str, float]:
    """The seconds of one call on each side. Every side must give the first one's values."""
    calls = {side: Callback(build(), side) for side in sides}
    first = next(iter(calls.values()))
    for call in calls.values():
        call.point = first.point
        call()
        scale = np.abs(first.gradient).max()
        np.testing.assert_allclose(call.logp, first.logp, rtol=1e-9, err_msg=name)
        np.testing.assert_allclose(call.gradient, first.gradient, 1e-7, 1e-10 * scale, err_msg=name)
    row = per_call(calls)
    shown = "".join(
        f"{side:>9} {seconds * 1e6:8.1f} µs ({calls[side].compiling:4.1f} s)"
        for side, seconds in row.items()
    )
    ratios = (f"{row['stock'] / t:6.1f}" for s, t in row.items() if s != "stock" and "stock" in row)
    print(f"{name:24}{shown} {''.join(ratios)}", flush=True)
    return row


def builder(spelling: str) -> Callable[[], Any]:
    """The model for ``name`` or ``name:option=value,option=value``."""
    name, _, given = spelling.partition(":")
    options = dict(option.split("=") for option in given.split(",") if option)
    for key, text in options.items():
        with contextlib.suppress(ValueError):
            options[key] = ast.literal_eval(text)
    return functools.partial(getattr(heavy_models, name), **options)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("models", nargs="+")
    options.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES[:2])
    options.add_argument("--all-rows", action="store_true", help="merge no rows on our side")
    given = options.parse_args()
    sides = ["all rows" if given.all_rows and side == "ours" else side for side in given.sides]
    heading("One gradient (and compiling), then times faster than stock")
    for spelling in given.models:
        compare(spelling, builder(spelling), sides)


if __name__ == "__main__":
    main()
