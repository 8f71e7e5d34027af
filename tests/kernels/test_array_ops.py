"""Views, copies, indexing and linear algebra that need no Numba, against PyTensor's Python code."""

import itertools

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.rewriting.basic import constant_folding
from pytensor.tensor.rewriting.blockwise import local_useless_unbatched_blockwise
from pytensor.tensor.signal.conv import Convolve1d

import pytensor_compat as pc
from pytensor_compat.kernels.pieces import Library
from tests.kernels.test_same_as_numba import AS_WRITTEN, LAYOUTS, assert_is_ours

#: Before 3.0, even a constant slice is made by a node.
UNREWRITTEN = Mode("numba", in2out(constant_folding, local_useless_unbatched_blockwise))
T, M, V, J = pt.dtensor3("t"), pt.dmatrix("m"), pt.dvector("v"), pt.lvector("j")
B, N = pt.dmatrix("b"), pt.lscalars(3)
RNG = np.random.default_rng(0)
VALUES = *(RNG.normal(size=s) for s in ((4, 3, 5), (4, 3), 3)), np.array([2, -1, 0, 2])
GRAPHS = {
    "joins": lambda: [
        pt.concatenate([M, V[None], M[::-1]]),
        pt.concatenate([T, M[..., None], T[..., :0]], -1),
        pt.concatenate([M, J[:, None]], 1),
        pt.stack([M, M], 1),
    ],
    "fills": lambda: [
        pt.alloc(V, J[0], 3),
        pt.alloc(M[:, None], 2, 4, J[0], 3),
        pt.alloc(V[0], J[2], 3),
        pt.eye(J[0] + 1, 4, J[1]),
        pt.eye(J[0], 4, 9, "int8"),
        pt.arange(J[1], J[0]),
        pt.arange(J[0], J[1]),
        T.shape,
    ],
    "views": lambda: [
        T.reshape((J[1], J[0])),
        M.T.reshape((J[0], 3, 2)),
        M[:0].reshape((3, -1)),
        *pt.split(T, J[::2] + np.array([0, 3]), n_splits=2, axis=2),
        *(pt.diagonal(M, offset) for offset in (-5, -2, 0, 1)),
        pt.diagonal(T, 1, 2, 0),
        J.nonzero()[0],
        M,
    ],
    "updates": lambda: [
        M[1:].inc(V),
        M[::-2, J[1]].set(7),
        M[J[0], 1].inc(V[0]),
        T[:, 1, ::2].set(M),
        T[1:3].inc(M[:1, :1]),
        J[:2].inc(J[2:].astype("int8")),
        (M > 0)[0].set(V > 0),
    ],
    "gathers": lambda: [
        M[J],
        M[:, J],
        T[J, J],
        T[J, :, J[:, None]],
        T[:, J[:1], J],
        M[J[2:].astype("uint8")],
        M[J[:0]],
    ],
    "scatters": lambda: [
        M[J].inc(V),
        M[:, J].inc(M[:, :1]),
        V[J].set(M[:, 0]),
        T[J, J].inc(1),
        T[J, :, J].set(M),
        T[:, J[:, None], J].inc(J),
    ],
}


@pytest.fixture
def without_numba(monkeypatch):
    """Install the shim, and let no node go to Numba."""

    def node(self, node, *rest):
        raise AssertionError(f"{node.op} is left to Numba")

    def install():
        pc.install()
        monkeypatch.setattr(Library, "node", node)

    return install


def ours(inputs, outputs):
    run = pytensor.function(inputs, outputs, mode=UNREWRITTEN, on_unused_input="ignore")

    def checked(*given):
        found = run(*given)
        assert_is_ours()
        return found

    return checked


@pytest.mark.parametrize("name", GRAPHS)
def test_values_are_those_of_the_graph_in_any_layout(name, without_numba):
    inputs = [T, M, V, J]
    expected = pytensor.function(inputs, GRAPHS[name](), AS_WRITTEN, on_unused_input="ignore")
    expected = expected(*VALUES)
    without_numba()
    run = ours(inputs, GRAPHS[name]())
    for layout in LAYOUTS.values():
        given = [layout(value.copy()) for value in VALUES]
        for found, right in zip(run(*given), expected, strict=True):
            assert_allclose(found, right, rtol=1e-14, strict=True)
        assert all(map(np.array_equal, given, VALUES))


def test_slices_are_pythons(without_numba):
    without_numba()
    forms = list(itertools.product((False, True), repeat=2))
    run = ours([V, *N], [V[N[0] if a else None : N[1] if b else None : N[2]] for a, b in forms])
    bounds, steps = (-7, -4, -1, 0, 1, 3, 4, 9), (-5, -2, -1, 1, 2, 3)
    for v, i, j, step in itertools.product(map(np.arange, (0.0, 4.0)), bounds, bounds, steps):
        for found, (a, b) in zip(run(v, i, j, step), forms, strict=True):
            assert_array_equal(found, v[i if a else None : j if b else None : step])


