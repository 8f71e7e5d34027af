"""What a log density and its gradient share is computed once."""

import numpy as np
import pytensor
import pytest

from tests.support import PY

pm = pytest.importorskip("pymc")
DATA = np.random.default_rng(0).normal(size=(20, 3))
FACTORS_AGAIN = pytest.mark.skipif(
    not pytensor.__version__.startswith("2."), reason="PyTensor 3 needs no Cholesky factor here"
)


def group_effects():
    effects = pm.HalfNormal("spread", 2) * pm.Normal("z", shape=4)
    pm.Normal("y", pm.math.tanh(effects), observed=DATA[:4, 0])


def correlated():
    """On 2.38, a rewrite copies the parameter that holds the indices of the diagonal."""
    chol, _, _ = pm.LKJCholeskyCov("chol", n=3, eta=2.0, sd_dist=pm.Exponential.dist(1.0, shape=3))
    effects = pm.MvNormal("effects", pm.Normal("mean", 0.0, 3.0, shape=3), chol=chol, shape=(4, 3))
    pm.Normal("y", (DATA * effects[np.arange(20) % 4]).sum(axis=1), observed=DATA[:, 0] + 1)


@pytest.mark.parametrize(
    "build, step, mode",
    [
        (group_effects, "Tanh", PY.excluding("fusion")),
        pytest.param(correlated, "Cholesky", PY, marks=FACTORS_AGAIN),
    ],
)
def test_a_costly_step_is_not_repeated_for_the_gradient(build, step, mode, shim):
    with pm.Model() as model:
        build()
    outputs = [model.logp(), model.dlogp()]
    function = model.compile_fn(outputs, inputs=model.value_vars, point_fn=False, mode=mode)
    assert sum(step in str(node.op) for node in function.maker.fgraph.apply_nodes) == 1
