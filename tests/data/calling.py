"""What the tests of prepared data share."""

import ctypes

import numpy as np
import pytensor
from numpy.testing import assert_allclose
from pytensor.compile.mode import Mode

import pytensor_compat as pc
from tests.support import function


def compiled(inputs, outputs, **options):
    return pytensor.function(inputs, outputs, "NUMBA", on_unused_input="ignore", **options)


def said(run):
    """What was done with a function's data."""
    return [step.reason for step in run.vm.jit_fn.kernel.record.steps if step.stage == "data"]


def said_lately():
    return [step.reason for record in pc.explain() for step in record.steps if step.stage == "data"]


def assert_right(run, inputs, outputs, *values):
    """Compare with the graph as it was written."""
    with pytensor.config.change_flags(cxx=""), np.errstate(all="ignore"):
        expected = function(inputs, outputs, Mode("py", None))(*values)
    for found, right in zip(run(*values), expected, strict=True):
        assert_allclose(found, right, rtol=1e-10, atol=1e-10, strict=True)


def sampled(model, point, record=None):
    """The status, the log density and the gradient that nutpie's sampler gets."""
    arrays = np.array(point, float), np.zeros(len(point)), np.zeros(1)
    pointers = [array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for array in arrays]
    record = model.user_data if record is None else record
    status = model.compiled_logp_func.ctypes(len(point), *pointers, record.ctypes.data)
    return [status, *arrays[2], *arrays[1]]
