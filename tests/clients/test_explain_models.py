import numpy as np
import pytensor
import pytest

import pytensor_compat as pc
from pytensor_compat.cache import memory, usage
from pytensor_compat.cache.store import Store
from tests.support import PY

pm = pytest.importorskip("pymc")
pytestmark = pytest.mark.client


def explained(slopes=("slope",), noise="noise", prior=pm.Normal):
    """What `explain` says of a regression, in a session that has only the folder to go by."""
    memory.clear_memory()
    x = np.random.default_rng(0).normal(size=30)
    with pm.Model() as model:
        mean = sum(prior(name, 0, 1) * x for name in slopes)
        pm.Normal(f"{noise}_outcome", mean, pm.HalfNormal(noise), observed=x + 1)
    seen = len(pc.explain())
    with pytensor.config.change_flags(mode=PY):
        compiled = model.logp_dlogp_function(ravel_inputs=True, mode="NUMBA")
    compiled.set_extra_values({})
    compiled(np.zeros(len(slopes) + 1))
    return str(type(pc.explain())(pc.explain()[seen:]))


def test_an_edit_is_told_by_the_models_variables_and_no_name_is_stored(folder):
    pc.install(cache=folder)
    first = explained()
    assert "first time for this model" in first and len(first.splitlines()) <= 4
    assert "\ntest_explain_models.py:23 model.logp_dlogp_function: reused 0 of" in first
    added = explained(("slope", "trend"))
    assert "`trend` is new; `noise_outcome` is defined differently" in added
    assert "    `slope` is defined differently" in explained(prior=pm.Laplace)
    unrelated = explained(("a", "b"), "scale", pm.Logistic)
    assert "first time for this model" in unrelated and "`" not in unrelated
    assert [m.n_variables for m in usage.by_model(Store(folder)) if m.model] == [4, 3, 4]
    stored = b"".join(file.read_bytes() for file in folder.iterdir())
    assert b"trend" not in stored and b"noise_outcome" not in stored
