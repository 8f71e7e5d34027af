import gc
import json
import pickle
import sys

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.special
from numpy.testing import assert_allclose
from pytensor.graph.replace import vectorize_graph

import pytensor_compat as pc
from tests.support import draw, function, last_steps, loop, run_code

pytestmark = pytest.mark.usefixtures("shim")


def grouped(seed, rows):
    """A gradient in which the number of rows and the data's values both become constants."""
    rng = np.random.default_rng(seed)
    group, y = rng.integers(12, size=rows), rng.normal(size=rows)
    means, scale = pt.dvector("means", shape=(12,)), pt.dscalar("scale")
    logp = (-(((y - means[group]) / scale) ** 2) / 2 - pt.log(scale)).sum()
    run = function([means, scale], [logp, *pt.grad(logp, [means, scale])], "NUMBA")
    expected = [-(y**2).sum() / 8 - rows * np.log(2), np.bincount(group, y, 12) / 4]
    assert_allclose(
        np.hstack(run(np.zeros(12), 2.0)), np.hstack([*expected, (y**2).sum() / 8 - rows / 2])
    )


def test_new_data_with_any_number_of_rows_reuse_the_kernel():
    grouped(0, 100)
    for seed, rows in enumerate([100, 101, 70_000], 1):
        grouped(seed, rows)
        assert last_steps()["kernel"].outcome == "hit", pc.explain()[-1]


def test_few_rows_share_a_kernel_of_their_own():
    grouped(0, 37)
    grouped(1, 64)
    assert last_steps()["kernel"].outcome == "hit", pc.explain()[-1]


@pytest.mark.parametrize("order", [1, -1])
def test_a_constant_and_an_argument_in_its_place_get_kernels_of_their_own(order):
    x, y, data = pt.dvector("x"), pt.dvector("y"), np.array([2.0, 5.0, 7.0])
    calls = [
        lambda: function([x], x - data, "NUMBA")(np.ones(3)),
        lambda: function([x, y], x - y, "NUMBA")(np.ones(3), data),
    ]
    for call in calls[::order]:
        assert_allclose(call(), 1 - data)


def test_so_do_loops_and_batched_inner_graphs():
    a, v = pt.dscalar("a"), pt.dvector("v")
    for rows in (20, 300):
        data = np.random.default_rng(rows).normal(size=rows)
        sums = loop(
            lambda x, s: s * a + x, sequences=[data], outputs_info=[pt.zeros(())], mode=None
        )
        diagonals = vectorize_graph(pt.diag(v), {v: (a * data)[None].repeat(2, 0)})
        results = function([a], [sums, diagonals], "NUMBA")(1.0)
        assert_allclose(results[0], data.cumsum())
        assert_allclose(results[1], [np.diag(data)] * 2)
    assert last_steps()["kernel"].outcome == "hit", pc.explain()[-1]


def test_functions_that_share_a_kernel_keep_their_own_data():
    x, arrays = pt.dscalar("x"), np.random.default_rng(0).normal(size=(2, 3, 20))
    runs = [function([x], x * array.copy(), "NUMBA") for array in arrays]
    assert_allclose(function([x], x * arrays[0].T, "NUMBA")(1.0), arrays[0].T)
    gc.collect()
    assert_allclose([run(2.0) for run in runs], 2 * arrays)


def test_jit_fn_has_the_stock_signature_in_python_and_in_numba():
    x, state = pt.dvector("x"), pytensor.shared(np.ones(20))
    data = np.random.default_rng(0).normal(size=20)
    checked = pytensor.raise_op.Assert("negative")(x, x[0] >= 0)
    jit_fn = pytensor.function([x], checked * data + state, mode="NUMBA").vm.jit_fn
    caller = numba.njit(lambda a, b: jit_fn(a, b)[0] * 2)
    assert_allclose(jit_fn(np.ones(20), np.zeros(20))[0], data)
    assert_allclose(caller(np.ones(20), np.ones(20)), 2 * data + 2)
    with pytest.raises(AssertionError, match="negative"):
        caller(-np.ones(20), np.ones(20))


def test_jit_fn_pickles_with_its_constants():
    x, data = pt.dscalar("x"), np.random.default_rng(0).normal(size=20)
    original = pytensor.function([x], x * data, mode="NUMBA").vm.jit_fn
    twin = pickle.loads(pickle.dumps(original))
    del original
    gc.collect()
    assert_allclose(twin(np.array(2.0))[0], 2 * data)


def hard_to_cache(folder, seed):
    """A constant over 10^6 bytes, a special function, LAPACK and a generator."""
    from numba.core import event

    pc.install(cache=folder)
    data = np.random.default_rng(seed).uniform(1, 2, size=(400, 400))
    a, rng = pt.dscalar("a"), pytensor.shared(np.random.default_rng(1))
    following, noise = draw(rng)
    outputs = [
        pt.psi(a * data).sum(),
        pt.linalg.cholesky(a * pt.eye(2) + 1)[0, 0],
        noise,
    ]
    with event.install_recorder("numba:compile") as compiles:
        results = pytensor.function([a], outputs, mode="NUMBA", updates={rng: following})(3.0)
    assert_allclose(
        results, [scipy.special.psi(3 * data).sum(), 2, np.random.default_rng(1).normal()]
    )
    generated = "pytensor.link.numba.dispatch" in sys.modules
    print(json.dumps([last_steps()["kernel"][:3], len(compiles.buffer), generated]))


def test_numba_and_scipy_import_as_usual_after_their_extensions_were_loaded_alone():
    code = """
        import sys
        from pytensor_compat.upstream import numba_runtime
        numba_runtime.start()
        early = [numba_runtime.scipy_address(f"scipy.{n}") for n in ("blas.ddot", "lapack.dgesv")]
        assert "numba" not in sys.modules
        import numba, numpy as np, scipy.linalg.cython_blas, scipy.linalg.cython_lapack
        find = numba.extending.get_cython_function_address
        assert early[0] == find(scipy.linalg.cython_blas.__name__, "ddot")
        assert early[1] == find(scipy.linalg.cython_lapack.__name__, "dgesv")
        print(numba.njit(lambda x: x.copy() @ x)(np.ones(3)), numba._dynfunc.__name__)
    """
    assert run_code(code) == "3.0 numba._dynfunc"


def test_a_disk_hit_generates_no_source_and_compiles_nothing(folder):
    def run(seed, **environment):
        code = f"from tests.kernels.test_kernels import *; hard_to_cache({str(folder)!r}, {seed})"
        return json.loads(run_code(code, env=environment))

    assert run(0)[0][1] == "miss"
    assert run(1) == [["kernel", "disk hit", ""], 0, False]
    (_, outcome, reason), *_ = run(2, NUMBA_CPU_NAME="generic")
    assert outcome == "miss" and "machine (CPU" in reason
