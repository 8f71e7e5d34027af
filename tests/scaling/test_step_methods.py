"""PyMC chooses the same samplers, from one gradient."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from pytensor.graph import Apply, Op

import pytensor_compat as pc

pm = pytest.importorskip("pymc")
pytestmark = pytest.mark.client


class Undefined(Op):
    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].copy()

    def pullback(self, inputs, outputs, cotangents):
        return [pytensor.gradient.grad_undefined(self, 0, inputs[0])]

    L_op = pullback


OBSTACLES = {
    "none": lambda x: x,
    "an undefined gradient": Undefined(),
    "an op without one": wrap_py([pt.dscalar], [pt.dscalar])(np.array),
}


def choices(obstacle):
    with pm.Model() as model:
        total = sum(pm.Normal(f"x{n}") for n in range(5)) + pm.Poisson("count", 3)
        pm.Normal("y", total + obstacle(pm.Normal("hard")), observed=1.0)
    chosen = pm.sampling.mcmc.assign_step_methods(model)[1]
    return {method.__name__: [v.name for v in own] for method, own in chosen.items()}


@pytest.mark.parametrize("name", OBSTACLES)
def test_the_samplers_are_stocks(name):
    stock = choices(OBSTACLES[name])
    pc.install()
    assert choices(OBSTACLES[name]) == stock
    assert ("hard" in stock["NUTS"]) == (name == "none") and "x4" in stock["NUTS"]


def test_one_gradient_serves_all_variables(shim, monkeypatch):
    stock, calls = pytensor.gradient.grad, []
    monkeypatch.setattr(
        pytensor.gradient, "grad", lambda *a, **k: calls.append(a) or stock(*a, **k)
    )
    choices(OBSTACLES["none"])
    assert len(calls) == 1
