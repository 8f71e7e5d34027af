"""Plain loops in place of a library's call lose no more digits, and accept no more matrices."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.tensor.signal import convolve1d

import pytensor_compat as pc
from tests.support import function


def on_both_sides(case):
    stock = case()
    pc.install()
    return case(), stock


def test_a_convolution_of_singles_is_summed_in_doubles(shim):
    x, kernel = pt.fvectors("x", "kernel")
    run = function([x, kernel], convolve1d(x, kernel, mode="valid"), "NUMBA")
    for length in (1003, 1031):  # One result at a time, and in blocks.
        assert_allclose(run(np.full(length, 0.1, "f"), np.ones(1000, "f")), 100, rtol=5e-7)


def test_without_fastmath_a_convolution_keeps_its_order():
    def case():
        x, kernel = pt.dvectors("x", "kernel")
        with pytensor.config.change_flags(numba__fastmath=False):
            run = function([x, kernel], convolve1d(x, kernel, mode="valid"), "NUMBA")
            return run(np.array([1e16, -1e16, 1]), np.ones(3))

    assert_array_equal(*on_both_sides(case))


@pytest.mark.parametrize(("dtype", "small"), [("float64", 1e-3), ("float32", 0.05)])
def test_lapack_says_whether_a_small_matrix_is_positive_definite(dtype, small):
    below = np.tril(np.random.default_rng(0).normal(size=(200, 4, 4)), -1)
    factors = (below + np.diag([1, small, small, 0])).astype(dtype)

    def refused():
        matrix = pt.matrix("matrix", dtype=dtype)
        run = function([matrix], pt.linalg.cholesky(matrix), "NUMBA")
        return [np.isnan(run(factor @ factor.T)).any() for factor in factors]

    ours, stock = on_both_sides(refused)
    assert ours == stock and 0 < sum(stock) < len(stock)
