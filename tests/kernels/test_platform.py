"""A little of all that depends on the machine. ``scripts/test-platforms`` runs this everywhere."""

import threading

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.special
from numpy.testing import assert_allclose
from pytensor.compile.ops import FromFunctionOp

import pytensor_compat as pc
from tests.support import draw, loop

X = pt.dvector("x")
DATA = np.random.default_rng(0).uniform(0.5, 2, 301)


@pytest.fixture(autouse=True)
def _only_our_kernels(shim):
    yield
    assert pc.cache_info().misses + pc.cache_info().hits
    assert not pc.cache_info().bypasses, pc.explain()


def function(*arguments, **options):
    return pytensor.function(*arguments, mode="NUMBA", **options)


def test_the_gradient_of_a_likelihood_by_groups_in_two_threads():
    groups = np.arange(len(DATA)) % 3
    logp = (DATA * X[groups] - pt.softplus(X[groups]) + pt.gammaln(DATA + X[groups])).sum()
    run, given, found = function([X], pt.grad(logp, X)).vm.jit_fn, DATA[:3].copy(), []
    terms = DATA - scipy.special.expit(given[groups]) + scipy.special.psi(DATA + given[groups])
    run(given)
    threads = [
        threading.Thread(target=lambda: found.extend(run(given)[0] for _ in range(200)))
        for _ in range(2)
    ]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    assert_allclose(found, [np.bincount(groups, terms)] * 400, rtol=1e-10)


def test_functions_of_the_c_library():
    n = pt.ivector("n")
    outputs = [pt.sin(X) * pt.cos(X), X ** n.astype("float64"), pt.exp(X) + pt.log1p(X)]
    powers = np.arange(len(DATA), dtype="int32") % 7 - 3
    expected = [np.sin(DATA) * np.cos(DATA), DATA**powers, np.exp(DATA) + np.log1p(DATA)]
    assert_allclose(function([X, n], outputs)(DATA, powers), expected, rtol=1e-12)


@pytest.mark.parametrize("size", [3, 60])
def test_linear_algebra(size):
    matrix, given = pt.dmatrix("matrix"), np.outer(DATA[:size], DATA[:size]) + np.eye(size)
    factor = pt.linalg.cholesky(matrix)
    assert_allclose(function([matrix], factor @ factor.T)(given), given, rtol=1e-12)


def test_a_scan_with_a_draw():
    rng = pytensor.shared(np.random.default_rng(1))
    following, start = draw(rng)
    sums = loop(lambda x, total: total + x, sequences=[X], outputs_info=[start])
    run = function([X], sums, updates={rng: following})
    for first in np.random.default_rng(1).normal(size=2):
        assert_allclose(run(DATA), first + DATA.cumsum())


def test_a_frame_of_several_pages():
    """Windows has each page of the stack touched in turn, by a function of its own."""
    parts = function([X], [X[i : i + 2] for i in range(90)])(DATA)
    assert_allclose(parts, [DATA[i : i + 2] for i in range(90)])


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_errors_and_calls_of_python():
    def checked(x):
        if x[0] < 0:
            raise KeyError("from Python")
        return x * 2

    i, op = pt.lscalar("i"), FromFunctionOp(checked, [X.type], [X.type], None)
    run = function([X, i], op(pt.specify_shape(X, len(DATA)))[i])
    assert run(DATA, 1) == 2 * DATA[1]
    for error, given in [(KeyError, -DATA), (AssertionError, DATA[1:]), (IndexError, DATA)]:
        with pytest.raises(error):
            run(given, 999)
