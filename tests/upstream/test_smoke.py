"""The short test, which also runs on the releases that lie between the supported lines."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph

import pytensor_compat as pc
from pytensor_compat.cache import memory
from pytensor_compat.shim.switch import states
from tests.support import function, loop


def test_no_feature_is_off():
    assert [state for state in states() if state.state == "off"] == []


def fit(seed):
    """A loss and its gradient, with indexing and sums that PyTensor may fuse into one loop."""
    rng, effects = np.random.default_rng(seed), pt.dvector("effects")
    groups, y = rng.integers(3, size=100), rng.normal(size=100)
    loss = ((pt.exp(effects[groups]) - y) ** 2).sum()
    compiled = function([effects], [loss, pt.grad(loss, effects)], "NUMBA")
    point = np.array([0.1, -0.2, 0.3])
    means = np.exp(point[groups])
    exact = ((means - y) ** 2).sum(), *np.bincount(groups, 2 * (means - y) * means)
    assert_allclose(np.hstack(compiled(point)), exact)
    return compiled


def test_a_refit_under_numba_is_right_and_reused(folder):
    pc.install(cache=folder)
    fit(0)
    memory.clear_memory()
    compiled = fit(1)
    assert all("hit" in step.outcome for step in pc.explain()[-1].steps), pc.explain()
    assert not any(isinstance(op, OpFromGraph) for op in compiled.ops)  # Stock fused nothing.


def test_nested_graphs_are_frozen_and_differentiate():
    pc.install(late_folding=True)
    x, value = pt.dvector("x"), np.array([0.5, -1.0])
    op = OpFromGraph([x], [loop(pt.sin, sequences=[x])])
    rows = pytensor.graph.vectorize_graph(op(x), {x: pt.stack([x, x])})
    slope = pt.grad(rows.sum() * pt.eye(10).sum(), x)
    before = pc.freeze([x], [slope])
    assert_allclose(function([x], slope)(value), 20 * np.cos(value))
    assert pc.freeze([x], [slope]) is before
