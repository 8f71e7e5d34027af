"""PyMC's models with `pm.Data`, under nutpie and under PyMC's own methods."""

import gc

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pytensor_compat as pc
from tests.data.calling import said_lately, sampled
from tests.support import loop

pytestmark = [pytest.mark.client, pytest.mark.usefixtures("shim")]
POINT, WAVES = np.linspace(-1, 1, 7), np.arange(1.0, 5)


@pytest.fixture
def pm():
    return pytest.importorskip("pymc")


@pytest.fixture
def nutpie(pm):
    return pytest.importorskip("nutpie")


def data(seed, count=600):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=count), rng.integers(-3, 3, size=count)
    return {"x": x, "g": g, "y": np.sin(x) + seed + rng.normal(size=count)}


def model_of(pm, given):
    with pm.Model() as model:
        x, g, y = (pm.Data(name, value) for name, value in given.items())
        effects, weights = pm.Flat("effects", shape=3), pm.Flat("weights", shape=4)
        mean = pm.Deterministic("mean", effects[g] + pt.sin(x[:, None] * WAVES) @ weights)
        pm.Potential("fit", -0.5 * (y - mean) ** 2)
    return model


def design(x, g, y):
    return np.hstack([np.eye(3)[g], np.sin(x[:, None] * WAVES)])


def by_hand(given):
    residuals = given["y"] - design(**given) @ POINT
    return [0, -0.5 * residuals @ residuals, *(residuals @ design(**given))]


def best(given):
    return np.linalg.lstsq(design(**given), given["y"])[0]


def test_with_data_takes_effect_and_the_old_model_goes_on_working(pm, nutpie):
    old = nutpie.compile_pymc_model(model_of(pm, data(0)))
    assert "what depends only on 'x' was computed once" in said_lately()
    misses = pc.cache_info().misses
    new = old.with_data(**data(1, 900))
    assert pc.cache_info().misses == misses and "900 rows became" in str(pc.explain())
    pc.uninstall()
    newest = new.with_transform_adapt().with_data(y=data(2, 900)["y"])
    assert_allclose(sampled(new, POINT), by_hand(data(1, 900)))
    del new
    gc.collect()
    assert_allclose(sampled(newest, POINT), by_hand({**data(1, 900), "y": data(2, 900)["y"]}))
    assert_allclose(sampled(old, POINT), by_hand(data(0)))
    assert sampled(old, POINT, newest.user_data)[0] == -1


def test_chains_in_threads_draw_from_the_new_data(pm, nutpie):
    model = nutpie.compile_pymc_model(model_of(pm, data(0))).with_data(**data(3))
    options = {"draws": 200, "tune": 200, "chains": 3, "seed": 0, "progress_bar": False}
    draws, alone = (nutpie.sample(model, cores=n, **options).posterior for n in (3, 1))
    found = np.concatenate([draws["effects"], draws["weights"]], axis=-1)
    assert_allclose(found.mean((0, 1)), best(data(3)), atol=0.03)
    assert_allclose(draws["mean"], found @ design(**data(3)).T)
    assert np.array_equal(draws["weights"], alone["weights"])


@pytest.mark.parametrize("count", [1, 0])
def test_lengths_may_disagree_between_two_changes_and_never_broadcast(pm, nutpie, count):
    model = nutpie.compile_pymc_model(model_of(pm, data(0)))
    given = data(1, count)
    halfway = model.with_data(y=given["y"])
    assert sampled(halfway, POINT)[0] == 1
    assert_allclose(sampled(halfway.with_data(x=given["x"], g=given["g"]), POINT), by_hand(given))


def test_a_loop_over_the_data_takes_new_data_after_the_shim_is_gone(pm, nutpie):
    with pm.Model() as model:
        x, rate = pm.Data("x", np.arange(5.0)), pm.Flat("rate")
        total = loop(lambda now, s: s / 2 + now, sequences=x, outputs_info=pt.zeros(()))[-1]
        steps = loop(
            lambda now, s, r: s + now * r, sequences=x, outputs_info=total, non_sequences=rate
        )
        pm.Potential("last", steps[-1])
    compiled = nutpie.compile_pymc_model(model)
    pc.uninstall()
    assert sampled(compiled.with_data(x=[4.0, 2.0, 1.0]), [3.0]) == [0, 3 + 7 * 3, 7]


def test_a_bad_index_raises_when_the_data_are_prepared(pm, nutpie):
    bad, words = {**data(0), "g": data(0)["g"] + 1}, r"^index 3 .*'effects'.* length 3.*'g'[^\n]*$"
    with pytest.raises(IndexError, match=words), model_of(pm, bad) as written:
        nutpie.compile_pymc_model(written)
    model = nutpie.compile_pymc_model(written := model_of(pm, data(0)))
    with pytest.raises(IndexError, match=words):
        model.with_data(g=bad["g"])
    assert_allclose(sampled(model, POINT), by_hand(data(0)))


def test_pymcs_own_gradient_follows_set_data(pm):
    model = model_of(pm, data(0, 3_000))
    run = model.logp_dlogp_function(ravel_inputs=True, mode="NUMBA")
    run.set_extra_values({})
    assert "what depends only on 'x' is kept until the data change" in said_lately()
    for given in (data(0), data(1, 900)):
        pm.set_data(given, model=model)
        assert_allclose(np.hstack(run(POINT)), by_hand(given)[1:])


@pytest.mark.slow
def test_advi_keeps_what_depends_on_the_data(pm):
    options = {"obj_optimizer": pm.adam(learning_rate=0.02), "compile_kwargs": {"mode": "NUMBA"}}
    fit = pm.fit(
        1500, model=model_of(pm, data(1, 3_000)), progressbar=False, random_seed=0, **options
    )
    assert "what depends only on 'x' is kept until the data change" in said_lately()
    assert_allclose(fit.mean.eval(), best(data(1, 3_000)), atol=0.15)
