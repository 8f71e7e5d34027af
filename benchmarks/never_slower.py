"""Small graphs and models at 10 to a million rows: `python -m benchmarks.never_slower`.

It ends with each case that is slower than stock. No rows are merged, since that would hide a slow
loop. For AVX2 on a machine that has more, set the variables that `--help` shows.
"""

import argparse
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

import pytensor_compat as pc
from benchmarks.callbacks import per_call
from benchmarks.likelihoods import AVX2
from benchmarks.measuring import heading
from pytensor_compat.kernels.data import merges_rows

LEAST, GROUPS = 0.95, 30
x, y, z, a = pt.dvectors("x", "y", "z", "a")
s, single, whole = pt.dscalar("s"), pt.fvector("single"), pt.lvector("whole")
ordered, mixed = pt.lvectors("ordered", "mixed")
three, table3 = (pt.tensor(name, shape=(None, 3)) for name in ("three", "table3"))
narrow, wide, table, square = pt.dmatrices("narrow", "wide", "table", "square")
w3, w = pt.tensor("w3", shape=(3,)), pt.dvector("w")


def values_for(rows: int) -> dict[Any, Callable[[], Any]]:
    rng = np.random.default_rng(0)
    side = max(round(rows**0.5), 2)
    shapes = {x: rows, y: rows, z: rows, a: GROUPS, s: (), three: (rows, 3), narrow: (rows, 3)}
    shapes |= {wide: (max(rows // 20, 2), 20), table: (GROUPS, 3), table3: (GROUPS, 3)}
    shapes |= {square: (side, side), w3: 3, w: 20}
    return {
        **{v: functools.partial(rng.normal, size=shape) for v, shape in shapes.items()},
        single: lambda: rng.random(rows, "float32"),
        whole: lambda: rng.integers(100, size=rows),
        ordered: lambda: np.sort(rng.integers(GROUPS, size=rows)),
        mixed: lambda: rng.integers(GROUPS, size=rows),
    }


def with_gradient(cost: Any, *wrt: Any) -> list[Any]:
    return [cost, *pt.grad(cost, wrt)]


GRAPHS: dict[str, Callable[[], Any]] = {
    "a sum": lambda: x.sum(),
    "three totals": lambda: [(x * y).sum(), (x * x).sum(), (y - x).sum()],
    "a line's gradient": lambda: with_gradient(((y - s * x) ** 2).sum(), s),
    "a variance": lambda: ((x - x.mean()) ** 2).sum(),
    "a maximum": lambda: x.max(),
    "all and any": lambda: [(x > -9).all(), (y > 9).any()],
    "a multiple plus a vector": lambda: s * x + y,
    "three results": lambda: [x + y, x * z, y - z],
    "a quotient": lambda: (x / y).sum(),
    "a choice": lambda: pt.switch(x > y, x, z),
    "integers": lambda: [(whole * 3 + 1).sum(), whole * x],
    "singles": lambda: [(single * single).sum(), single * 2],
    "normalizing": lambda: x / pt.sqrt((x * x).sum()),
    "differences": lambda: with_gradient(((x[1:] - x[:-1]) ** 2).sum(), x),
    "two lags": lambda: with_gradient(((x[2:] - s * x[1:-1] - 0.3 * x[:-2]) ** 2).sum(), s),
    "every other": lambda: (x[::2] * y[::2]).sum(),
    "a join": lambda: pt.concatenate([x * 2, y + 1]),
    "a running sum": lambda: pt.cumsum(x * y) * z,
    "exp": lambda: pt.exp(x),
    "sin, cos and erf": lambda: (pt.sin(x) * pt.cos(y) + pt.erf(z)).sum(),
    "arctan": lambda: pt.arctan(x) * y,
    "a sorted gather": lambda: a[ordered],
    "an unsorted gather": lambda: a[mixed],
    "a sum of a gather": lambda: (a[mixed] * x).sum(),
    "a sorted scatter": lambda: a[ordered].inc(x),
    "an unsorted scatter": lambda: a[mixed].inc(x),
    "a scatter that sets": lambda: a[mixed].set(x),
    "sorted groups": lambda: with_gradient(((y - a[ordered] * x) ** 2).sum(), a),
    "unsorted groups": lambda: with_gradient(((y - a[mixed] * x) ** 2).sum(), a),
    "a gather of rows": lambda: table[mixed],
    "a gather of rows of 3": lambda: table3[mixed],
    "slopes by group": lambda: with_gradient(
        (((table[mixed] * narrow).sum(1) - y) ** 2).sum(), table
    ),
    "3 slopes by group": lambda: with_gradient(
        (((table3[mixed] * three).sum(1) - y) ** 2).sum(), table3
    ),
    "rows of 3, scaled": lambda: three * w3,
    "rows of 3, doubled": lambda: three * 2,
    "rows of 3, summed": lambda: [(three * w3).sum(1), (three * three).sum(0)],
    "narrow rows, summed": lambda: [narrow.sum(1), (narrow * x[:, None]).sum(0)],
    "narrow rows, softmax": lambda: pt.special.softmax(narrow, axis=1),
    "rows of 20, summed": lambda: [(wide * w).sum(1), wide.sum(0)],
    "rows of 20, centred": lambda: wide - wide.mean(1, keepdims=True),
    "rows of 20, softmax": lambda: pt.special.softmax(wide, axis=1),
    "a square and its transpose": lambda: square + square.T,
    "a square's totals": lambda: [square.sum(0), square.sum(1), square.max()],
    "an outer product": lambda: square[0][:, None] * square[1],
}


def _call(inputs: list[Any], outputs: Any, side: str) -> Callable[..., Any]:
    with pc.installed() if side == "ours" else contextlib.nullcontext():
        return pytensor.function(inputs, outputs, "NUMBA").vm.jit_fn


def _repeat(call: Callable[[], Any], count: int) -> None:
    for _ in range(count):
        call()


def _ratio(name: str, calls: dict[str, Callable[[], Any]]) -> tuple[str, float]:
    with pc.installed():
        ours = calls["ours"]()
    for found, right in zip(ours, calls["stock"](), strict=True):
        np.testing.assert_allclose(found, right, rtol=1e-5, atol=1e-8, err_msg=name)
    row = per_call({side: functools.partial(_repeat, call) for side, call in calls.items()}, 6)
    return name, row["stock"] / row["ours"]


def graphs(names: list[str], sizes: list[int]) -> Iterator[list[tuple[str, float]]]:
    for name in names:
        outputs = GRAPHS[name]()
        inputs = list(pytensor.graph.traversal.explicit_graph_inputs(outputs))
        functions = {side: _call(inputs, outputs, side) for side in ("stock", "ours")}
        row = []
        for rows in sizes:
            draws = values_for(rows)
            given = [np.asarray(draws[v]()) for v in inputs]
            calls = {side: functools.partial(f, *given) for side, f in functions.items()}
            row.append(_ratio(f"{name}, {rows:,} rows", calls))
        yield row


def products() -> Iterator[list[tuple[str, float]]]:
    """A regression's gradient, with a constant matrix."""
    rng = np.random.default_rng(0)
    for rows, columns in (
        (10, 50),
        (10_000, 5),
        (10_000, 50),
        (5_000, 300),
        (1_849, 900),
        (500, 2_000),
    ):
        X, observed, given = (rng.normal(size=n) for n in ((rows, columns), rows, columns))
        outputs = with_gradient(((observed - pt.dot(X, x)) ** 2).sum(), x)
        calls = {
            side: functools.partial(_call([x], outputs, side), given) for side in ("stock", "ours")
        }
        yield [_ratio(f"a product, {rows:,} by {columns:,}", calls)]


def models(sizes: list[int]) -> Iterator[list[tuple[str, float]]]:
    from benchmarks import heavy_models as heavy
    from benchmarks.gradients import gradient

    for build in (heavy.autoregression, heavy.varying_slopes, heavy.lkj_slopes, heavy.glm):
        yield [
            _ratio(
                f"{build.__name__}, {rows:,} rows",
                {side: gradient(build(rows), side) for side in ("stock", "ours")},
            )
            for rows in sizes
        ]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, epilog=AVX2)
    options.add_argument("--rows", nargs="+", type=int, default=[10, 1000, 30_000, 1_000_000])
    options.add_argument("--graphs", nargs="*", choices=GRAPHS, help="these alone")
    given = options.parse_args()
    heading("Times faster than stock")
    merges_rows.set(False)
    parts = [graphs(given.graphs or list(GRAPHS), given.rows)]
    parts += [products(), models(given.rows[::2])] if given.graphs is None else []
    found = []
    for row in (row for part in parts for row in part):
        print(f"{row[0][0]:44}", *(f"{ratio:6.2f}" for _, ratio in row), flush=True)
        found += row
    slower = [f"{name}: {ratio:.2f}" for name, ratio in found if ratio < LEAST]
    print(f"\n{len(slower)} of {len(found)} are under {LEAST}", *slower, sep="\n")


if __name__ == "__main__":
    main()
