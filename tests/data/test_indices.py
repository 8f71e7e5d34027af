"""A constant index that is out of range raises, where stock's Numba code reads past the end."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph

from pytensor_compat.upstream.lines import LAZY_IF_ELSE
from tests.support import loop

pytestmark = pytest.mark.usefixtures("shim")
EFFECTS, FROM_ONE = pt.tensor("effects", shape=(3,)), np.array([1, 2, 3, 1])

USES = {
    "read": lambda x: pt.exp(x[FROM_ONE]).sum(),
    "after a slice": lambda x: pt.outer(x, x)[:, FROM_ONE],
    "write": lambda x: x[FROM_ONE].inc(np.arange(4.0)),
    "in a subgraph": lambda x: OpFromGraph([y := x.type()], [pt.exp(y[FROM_ONE])])(x),
    "in a loop": lambda x: loop(
        lambda s, x: pt.exp(s * x)[FROM_ONE].sum(), outputs_info=x[0], non_sequences=x, n_steps=2
    ),
}


@pytest.mark.parametrize("use", USES)
def test_the_error_has_the_index_the_length_and_the_name(use):
    with pytest.raises(IndexError, match=r"index 3 .*'effects'.* length 3"):
        pytensor.function([EFFECTS], USES[use](EFFECTS), "NUMBA")


def test_a_refit_checks_its_own_indices():
    def fit(group):
        return pytensor.function([EFFECTS], pt.exp(EFFECTS[np.array(group)]).sum(), "NUMBA")

    assert fit([-3, 2, 0, 1])(np.zeros(3)) == 4
    with pytest.raises(IndexError, match="index -4"):
        fit([-4, 2, 0, 1])


def test_a_branch_that_never_runs_raises_nothing():
    flag = pt.scalar("flag", dtype="bool")
    out = pytensor.ifelse(flag, EFFECTS.sum(), EFFECTS[FROM_ONE].sum())
    run = pytensor.function([flag, EFFECTS], out, "NUMBA")
    if LAZY_IF_ELSE:  # In older releases, Numba's code computes both branches.
        assert run(True, np.ones(3)) == 3


@pytest.mark.client
def test_sampling_raises_it():
    pm, _ = pytest.importorskip("pymc"), pytest.importorskip("nutpie")
    with pm.Model(coords={"county": list("abc")}):
        effects = pm.Normal("effects", dims="county")
        pm.Normal("y", effects[FROM_ONE], observed=np.arange(4.0))
        with pytest.raises(IndexError, match=r"index 3 .*effects.* length 3"):
            pm.sample(5, tune=5, chains=1, nuts_sampler="nutpie", progressbar=False)
