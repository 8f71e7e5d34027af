"""PyMC, unchanged, gives stock's results under the shim."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pytensor_compat as pc
from pytensor_compat.cache import memory
from pytensor_compat.upstream import lines
from tests.clients.comparing import PY, assert_same_under_shim, draws, logp_and_gradient
from tests.late_folding.test_late_folding import largest_constant
from tests.support import RELEASE, function, quick, run_code

pm = pytest.importorskip("pymc")
from benchmarks.models import MODELS  # noqa: E402

pytestmark = pytest.mark.client


@pytest.mark.skipif(lines.VERSION == "3.3.8", reason="minutes of Numba, much the same as on 3.4.1")
@pytest.mark.slow
@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_six_models_give_stocks_logp_and_gradient_and_a_refit_compiles_nothing(build, folder):
    cases = [(0, 0), (1, 0), (2, 37)]
    expected = [logp_and_gradient(build(*case), PY) for case in cases]
    pc.install(cache=folder)
    outcomes = []
    for case, values in zip(cases, expected, strict=True):
        memory.clear_memory()
        misses = pc.cache_info().misses
        assert_allclose(logp_and_gradient(build(*case), "NUMBA"), values, rtol=1e-6, atol=1e-7)
        (kernel,) = [step for step in pc.explain()[-1].steps if step.stage == "kernel"]
        outcomes.append((pc.cache_info().misses - misses, kernel.outcome))
    assert outcomes[1:] == [(0, "disk hit")] * 2


@pytest.mark.slow
@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_six_models_with_late_folding(build):
    expected = logp_and_gradient(build(), PY)
    pc.install(late_folding=True)
    assert_allclose(logp_and_gradient(build(), PY), expected, rtol=1e-6, atol=1e-8)


def test_a_gaussian_process_keeps_no_dense_identity_or_mask():
    pc.install(late_folding=True)
    model = MODELS["marginal_gp"]()
    run = function(model.value_vars, [model.logp(), model.dlogp()], "NUMBA")
    assert largest_constant(run) == 400  # The data.


def test_the_variable_leaves_the_order_of_pymcs_imports_alone():
    code = """
        import sys
        from pytensor_compat.import_hooks import when_imported
        when_imported("pytensor", lambda module: print("pymc.pytensorf" in sys.modules))
        import pymc as pm
        print(pm.Model.dlogp.__wrapped__.__name__)
    """
    found = run_code(code, env={"PYTENSOR_COMPAT": "1"})
    assert found.splitlines() == ["False", "dlogp"]


def small_model(seed=0, rows=40):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    with pm.Model() as model:
        slope, noise = pm.Normal("slope"), pm.HalfNormal("noise")
        mean = pm.Deterministic("mean", slope * x)
        pm.Normal("y", mean, noise, observed=0.5 * x + rng.normal(size=rows))
    return model


def sample(sampler, **options):
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    return pm.sample(5, tune=5, chains=2, random_seed=1, nuts_sampler=sampler, **quiet, **options)


@pytest.mark.parametrize("sampler", quick(["pymc", "nutpie", "numpyro"], "nutpie"))
def test_samplers(sampler, folder):
    pytest.importorskip(sampler)
    options = {"cores": 1} if sampler != "pymc" else {"cores": 2, "mp_ctx": "spawn"}
    assert_same_under_shim(
        lambda: draws(sample(sampler, model=small_model(), **options).posterior),
        folder,
        rtol=1e-5,
        uses_numba=sampler == "nutpie" or (sampler == "pymc" and RELEASE >= (3, 0)),
    )


def predictions(model, trace):
    def numba():
        return {"compile_kwargs": {"mode": "NUMBA"}}  # PyMC 5 edits the dict.

    with model:
        prior = pm.sample_prior_predictive(5, random_seed=1, **numba()).prior_predictive
        posterior = pm.sample_posterior_predictive(
            trace, random_seed=1, progressbar=False, **numba()
        )
        likelihood = pm.compute_log_likelihood(
            trace, extend_inferencedata=False, progressbar=False, **numba()
        )
    return np.hstack([draws(prior), draws(posterior.posterior_predictive), draws(likelihood)])


def test_predictive_sampling_and_the_log_likelihood(folder):
    trace = sample("pymc", model=small_model(), cores=1)
    assert_same_under_shim(lambda: predictions(small_model(), trace), folder)


def test_a_whole_fit_on_another_number_of_rows_compiles_nothing():
    pytest.importorskip("nutpie")

    def fit(rows):
        model = small_model(rows, rows)
        trace = sample("nutpie", model=model, cores=1)
        return np.hstack([draws(trace.posterior), predictions(model, trace)])

    expected = fit(150)
    pc.install()
    fit(100)
    seen = len(pc.explain())
    assert_allclose(fit(150), expected, rtol=1e-5, atol=1e-8)
    anew = [step.stage for r in pc.explain()[seen:] for step in r.steps if step.outcome != "hit"]
    assert anew == []


def test_nutpie_reuses_the_kernels_for_new_data_and_still_takes_with_data():
    nutpie = pytest.importorskip("nutpie")

    def posterior_mean(compiled):
        trace = nutpie.sample(compiled, draws=200, tune=200, chains=1, seed=1, progress_bar=False)
        return float(trace.posterior["mu"].mean())

    pc.install()
    for centre in (3.0, -4.0):
        with pm.Model() as model:
            offset = pm.Data("offset", 0.0)
            data = np.random.default_rng(0).normal(centre, 0.1, size=50)
            pm.Normal("y", pm.Normal("mu", 0, 10) + offset, 0.1, observed=data)
        seen, compiled = len(pc.explain()), nutpie.compile_pymc_model(model)
        assert posterior_mean(compiled) == pytest.approx(centre, abs=0.1)
    assert {s.outcome for r in pc.explain()[seen:] for s in r.steps if s.stage == "kernel"} == {
        "hit"
    }
    assert posterior_mean(compiled.with_data(offset=np.array(1.0))) == pytest.approx(-5, abs=0.1)


def test_custom_distributions(folder):
    def results():
        values = []
        for factor in (1.0, 2.0):  # Two closures with one name.

            def dist(mu, size, factor=factor):
                return pm.math.exp(pm.Normal.dist(mu * factor, 1, size=size))

            def logp(value, mu, factor=factor):
                return -factor * (value - mu) ** 2

            with pm.Model() as model:
                mu = pm.Normal("mu", 1)
                y = pm.CustomDist("y", mu, dist=dist, observed=np.linspace(0.3, 2, 20))
                pm.CustomDist("z", mu, logp=logp, observed=np.linspace(0.3, 2, 20))
            values += [logp_and_gradient(model, PY), pm.draw(y, random_seed=1, mode=PY)]
        return np.hstack(values)

    assert_same_under_shim(results, folder, uses_numba=False)


def test_models_are_built_and_compiled_in_four_threads(folder):
    # In a process of its own: PyTensor's threads may restore its flags out of order.
    code = """
        import sys, numpy as np, pymc as pm, pytensor_compat as pc
        from concurrent.futures import ThreadPoolExecutor

        def error(rows):
            counts = np.arange(rows) % 5
            with pm.Model() as model:
                pm.Poisson("y", pm.math.exp(pm.Flat("level")), observed=counts)
            return abs(model.compile_dlogp(mode="NUMBA")({"level": 0.0})[0] - (counts - 1).sum())

        pc.install(cache=sys.argv[1])
        with ThreadPoolExecutor(4) as pool:
            print(max(pool.map(error, range(20, 32))))
    """
    assert float(run_code(code, folder, env={"PYTENSOR_FLAGS": "cxx="})) < 1e-12
