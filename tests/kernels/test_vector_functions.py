"""The vector functions, against mpmath and against stock's special values."""

import mpmath as mp
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pytensor_compat as pc
from pytensor_compat.upstream import numba_runtime
from tests.support import last_steps

pytestmark = pytest.mark.skipif(numba_runtime.lanes() == 1, reason="this processor gets no lanes")

COUNT = 400
TINY, HUGE = 5e-324, np.finfo(float).max
SPECIAL = [0.0, TINY, 1e-310, 2.0**-1022, 1e-300, 1e-20, 0.5, 1, 2, 3, 26.5, 27.2, 40, 709.7, 710]
SPECIAL = np.array([*SPECIAL, 745, 746, 1e17, 1e305, HUGE, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def between(low, high):
    return lambda rng: rng.uniform(low, high, COUNT)


def sizes(low, high, sign=1, around=0):
    return lambda rng: around + sign * np.exp(rng.uniform(np.log(low), np.log(high), COUNT))


def both_signs(low, high, around=0):
    return sizes(low, high, 1, around), sizes(low, high, -1, around)


def near_multiples_of_half_pi(rng):
    return rng.integers(-(10**6), 10**6, COUNT) // 10 ** rng.integers(6, size=COUNT) * (np.pi / 2)


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


#: The exact function, and where to try it.
FUNCTIONS = {
    "exp": (mp.exp, between(-746, 709.78), between(-2, 2), *both_signs(TINY, 1)),
    "expm1": (mp.expm1, between(-50, 709.78), between(-2, 2), *both_signs(TINY, 1)),
    "log": (mp.log, sizes(TINY, HUGE), between(0.4, 3), *both_signs(1e-16, 0.5, 1)),
    "log1p": (
        mp.log1p,
        sizes(TINY, HUGE),
        between(-1, 3),
        sizes(TINY, 1, -1),
        sizes(1e-15, 1, 1, -1),
    ),
    "tanh": (mp.tanh, between(-22, 22), between(-1, 1), *both_signs(TINY, HUGE)),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), between(-700, 50), between(-5, 5)),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), between(-740, 740), between(-5, 40)),
    "erfc": (mp.erfc, between(-7, 28), between(-1, 3), *both_signs(TINY, 1)),
    "erf": (mp.erf, between(-7, 7), between(0.5, 1.5), *both_signs(TINY, HUGE)),
    "sin": (mp.sin, between(-7, 7), *both_signs(TINY, 1e9), near_multiples_of_half_pi),
    "cos": (mp.cos, between(-7, 7), *both_signs(TINY, 1e9), near_multiples_of_half_pi),
    "erfcx": (erfcx, between(-26, 30), between(-1, 3), sizes(1e-20, 1e7)),
    "gammaln": (mp.loggamma, sizes(1e-300, 1e300), between(0, 3), between(3, 12), sizes(8, 1e4)),
    "digamma": (mp.digamma, sizes(1e-300, 1e300), between(0, 3), between(3, 12), sizes(8, 1e4)),
}
#: Near their zeros, the bound is that of a result of this size.
FLOORS = {"gammaln": 0.25, "digamma": 0.5}


def compiled(name, dtype="float64"):
    inputs = [pt.vector(dtype=dtype) for _ in range(1 + (name == "pow"))]
    return pytensor.function(inputs, getattr(pt, name)(*inputs), mode="NUMBA")


def units_off(found, exact, *arguments, floor=0):
    """The largest error, in units in the last place."""
    worst = 0.0
    with mp.workprec(160):
        for value, *given in zip(found, *arguments, strict=True):
            right = exact(*(mp.mpf(float(number)) for number in given))
            unit = np.spacing(found.dtype.type(max(abs(float(right)), floor)))
            assert np.isfinite(value), given
            worst = max(worst, float(abs(mp.mpf(float(value)) - right) / float(unit)))
    return worst


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_within_four_units_in_the_last_place(name, shim):
    (exact, *ranges), rng = FUNCTIONS[name], np.random.default_rng(0)
    x = np.concatenate([draw(rng) for draw in ranges])
    assert units_off(compiled(name)(x), exact, x, floor=FLOORS.get(name, 0)) <= 4
    assert last_steps()["kernel"].outcome != "bypass"


def test_a_power_is_within_four_units_in_the_last_place(shim):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [draw(rng) for draw in (sizes(TINY, HUGE), between(0.5, 2), sizes(1e-6, 1e6))]
    )
    y = rng.uniform(-1, 1, x.size) * np.minimum(700 / abs(np.log(x)), 80)
    assert units_off(compiled("pow")(x, y), mp.power, x, y) <= 4


@pytest.mark.parametrize("name", ["exp", "log", "gammaln"])
def test_single_precision_is_as_accurate(name, shim):
    x = sizes(1e-30, 80)(np.random.default_rng(0)).astype("float32")
    found = compiled(name, "float32")(x)
    assert found.dtype == "float32"
    assert units_off(found, FUNCTIONS[name][0], x) <= 4


@pytest.mark.parametrize("name", [*FUNCTIONS, "log1mexp", "pow"])
def test_special_values_give_what_stock_gives(name):
    given = [grid.ravel() for grid in np.meshgrid(*[SPECIAL] * (1 + (name == "pow")))]
    expected = compiled(name)(*given)
    pc.install()
    found = compiled(name)(*given)
    assert_allclose(found, expected, rtol=1e-13, atol=TINY)
    assert_array_equal(found == 0, expected == 0)
    assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def test_a_result_does_not_depend_on_its_place_or_address(shim):
    x = pt.dvector()
    y = pt.gammaln(pt.softplus(x)) * pt.tanh(x)
    run = pytensor.function([x], [y, y.sum()], mode="NUMBA")
    values = np.random.default_rng(0).normal(size=53)
    each, total = run(values)
    for shift in range(1, 17):
        moved = np.empty(values.size + shift)[shift:]
        moved[:] = values
        assert run(moved)[1] == total
        assert_array_equal(run(values[shift:])[0], each[shift:])