ERRORS = {
    "a join": (lambda: pt.concatenate([M, M.T]), ValueError),
    "a fill": (lambda: pt.alloc(V, 2, J[0]), ValueError),
    "a fill from one element": (lambda: pt.alloc(V[: J[0] - 1], J[0]), ValueError),
    "a reshape": (lambda: M.reshape((J[1], 5)), ValueError),
    "two unknown lengths": (lambda: M.reshape((J[1], J[1])), ValueError),
    "a split": (lambda: pt.split(V, J[::2], n_splits=2)[0], ValueError),
    "a negative split": (lambda: pt.split(V[:1], J[:2], n_splits=2)[0], ValueError),
    "an update": (lambda: M[:, 0].inc(V), ValueError),
    "an update's index": (lambda: V[J[0] + 1].set(0), IndexError),
    "a scatter": (lambda: V[J].inc(V), ValueError),
    "two indices": (lambda: M[J, J[:3]], ValueError),
    "a product": (lambda: pt.dot(M, M), ValueError),
    "a factor": (lambda: pt.linalg.cholesky(M), np.linalg.LinAlgError),
    "a system": (lambda: pt.linalg.solve_triangular(M[:3], M), np.linalg.LinAlgError),
}


@pytest.mark.parametrize("name", ERRORS)
def test_lengths_that_do_not_fit_raise(name, without_numba):
    without_numba()
    build, error = ERRORS[name]
    with pytest.raises(error):
        ours([T, M, V, J], build())(*VALUES)
    assert_is_ours()


def every_layout(array):
    wide = np.pad(array, [(1, 1)] * array.ndim)[(slice(1, -1),) * array.ndim]
    return [*(layout(array) for layout in LAYOUTS.values()), wide, np.asfortranarray(wide)[::1]]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_products_on_both_sides_of_the_size_for_blas(dtype, without_numba):
    without_numba()
    left, right = pt.matrix(dtype=dtype), pt.matrix(dtype=dtype)
    run = ours([left, right], pt.dot(left, right))
    for m, k, n in itertools.product((0, 1, 3, 70), (0, 1, 2, 4, 5, 70), (0, 1, 2, 70)):
        a, b = (
            RNG.integers(9, size=(m, k)).astype(dtype),
            RNG.integers(9, size=(k, n)).astype(dtype),
        )
        for pair in itertools.product(every_layout(a), every_layout(b)):
            assert_array_equal(run(*pair), a @ b, strict=True)


def test_products_of_other_dtypes_and_in_batches(without_numba):
    without_numba()
    t, m, _, j = VALUES
    run = ours([T, M, J], [pt.dot(J[None], M), BatchedDot()(T, T.mT)])
    for found, right in zip(run(t, m, j), [j[None] @ m, t @ t.swapaxes(1, 2)], strict=True):
        assert_allclose(found, right)


def covariance(size):
    root = RNG.normal(size=(size, size + 2))
    return root @ root.T + np.eye(size)


@pytest.mark.parametrize("lower", [True, False])
def test_factors_and_solves_read_one_triangle(lower, without_numba):
    without_numba()
    solves = [
        pt.linalg.solve_triangular(M, side, lower=lower, unit_diagonal=unit)
        for side, unit in ((B, False), (B, True), (V, False))
    ]
    factor = pt.linalg.cholesky(M, lower=lower)
    run = ours([M, B, V], [factor, *solves, pt.linalg.cho_solve((M, lower), B)])
    for size, count in itertools.product((1, 2, 5, 12, 13, 40), (1, 3, 20)):
        a, b = covariance(size) / size, RNG.normal(size=(size, count))
        a[(np.triu_indices if lower else np.tril_indices)(size, 1 if lower else -1)] = 99
        expected = [scipy.linalg.cholesky(a, lower)]
        for side, unit in ((b, False), (b, True), (b[:, 0], False)):
            expected += [scipy.linalg.solve_triangular(a, side, lower=lower, unit_diagonal=unit)]
        expected += [scipy.linalg.cho_solve((a, lower), b)]
        for pair in zip(every_layout(a), every_layout(b)[::-1], strict=True):
            for found, right in zip(run(*pair, b[:, 0].copy()), expected, strict=True):
                assert_allclose(found, right, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.slow
def test_singular_and_indefinite_matrices_give_stocks_results():
    matrices = [np.diag([1.0, last]) for last in (0, -1, np.nan, np.inf)]
    matrices += [np.outer(v, v) for v in RNG.normal(size=(20, 2))]
    matrices += [np.diag([*[1.0] * 19, 0]), np.array([[1, 2], [2, 1.0]]), np.zeros((0, 0))]

    def results():
        outputs = [pt.linalg.cholesky(M), pt.linalg.solve_triangular(M, V, lower=True)]
        run = pytensor.function([M, V], outputs, mode=UNREWRITTEN)
        return [found for m in matrices for found in run(m, np.ones(len(m)))]

    expected = results()
    pc.install()
    for found, right in zip(results(), expected, strict=True):
        assert_allclose(found, right, atol=1e-7)
    assert_is_ours()


def test_convolutions_are_numpys(without_numba):
    without_numba()
    other, is_full = pt.dvector(), pt.scalar(dtype="bool")
    run = ours([V, other, is_full], Convolve1d()(V, other, is_full))
    lengths = (1, 2, 12, 16, 17, 27, 50)
    for m, n, mode in itertools.product(lengths, lengths, ("valid", "full")):
        x, y = RNG.normal(size=m), RNG.normal(size=n)
        assert_allclose(run(x, y, mode == "full"), np.convolve(x, y, mode), atol=1e-13, strict=True)
