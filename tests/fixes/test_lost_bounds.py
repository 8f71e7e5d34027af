"""An index into a slice never reaches the slice's neighbours."""

import itertools

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.scan.op import Scan

from tests.support import function, loop

pytestmark = pytest.mark.usefixtures("shim")
VALUES = np.arange(6.0)
SLICES = np.s_[:3], np.s_[2:], np.s_[1:4], np.s_[-3:], np.s_[:-2], np.s_[::-1], np.s_[4:1:-1]


def outcome(compute, *arguments):
    try:
        return float(compute(*arguments))
    except IndexError:
        return None


@pytest.mark.parametrize("length", [6, None])
@pytest.mark.parametrize("part", SLICES, ids=str)
def test_an_index_into_a_slice_is_numpys(part, length):
    x, i = pt.dvector("x", shape=(length,)), pt.lscalar("i")
    run = function([x, i], x[part][i])
    for at in range(-7, 7):
        assert outcome(run, VALUES, at) == outcome(VALUES[part].__getitem__, at)


def test_so_is_a_constant_one():
    x = pt.dvector("x")
    for part, at in itertools.product(SLICES, (-4, -1, 0, 3)):
        run = function([x], x[part][at])
        for values in (VALUES, VALUES[:2]):
            assert outcome(run, values) == outcome(values[part].__getitem__, at)


def test_a_scan_still_keeps_only_its_last_state():
    x, n = pt.dvector("x"), pt.lscalar("n")
    run = function([x, n], loop(lambda state: state * 2, outputs_info=[x], n_steps=n)[-1])
    graph = run.compiled.maker.fgraph
    (node,) = (node for node in graph.apply_nodes if isinstance(node.op, Scan))
    kept = function(graph.inputs, node.outputs[0], Mode("py", None), accept_inplace=True)
    assert run([1.0], 10) == 1024 and kept([1.0], 10).size <= 2
