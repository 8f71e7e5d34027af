"""Pairs that differ in one thing never share a result."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.io import In

import pytensor_compat as pc
from pytensor_compat.options import stock_path
from tests.support import (
    PY,
    VALUES,
    build,
    draw,
    function,
    last_steps,
    leaves,
    loop,
    recipes,
    run_code,
    vectors,
)

pytestmark = pytest.mark.usefixtures("shim")
modes = pytest.mark.parametrize("mode", [PY, "NUMBA"], ids=["python", "numba"])
DATA = np.random.default_rng(0).normal(size=1001)


def one_byte_changed(array, i):
    array = array.copy()
    array.view("uint8")[array.nbytes // 2] ^= 16 * i
    return array


def indices(i):
    return np.array([*range(19), 3 if i else 19])


PAIRS = {
    "a byte of the data": lambda x, i: x[0] * one_byte_changed(DATA, i),
    "a byte of a uniform array": lambda x, i: x[0] * one_byte_changed(np.ones(100), i),
    "a byte inside an op": lambda x, i: OpFromGraph(
        [v := x.type()], [v[0] * one_byte_changed(DATA, i)]
    )(x),
    "data inside a loop": lambda x, i: loop(lambda a: pt.sin(a * (DATA + i)).sum(), sequences=[x]),
    "a signed zero": lambda x, i: pt.arctan2(np.float64([0.0, -0.0][i]), -x),
    "a dtype": lambda x, i: x.astype("float32")[0] * DATA.astype(["float32", "float64"][i]),
    "a typed number": lambda x, i: pt.exp(x * [17.0, 19.0][i]),
    "a computed number": lambda x, i: pt.exp(x) * (DATA + i).mean(),
    "duplicate indices": lambda x, i: pt.zeros(20)[indices(i)].inc(x)[indices(i)],
    "duplicates in a gradient": lambda x, i: pt.grad((x[indices(i)] ** 2).sum(), x),
    "negative indices": lambda x, i: x[indices(0) - 3 * i],
    "a mask": lambda x, i: x[DATA[i : 20 + i] > 0] * 2,
    "a mask of one": lambda x, i: x[np.arange(20) <= i] + x[0],
    "a check of the data": lambda x, i: pt.switch((pt.constant(abs(DATA) - i) >= 0).all(), x, -x),
    "an overflow in the data": lambda x, i: x[0] * pt.log(pt.exp(pt.constant(DATA + 1000 * i))),
    "a length": lambda x, i: (
        (x[0] * DATA[: 900 + i]).mean() + pt.grad((x[0] + DATA[: 900 + i]).sum(), x)
    ),
}


@modes
@pytest.mark.parametrize("make", PAIRS.values(), ids=PAIRS)
def test_each_of_a_pair_gets_stocks_result(make, mode):
    x, value = pt.dvector("x"), np.linspace(0.1, 1, 20)
    for i in (0, 1, 0):
        with stock_path():
            expected = function([x], make(x, i))(value)
        misses = pc.cache_info().misses
        result = function([x], make(x, i), mode)(value)
        assert result.dtype == expected.dtype
        assert_allclose(result, expected, rtol=1e-6 if result.dtype == "float32" else 1e-13)
    assert pc.cache_info().misses == misses and pc.cache_info().bypasses == 0


def test_one_byte_of_hidden_data_reaches_the_result():
    x = pt.dscalar("x")
    first, second = (function([x], x * one_byte_changed(DATA, i), "NUMBA")(1.0) for i in (0, 1))
    assert (first != second).sum() == 1 and last_steps()["kernel"].outcome == "hit"


def test_a_tag_that_a_rewrite_reads():
    def factor(lower):
        L = pt.dmatrix("L")
        if lower:
            L.tag.lower_triangular = True
        return function([L], pt.linalg.cholesky(L.dot(L.T)))([[1.0, 2.0], [0.0, 3.0]])

    with stock_path():
        expected = [factor(True), factor(False)]
    assert_allclose([factor(True), factor(False)], expected)


@modes
def test_a_mutable_input(mode):
    x = pt.dvector("x")
    function([In(x, mutable=True)], pt.exp(x), mode)
    function([x], pt.exp(x), mode)(value := np.zeros(3))
    assert not value.any()


@modes
def test_an_update(mode):
    state = pytensor.shared(np.zeros(2))
    function([], [], mode, updates={state: state + 1})()
    assert_allclose(function([], [state + 1], mode)(), [[2, 2]])
    assert_allclose(state.get_value(), [1, 1])


@modes
def test_a_generators_seed(mode):
    for seed in (1, 2):
        rng = pytensor.shared(np.random.default_rng(seed))
        following, noise = draw(rng)
        run = function([], noise, mode, updates={rng: following})
        assert_allclose([run(), run()], np.random.default_rng(seed).normal(size=2))
    assert pc.explain()[-1].reused == (mode == "NUMBA")


def test_a_config_flag():
    x = pt.dvector("x")
    function([x], pt.exp(x), "NUMBA")([1.0])
    with pytensor.config.change_flags(numba__fastmath=False):
        function([x], pt.exp(x), "NUMBA")
    assert all("config (numba__fastmath)" in step.reason for step in last_steps().values())


def mutated(recipe, path, leaf):
    """The recipe with the part at the end of ``path`` replaced."""
    parts = [i for i, part in enumerate(recipe) if isinstance(part, tuple)]
    if not parts or not path:
        return leaf
    i = parts[path[0] % len(parts)]
    return (*recipe[:i], mutated(recipe[i], path[1:], leaf), *recipe[i + 1 :])


@settings(max_examples=30)
@given(recipes, st.lists(st.integers(0, 1), min_size=1, max_size=5), leaves)
def test_mutated_random_graphs_equal_stock(recipe, path, leaf):
    def result(recipe):
        x, y = vectors()
        return function([x, y], build(recipe, x, y))(*VALUES)

    for variant in (recipe, mutated(recipe, path, leaf), recipe):
        with stock_path():
            expected = result(variant)
        assert_allclose(result(variant), expected, atol=1e-12)


def test_importing_numbas_backend_does_not_change_the_key():
    code = """
        import pytensor, pytensor.tensor as pt, pytensor_compat as pc
        pc.install()
        x = pt.dvector()
        pytensor.function([x], pt.exp(x) + x, mode="NUMBA")([1.0])
        import pytensor.link.numba.dispatch
        pytensor.function([x], pt.exp(x) + x, mode="NUMBA")([1.0])
        print(pc.cache_info().hits)
    """
    assert run_code(code) == "1"
