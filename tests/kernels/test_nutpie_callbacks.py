import ctypes

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.raise_op import Assert

pytestmark = pytest.mark.client


def test_the_sampler_gets_values_and_status_codes_with_no_compile_by_numba(shim):
    pm, nutpie = pytest.importorskip("pymc"), pytest.importorskip("nutpie")
    from numba.core import event

    def compiled():
        with pm.Model() as model:
            x, weights = pm.Flat("x", shape=2), pm.Data("weights", np.ones((2, 2)))
            checked = Assert()(x[0], x[0] < 100)
            pm.Potential("p", pt.sqrt(checked) + pt.log(x[1]) * weights[-1, 0])
        return nutpie.compile_pymc_model(model)

    def logp(model, *point):
        arrays = np.array(point), np.zeros(2), np.zeros(1)
        pointers = [array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for array in arrays]
        record = model.user_data.ctypes.data
        return (
            model.compiled_logp_func.ctypes(len(point), *pointers, record),
            *arrays[2],
            *arrays[1],
        )

    compiled()
    with event.install_recorder("numba:compile") as compiles:
        model = compiled()
    assert not compiles.buffer
    assert_allclose(logp(model, 4.0, 1.0), [0, 2, 0.25, 1])
    assert_allclose(logp(model.with_data(weights=np.arange(9.0).reshape(3, 3)), 4.0, 1.0)[3], 6)
    points = [(1.0,), (200.0, 1.0), (0.0, 1.0), (1.0, -1.0)]
    assert [logp(model, *point)[0] for point in points] == [-1, 1, 3, 4]
