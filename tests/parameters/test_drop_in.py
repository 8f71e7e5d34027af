"""Cases in which only stock's own simplifying, of the whole real graph, gives stock's result."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.scan.op import Scan
from pytensor.tensor.optimize import minimize

from tests.support import PY, function, loop


def test_a_body_that_spells_one_part_twice_keeps_its_gradient(side):
    x, y = pt.dscalar("x"), pt.dscalar("y")
    op = OpFromGraph([y], [(pt.exp(2 * y) - 4) / (1 + pt.exp(2 * y))])
    assert_allclose(function([x], pt.grad(op(x), x), "NUMBA")(250.0), 0, atol=1e-12)


def test_terms_of_a_log_density_cancel(side):
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("added", pt.sqrt(x))
        pm.Potential("taken_back", -pt.sqrt(x))
    assert model.compile_dlogp(mode=PY)({"x": 0.0}) == 0


def test_a_disconnected_variable_is_reported(side):
    pm = pytest.importorskip("pymc")
    with pm.Model(coords={"group": range(3)}) as model:
        pm.Normal("used")
        pm.Flat("unused", dims="group")
    with pytest.warns(UserWarning, match="not part of the computational graph"):
        model.dlogp()


def test_a_copy_without_updates_leaves_the_weights_alone(side):
    x, w = pt.dvector("x"), pytensor.shared(np.array([1.0, 2, 3]))
    cost = ((w * x - np.array([4.0, 5, 7])) ** 2).sum()
    train = pytensor.function([x], cost, "NUMBA", updates={w: w - 0.1 * pt.grad(cost, w)})
    train.copy(delete_updates=True)(np.array([1.0, 2, 3]))
    assert w.get_value().tolist() == [1, 2, 3]


def test_a_batched_minimization_runs(side):
    def nearest(target):
        guess = pt.zeros(3, dtype="float64").copy()
        return minimize(((guess - 2.5 * target) ** 2).sum(), guess)[0]

    targets = pt.tensor("targets", shape=(2, 3), dtype="float64")
    found = pt.vectorize(nearest, signature="(n)->(n)")(targets)
    assert_allclose(function([targets], found, "FAST_COMPILE")(np.ones((2, 3))), 2.5, rtol=1e-5)


def test_the_first_ten_steps_of_a_loop_run_alone(side):
    x = pt.dscalar("x")
    steps = loop(lambda before: before * 1.5, outputs_info=x, n_steps=1000)
    nodes = function([x], steps[:10]).compiled.maker.fgraph.apply_nodes
    assert [node.inputs[0].data for node in nodes if isinstance(node.op, Scan)] == [10]
