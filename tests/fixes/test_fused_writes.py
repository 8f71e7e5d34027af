"""Writes by an index keep their meaning where stock's Numba fuses them into a loop."""

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pytensor_compat as pc
from tests.support import function

M, V, J = pt.dmatrix("M"), pt.dvector("V"), pt.lvector("J")
GRAPHS = {
    "an increment and a set": lambda: [V[J].inc(pt.exp(V)), V[J].set(pt.tanh(V))],
    "a set and an increment": lambda: [M[:, J].set(pt.exp(V)), V[J].inc(pt.tanh(pt.exp(V)))],
    "duplicates that count once": lambda: [
        pt.inc_subtensor(M[J, J], pt.exp(V), ignore_duplicates=True)
    ],
}


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize("name", GRAPHS)
def test_numba_agrees_with_python(name, reuse):
    given = np.arange(9.0).reshape(3, 3), np.array([0.5, 1.0, 1.5]), [2, 0, 0]
    expected = function([M, V, J], GRAPHS[name]())(*given)
    pc.install(reuse=reuse)
    found = function([M, V, J], GRAPHS[name](), "NUMBA")(*given)
    for ours, right in zip(found, expected, strict=True):
        assert_allclose(ours, right, strict=True)
