"""Reads and writes by an index keep their meaning where stock's Numba fuses them into a loop."""

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pytensor_compat as pc
from tests.support import function

M, V, J = pt.dmatrix("M"), pt.dvector("V"), pt.lvector("J")
GRAPHS = {
    "an increment and a set": lambda: [V[J].inc(pt.exp(V)), V[J].set(pt.tanh(pt.exp(V)))],
    "a set and an increment": lambda: [V[J].set(pt.exp(V)), V[J].inc(pt.tanh(pt.exp(V)))],
    "duplicates that count once": lambda: [
        pt.inc_subtensor(V[J], pt.exp(V[J]), ignore_duplicates=True),
        pt.inc_subtensor(M[J, J], pt.tanh(M[0] * 0 + V[0]), ignore_duplicates=True),
    ],
    "a slice beside an index": lambda: [pt.exp(M[1:, J]), M[1:, J].inc(pt.sin(M[:2]))],
}


@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize("name", GRAPHS)
def test_numba_agrees_with_python(name, reuse):
    given = np.arange(9.0).reshape(3, 3), np.array([0.5, 1.0, 1.5]), [2, 0, 0]
    if name.endswith(("set", "increment")):
        given[2][-1] = 1
    expected = function([M, V, J], GRAPHS[name]())(*given)
    pc.install(reuse=reuse)
    found = function([M, V, J], GRAPHS[name](), "NUMBA")(*given)
    for ours, right in zip(found, expected, strict=True):
        assert_allclose(ours, right, strict=True)
