"""Constants and inputs that are not plain tensors reuse machine code too."""

import numpy as np
import pytensor.tensor as pt
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from tests.support import function, last_steps

pytestmark = pytest.mark.usefixtures("shim")


def test_named_dimensions():
    xtensor = pytest.importorskip("pytensor.xtensor")
    for rows in (5, 9):
        weights = xtensor.as_xtensor(np.arange(rows) + 0.5, dims=("row",))
        x = xtensor.xtensor("x", dims=("row",), shape=(None,))
        assert function([x], (x * weights).sum().values, "NUMBA")(np.ones(rows)) == rows**2 / 2
    assert last_steps()["kernel"].outcome == "hit"


def test_a_sparse_design_matrix():
    sparse, effects = pytest.importorskip("pytensor.sparse"), pt.dmatrix("effects")
    for rows, groups in (7, 3), (12, 5):
        design = scipy.sparse.csr_matrix(np.eye(groups)[np.arange(rows) % groups] * rows)
        run = function([effects], sparse.structured_dot(design, effects), "NUMBA")
        values = np.arange(groups, dtype=float)[:, None]
        assert_allclose(run(values), design @ values)
    assert last_steps()["kernel"].outcome == "hit"


def test_a_wide_matrix_and_its_transpose_are_one_array(shim):
    b, matrix = pt.dvector("b"), np.random.default_rng(0).normal(size=(400, 400))
    run = function([b], pt.grad(pt.sin(pt.dot(matrix, b)).sum(), b), "NUMBA")
    assert_allclose(run(np.ones(400)), matrix.T @ np.cos(matrix.sum(1)))
    held = run.compiled.vm.jit_fn.kernel.constants.values
    assert sum(value.size >= matrix.size for value in held) == 1
