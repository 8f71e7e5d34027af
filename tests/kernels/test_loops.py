"""Loops with lanes, against NumPy and stock, at lengths around a vector's."""

import itertools
import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.compile.mode import Mode

import pytensor_compat as pc
from pytensor_compat.kernels.data import columns
from pytensor_compat.upstream import numba_runtime
from tests.support import PY, last_steps

LENGTHS = (0, 1, 3, 7, 8, 9, 16, 17, 31, 33, 70)
LAYOUTS = (np.asarray, np.asfortranarray, lambda array: np.repeat(array, 2, axis=-1)[..., ::2])
M, V, J = pt.dmatrix("m"), pt.dvector("v"), pt.lvector("j")


def compiled(inputs, outputs, mode="NUMBA"):
    return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")


def by_python(inputs, outputs):
    return compiled(inputs, outputs, Mode(PY.linker, None))


def assert_is_ours():
    assert last_steps()["kernel"].outcome != "bypass", pc.explain()[-1]


GRAPHS = {
    "totals": lambda: [(e := pt.exp(M * V)).sum(), e.sum(0), e.sum(1), (e > 1).all(1), e.prod(1)],
    "gathers": lambda: [pt.log1p(V[J] ** 2).sum(), pt.exp(M[:, J]) * V],
    "scatters": lambda: [V[J].inc(pt.exp(V)), V[J].set(pt.tanh(V)), M[:, J].inc(pt.exp(M))],
    "scatters that all add": lambda: [V[J].inc(pt.exp(V)), V[J].inc(pt.tanh(V))],
    "scatters that all set": lambda: [V[J].set(pt.exp(V)), M[:, J].set(pt.tanh(M))],
    "one scalar op among others": lambda: [pt.exp(pt.sin(V)) + J // 3, pt.gammaln(V * 3).sum()],
}


@pytest.mark.parametrize("name", GRAPHS)
def test_every_length_and_layout_gives_the_graphs_values(name):
    expected = by_python([M, V, J], GRAPHS[name]())
    pc.install()
    run, rng = compiled([M, V, J], GRAPHS[name]()), np.random.default_rng(0)
    for length, layout in itertools.product(LENGTHS, LAYOUTS):
        indices = rng.integers(-length, length or 1, length)
        given = rng.normal(size=(3, length)), rng.normal(size=length), indices
        for found, right in zip(run(*map(layout, given)), expected(*given), strict=True):
            assert_allclose(found, right, rtol=1e-12, strict=True)
        assert_is_ours()


@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_reductions_need_no_numba_in_any_layout(dtype, no_numba_nodes):
    x = pt.tensor3(dtype=dtype)
    outputs = [x.sum((0, 2)), x.max(), x.max(1), x.min(2)]
    expected = by_python([x], outputs)
    pc.install()
    run, rng = compiled([x], outputs), np.random.default_rng(0)
    for length, layout in itertools.product(LENGTHS[1:], LAYOUTS):
        given = rng.normal(0, 30, (2, 3, length)).astype(dtype)
        for found, right in zip(run(layout(given)), expected(given), strict=True):
            assert_allclose(found, right, rtol=1e-12, strict=True)
        assert_is_ours()


def test_extremes_treat_nan_and_empty_arrays_as_stock_does():
    values = np.arange(20.0)
    cases = [values[:0], values * np.nan, *(np.where(values == k, np.nan, values) for k in (0, 19))]

    def results():
        run = compiled([V], [V.max(), pt.math.Min(None)(V)])
        return list(map(run, cases))

    expected = results()
    pc.install()
    assert_array_equal(results(), expected)


def test_without_fastmath_a_sum_keeps_its_order_and_exp_is_the_scalar_one():
    values = np.random.default_rng(0).normal(size=1000)

    def results():
        with pytensor.config.change_flags(numba__fastmath=False):
            return compiled([V], [pt.exp(V), pt.exp(V).sum()])(values)

    expected = results()
    pc.install()
    each, total = results()
    assert_array_equal(each, expected[0])
    assert total == np.cumsum(each)[-1]
    assert_is_ours()


def thin_graphs(X, b, d):
    eta = X @ b
    return {
        "a gradient": [cost := pt.softplus(eta + d).sum(), pt.grad(cost, b)],
        "shared values": [eta, pt.exp(eta).sum(), (e := pt.tanh(d)) @ X, e.sum(), b @ X.T],
        "a wider loop": [pt.exp(eta[:, None] * b).sum(1) @ X, X.T @ pt.log(pt.exp(eta) + 1)],
        "overwritten coefficients": [X.T @ pt.exp(X @ (c := pt.sin(b)) + c[0].set(2.0).sum())],
    }


@pytest.mark.parametrize("name", list(thin_graphs(np.ones((2, 2)), V, V)))
def test_products_with_a_thin_matrix_give_the_graphs_values(name, shim):
    b, d, rng = pt.dvector(), pt.dvector(), np.random.default_rng(0)
    for shape in ((3, 2), (16, 5), (37, 32), (37, 33), (4, 21)):
        X, given = rng.normal(0, 0.3, shape), [rng.normal(size=n) for n in shape[::-1]]
        outputs = thin_graphs(pt.constant(X), b, d)[name]
        run = compiled([b, d], outputs)
        found = run(*(np.repeat(value, 2)[::2] if shape == (16, 5) else value for value in given))
        assert_is_ours()
        for ours, right in zip(found, by_python([b, d], outputs)(*given), strict=True):
            assert_allclose(ours, right, rtol=1e-11, strict=True)
        with pytest.raises(ValueError):
            run(given[0][:-1], given[1])


@pytest.mark.skipif(numba_runtime.lanes() == 1, reason="this processor gets no lanes")
def test_a_gradient_holds_its_design_matrix_once(shim):
    X = np.random.default_rng(0).normal(size=(50, 4))
    run = compiled([V], pt.grad(pt.softplus(X @ V).sum(), V))
    (stored,) = (value for value in run.vm.jit_fn.kernel.constants.values if value.ndim == 2)
    assert_array_equal(stored, X)
    assert_array_equal(pickle.loads(pickle.dumps(run.vm.jit_fn))(X[0])[0], run(X[0]))


@pytest.mark.skipif(numba_runtime.lanes() == 1, reason="this processor gets no lanes")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_huge_design_matrix_is_not_copied_and_gives_the_same_bits(dtype, shim, monkeypatch):
    b, rng = pt.vector(dtype=dtype), np.random.default_rng(0)
    X, given = pt.constant(rng.normal(size=(70_003, 4)).astype(dtype)), np.ones(4, dtype)
    outputs = [cost := pt.softplus(X @ b).sum(), pt.grad(cost, b)]
    expected = compiled([b], outputs)(given)
    monkeypatch.setattr(columns, "MOST_BYTES_COPIED", 0)
    run = compiled([b], outputs)
    (stored,) = (value for value in run.vm.jit_fn.kernel.constants.values if value.ndim == 2)
    assert np.shares_memory(stored, X.data)
    for found, right in zip(run(given), expected, strict=True):
        assert_array_equal(found, right, strict=True)
    assert_is_ours()


@pytest.mark.parametrize("layout", LAYOUTS, ids=["C", "F", "strided"])
def test_short_rows_and_long_ones_give_the_graphs_values(layout):
    e = pt.exp(M * V + M.max(1, keepdims=True))
    outputs = [e / e.sum(1, keepdims=True), (e * M).sum(0), (e * V).sum(), M[:, 1:].inc(e[:, :-1])]
    expected = by_python([M, V], outputs)
    pc.install()
    run, rng = compiled([M, V], outputs), np.random.default_rng(0)
    for shape in itertools.product((0, 1, 5, 32, 70), (1, 3, 31, 32, 33)):
        given = rng.normal(size=shape), rng.normal(size=shape[1])
        for found, right in zip(run(*map(layout, given)), expected(*given), strict=True):
            assert_allclose(found, right, rtol=1e-11, strict=True)
    assert_is_ours()
