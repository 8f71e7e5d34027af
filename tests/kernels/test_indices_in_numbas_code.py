"""An op that is left to Numba raises IndexError where the Python linker does."""

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor import sparse
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import get_mode
from pytensor.ifelse import ifelse
from pytensor.scan.op import Scan

import pytensor_compat as pc
from pytensor_compat.kernels.pieces import Library
from tests.support import function, loop, quick

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")
X, AT, MASK = pt.dmatrix("x"), pt.lvector("at"), pt.vector("mask", dtype="bool")
VALUES = np.arange(9.0).reshape(3, 3)


def in_a_batch(x, at):
    row = pt.dvector()
    return pt.vectorize(OpFromGraph([row, AT], [row[AT] * 2]), "(n),(k)->(k)")(x, at)


BY_INTEGERS = {
    "a read": lambda: X[AT],
    "a read of columns": lambda: X[1:, AT],
    "a read of pairs": lambda: X[AT, AT[::-1]],
    "a read beside a new axis": lambda: X[None, :, AT],
    "a set": lambda: X[:, AT].set(1),
    "an increment": lambda: X[0][AT].inc(1),
    "an increment of duplicates once": lambda: pt.inc_subtensor(X[AT], 1, ignore_duplicates=True),
    "a gradient": lambda: pt.grad(pt.sin(X[0][AT]).sum(), X),
    "a scan": lambda: loop(lambda row, at: pt.exp(row[at]).sum(), sequences=X, non_sequences=AT),
    "a branch": lambda: ifelse(X[0, 1] > 0, pt.exp(X[1][AT]).sum(), X[0, 0]),
    "a batch": lambda: in_a_batch(X, AT),
    "pivots": lambda: pt.linalg.lu_solve((X + np.eye(3), AT), X[0]),
    "sparse rows": lambda: sparse.get_item_list(sparse.csr_from_dense(X), AT).toarray(),
    "sparse pairs": lambda: sparse.get_item_2lists(sparse.csr_from_dense(X), AT, AT),
}
BY_MASKS = {
    "a read": lambda: X[MASK],
    "a read of columns": lambda: X[:, MASK],
    "a set": lambda: X[MASK].set(1),
    "an increment": lambda: X[:, MASK].inc(1),
}


@pytest.fixture
def left_to_numba(monkeypatch):
    monkeypatch.setattr(Library, "may_write", lambda library, node: not is_left(node))

    def is_left(node):
        thing = node.op.value.thing
        return "Advanced" in str(thing) or hasattr(thing, "body") or isinstance(thing, Scan)


def compare(index, output, right, wrong, mode="NUMBA"):
    reference = function([X, index], output)
    pc.install()
    run = function([X, index], output, mode)
    assert_allclose(run(VALUES, right), reference(VALUES, right))
    for given in wrong:
        for side in (reference, run):
            with pytest.raises(IndexError):
                side(VALUES, given)
    assert "could not be built" not in str(pc.explain()[-1])


@pytest.mark.parametrize("form", quick(BY_INTEGERS, "a set", "a branch"))
def test_an_integer_out_of_range(form, left_to_numba):
    compare(AT, BY_INTEGERS[form](), [2, -3, 1], [[0, 3, 1], [0, -4, 1]])


@pytest.mark.parametrize("form", quick(BY_MASKS, "a set"))
def test_a_mask_of_another_length(form, left_to_numba):
    wrong = [[True, False], [True, False, True, False], [True] * 4]
    mode = get_mode("NUMBA").excluding("bool_idx_to_nonzero")
    compare(MASK, BY_MASKS[form](), [True, False, True], wrong, mode)


@pytest.mark.parametrize("form", quick(BY_MASKS, "a read"))
def test_a_mask_of_another_length_after_stocks_rewrite(form):
    compare(MASK, BY_MASKS[form](), [True, False, True], [[True, False], [True, False] * 2])


def test_a_scan_does_not_read_past_a_short_sequence(shim, left_to_numba):
    steps = loop(lambda row, s: s + row, sequences=X, outputs_info=X[0], n_steps=AT[0])
    run = function([X, AT], steps[-1], "NUMBA")
    assert_allclose(run(VALUES, [3]), VALUES[0] + VALUES.sum(0))
    with pytest.raises(IndexError):
        run(VALUES, [4])
