"""Many nodes over the same rows, fused into a few loops."""

import tracemalloc

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.io import In
from pytensor.compile.mode import Mode
from pytensor.tensor.elemwise import Elemwise

from pytensor_compat.upstream import numba_runtime
from tests.support import PY, RELEASE

pytestmark = [
    pytest.mark.usefixtures("shim"),
    pytest.mark.skipif(numba_runtime.lanes() == 1, reason="this processor gets no lanes"),
]
Y, W, J = pt.dvector("y"), pt.dvector("w"), pt.lvector("j")
THREE, ROWS = pt.tensor("w", shape=(3,)), 1024
AS_WRITTEN = Mode("numba", None)


def densities(w):
    return pt.logsumexp(-((Y[:, None] - w) ** 2), axis=1)


def mixture(w):
    return [cost := densities(w).sum(), pt.grad(cost, w)]


GRAPHS = {
    "totals": mixture,
    "rows and their views": lambda w: [
        (d := densities(w))[:, None],
        pt.exp(d).sum(),
        (d < 0).all(),
    ],
    "by index": lambda w: [pt.zeros_like(w)[J].inc(densities(w) * w[J])],
    "a total in between": lambda w: [
        pt.logsumexp((d := densities(w) - Y.sum())[:, None] * w, 1) + d
    ],
    "columns": lambda w: [pt.exp(Y[:, None] * w)[:, 1:].inc(densities(w)[:, None])[:, ::2].sum(0)],
}


def arguments(rows):
    rng = np.random.default_rng(rows)
    return rng.normal(size=rows), np.array([-1.0, 0.0, 0.5]), rng.integers(-3, 3, rows)


def compiled(build, w, mode="NUMBA"):
    return pytensor.function([Y, w, J], build(w), mode, on_unused_input="ignore")


def most_bytes(run, *given):
    """What one call has allocated at its peak."""
    run(*given)
    tracemalloc.start()
    try:
        run(*given)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("w", [W, THREE], ids=["any length", "unrolled"])
def test_any_number_of_rows_gives_the_graphs_values(name, w):
    run, expected = compiled(GRAPHS[name], w), compiled(GRAPHS[name], w, Mode(PY.linker, None))
    for rows in (0, 1, ROWS - 1, ROWS, ROWS + 1, 3 * ROWS + 17):
        for found, right in zip(run(*arguments(rows)), expected(*arguments(rows)), strict=True):
            assert_allclose(found, right, rtol=1e-11, strict=True)


@pytest.mark.skipif(RELEASE < (3, 0), reason="its softmax is one op there, which Numba compiles")
@pytest.mark.parametrize("fastmath", [True, False])
def test_a_mixture_has_no_array_of_all_rows_unless_sums_keep_their_order(fastmath):
    given = arguments(100 * ROWS)
    with pytensor.config.change_flags(numba__fastmath=fastmath):
        assert (most_bytes(compiled(mixture, THREE), *given) < given[0].nbytes) == fastmath


def test_products_with_a_design_matrix_are_in_the_loop_over_its_rows():
    (y, w, _), rng = arguments(50 * ROWS + 5), np.random.default_rng(0)
    design = rng.normal(size=(len(y), 3))
    residuals = pt.logsumexp((pt.dot(design, THREE) - Y)[:, None] * THREE, axis=1)
    run = pytensor.function([Y, THREE], pt.dot(design.T, residuals), "NUMBA")
    expected = design.T @ np.log(np.exp((design @ w - y)[:, None] * w).sum(1))
    assert_allclose(run(y, w), expected, rtol=1e-10)
    assert most_bytes(run, y, w) < 3 * y.nbytes


@pytest.mark.parametrize("other", [1, ROWS, 2 * ROWS + 1])
def test_another_number_of_rows_raises(other):
    run = pytensor.function([Y, W], (pt.exp(Y) + W).sum(), AS_WRITTEN)
    assert run(np.zeros(2 * ROWS), np.ones(2 * ROWS)) == 4 * ROWS
    with pytest.raises(ValueError, match=r"ncompatible (vectorized )?shape"):
        run(np.zeros(2 * ROWS), np.ones(other))


def test_one_row_still_broadcasts_in_an_update():
    m, row = pt.dmatrices("m", "row")
    run = pytensor.function([m, row], pt.exp(m)[:, 1:].inc(row).sum(0), AS_WRITTEN)
    assert run(np.zeros((2 * ROWS, 2)), np.ones((1, 1))).tolist() == [2 * ROWS, 4 * ROWS]


@pytest.mark.parametrize("read", [lambda: Y[::-1], lambda: Y[J]], ids=["a view", "by index"])
def test_rows_are_not_overwritten_while_a_later_step_has_yet_to_read_them(read):
    y = np.arange(3.0 * ROWS)
    output = Elemwise(ps.add, {0: 0})(Y, abs(-read()))
    options = {"accept_inplace": True, "on_unused_input": "ignore"}
    run = pytensor.function([In(Y, mutable=True), J], output, AS_WRITTEN, **options)
    assert (run(y.copy(), np.arange(len(y))[::-1]) == y[-1]).all()


@pytest.mark.parametrize("mode", [AS_WRITTEN, "NUMBA"], ids=["as written", "rewritten"])
def test_an_inner_graph_leaves_its_input_to_the_graph_around_it(mode):
    inner, given = OpFromGraph([W], [pt.tanh(W) * 2]), np.linspace(-1, 1, 20)
    once, running = inner(Y), pt.cumsum(Y)
    outputs = [inner(once) + once, inner(running), pt.cumsum(running)]
    first, sums = np.tanh(given) * 2, given.cumsum()
    right = [np.tanh(first) * 2 + first, np.tanh(sums) * 2, sums.cumsum()]
    assert_allclose(pytensor.function([Y], outputs, mode)(given), right, atol=1e-12)
