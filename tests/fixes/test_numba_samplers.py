"""Under Numba no sampler hangs on NaN, and a seed gives stock's draws."""

import faulthandler

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.tensor import random

import pytensor_compat as pc
from tests.support import function, loop, quick

X = pt.dvector("x")
SOUND, UNSOUND = [0.5, 0.25], [np.nan, 0.25]


def pairs(x):
    return pt.stack([x, 1 - pt.switch(pt.isnan(x), 0.5, x)], axis=-1)


FLOATS = {
    "gamma": lambda rng: random.gamma(X, scale=2.0, size=(3, 2), rng=rng).T,
    "inverse gamma": lambda rng: random.invgamma(X, 2.0, rng=rng),
    "chi-square": lambda rng: random.chisquare(X, rng=rng),
    "beta": lambda rng: random.beta(X, 2.0, rng=rng),
    "beta, the second": lambda rng: random.beta(0.5, X.astype("float32"), rng=rng),
    "t": lambda rng: random.t(X, rng=rng),
    "Dirichlet": lambda rng: random.dirichlet(pairs(X), rng=rng),
    "in a loop": lambda rng: loop(
        lambda x, rng: random.gamma(x, scale=1.0, rng=rng).owner.outputs[::-1],
        sequences=[X],
        outputs_info=[None, rng],
    )[0],
}
COUNTS = {
    "negative binomial": lambda rng: random.negative_binomial(X * 10, 0.5, rng=rng),
    "binomial": lambda rng: random.binomial(100, X, rng=rng),
    "multinomial": lambda rng: random.multinomial(100, pairs(X), rng=rng),
    "Poisson": lambda rng: random.poisson(X * 100, rng=rng),
    "geometric": lambda rng: random.geometric(X, rng=rng),
    "choice": lambda rng: random.choice(2, 2, replace=False, p=X / X.sum(), rng=rng),
}


@pytest.fixture(autouse=True)
def _no_hang():
    """Machine code that hangs takes no signal."""
    faulthandler.dump_traceback_later(600, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def seeded(build):
    return function([X], build(pytensor.shared(np.random.default_rng(0))), "NUMBA")


def with_stocks_draws(build):
    expected = seeded(build)(SOUND)
    pc.install()
    assert_array_equal((run := seeded(build))(SOUND), expected, strict=True)
    return run


@pytest.mark.parametrize("name", quick(FLOATS, "gamma", "Dirichlet"))
def test_a_nan_parameter_gives_nan_in_its_own_draws_alone(name):
    first, second = with_stocks_draws(FLOATS[name])(UNSOUND)
    assert np.isnan(first).all() and np.isfinite(second).all()


@pytest.mark.parametrize("name", quick(COUNTS, "negative binomial"))
def test_a_nan_parameter_of_a_count_raises(name):
    run = with_stocks_draws(COUNTS[name])
    with pytest.raises(ValueError, match="draw is NaN"):
        run(UNSOUND)


def test_a_cauchy_draw_has_its_centre_and_its_scale(shim):
    draws = seeded(lambda rng: random.cauchy(X[0], X[1], size=5, rng=rng))([10.0, 3.0])
    assert_allclose(draws, 10 + 3 * np.random.default_rng(0).standard_cauchy(5))


@pytest.mark.parametrize("items", [50, np.arange(50), np.arange(100).reshape(2, 50).T], ids=np.ndim)
def test_a_choice_without_replacement_is_among_all_items(shim, items):
    draws = seeded(lambda rng: random.choice(items, (2, 3), replace=False, rng=rng))(SOUND)
    chosen = np.random.default_rng(0).permutation(50)[:6].reshape(2, 3)
    assert_array_equal(draws, items[chosen] if np.ndim(items) else chosen)
