"""Memory that a call frees is at hand for the next."""

import platform

import pytest

from tests.support import run_code


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="this is about glibc's heap")
def test_a_calls_temporary_arrays_are_not_faulted_in_anew(monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # Starting a Dask cluster sets it.
    code = """
        import resource, numpy as np, pytensor, pytensor.tensor as pt, pytensor_compat as pc
        pc.install()
        x, given = pt.dmatrix(), np.eye(400)
        powers = [x]
        for _ in range(8):
            powers.append(powers[-1] @ x)
        run = pytensor.function([x], pt.mul(*powers).sum(), mode="NUMBA")
        for _ in range(4):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            run(given)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    assert int(run_code(code)) < 100
