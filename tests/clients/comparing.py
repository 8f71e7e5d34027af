import numpy as np
import pytensor
from numpy.testing import assert_allclose

import pytensor_compat as pc
from pytensor_compat.cache import memory
from tests import support

# Python runs a fused loop one element at a time.
PY = support.PY.excluding("fusion")


def logp_and_gradient(model, mode):
    with pytensor.config.change_flags(mode=PY if mode is PY else pytensor.config.mode):
        point = {name: value + 0.01 for name, value in model.initial_point(0).items()}
        compiled = model.compile_fn(
            [model.logp(), model.dlogp()], inputs=model.value_vars, mode=mode
        )
        return np.hstack(compiled(point))


def draws(group):
    return np.hstack([group[name].values.ravel() for name in sorted(group.data_vars)])


def assert_same_under_shim(results, folder=False, rtol=1e-7, uses_numba=True):
    """Compare stock with a miss and a hit as the README sets them up, then with every option."""
    expected, gained = results(), []
    assert np.isfinite(expected).all()
    for options in ({}, {}, {"late_folding": True, "verify": True}):
        pc.install(cache=folder, **options)
        if folder:
            memory.clear_memory()
        hits = pc.cache_info().hits
        assert_allclose(results(), expected, rtol=rtol, atol=1e-8)
        gained.append(pc.cache_info().hits - hits)
    assert gained[1] > gained[0] or not uses_numba
