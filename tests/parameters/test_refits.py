"""After one fit, a new process rewrites and compiles nothing for a refit, and is right."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.tensor.optimize import minimize

import pytensor_compat as pc
from pytensor_compat.cache import memory
from tests.clients.comparing import PY, draws, logp_and_gradient
from tests.support import RELEASE


def work_done(seen):
    """The steps since then that were not reused."""
    steps = [(record.title, step) for record in pc.explain()[seen:] for step in record.steps]
    return [(title, step) for title, step in steps if step.outcome in ("miss", "bypass")]


def refit(results, first, second, folder, mode="NUMBA", expected=None):
    expected = results(second, PY) if expected is None else expected
    pc.install(cache=folder)
    results(first, mode)
    memory.clear_memory()
    seen = len(pc.explain())
    assert_allclose(results(second, mode), expected, rtol=1e-8, atol=1e-10)
    assert work_done(seen) == [] and (mode != "NUMBA" or pc.cache_info().disk_hits)


def normal(*size):
    return np.random.default_rng(size).normal(size=size)


def mean_loss(rows):
    slope, y = pt.dscalar("slope"), normal(rows)
    return slope, ((y - slope * np.linspace(0.2, 3, rows)) ** 2).sum() / len(y)


def data_in_an_objective(rows):
    slope, best = pt.dscalar("slope"), pt.dvector("best", shape=(1,))
    found, _ = minimize(((normal(rows) * slope - best) ** 2).sum() / rows, best)
    return slope, pytensor.graph.graph_replace(found, {best: pt.as_tensor(np.zeros(1))}).sum()


def longer_loop(rows):
    slope = pt.dscalar("slope")
    steps = pytensor.scan(
        lambda y, total: pt.tanh(total * slope + y * 0.3),
        sequences=[normal(rows)],
        outputs_info=[slope],
        return_updates=False,
    )
    return slope, steps[-1] + steps.mean()


def in_layout(layout):
    slope, table = pt.dscalar("slope"), normal(6, 4)
    wide = np.repeat(table, 2, axis=1)
    data = {"C": table, "transposed": table.T.copy().T, "strided": wide[:, ::2]}[layout]
    return slope, pt.dot(pt.exp(slope * data), np.linspace(2, 3, 4)).sum()


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize(
    "build, first, second, mode",
    [
        (mean_loss, 100, 300, "NUMBA"),
        (mean_loss, 37, 100, "NUMBA"),
        (longer_loop, 20, 200, "NUMBA"),
        (data_in_an_objective, 30, 70, PY),
        (in_layout, "C", "transposed", "NUMBA"),
        (in_layout, "C", "strided", "NUMBA"),
    ],
)
def test_a_function(build, first, second, mode, folder):
    def results(case, mode):
        slope, loss = build(case)
        with pytensor.config.change_flags(mode=mode):
            return pytensor.function([slope], [loss, pt.grad(loss, slope)])(0.3)

    refit(results, first, second, folder, mode)


def regression(pm, rows=200, groups=10, scale=10):
    x, y = normal(2, rows)
    level = pm.Normal("level", 0, scale, shape=groups)
    mean = level[np.arange(rows) % groups] + pm.Normal("slope", 0, 7) * x
    pm.Normal("y", mean, pm.HalfNormal("noise", scale), observed=y)


def with_dims(pm, groups):
    pm.modelcontext(None).add_coord("group", range(groups))
    level = pm.Normal("level", dims="group") + pm.Normal("slope") * normal(groups)
    pm.Normal("y", level[np.arange(100) % groups], observed=normal(100))


def schools(pm, count=8):
    effect = pm.Normal("mean", 0, 5) + pm.HalfCauchy("spread", 5) * pm.Normal("z", shape=count)
    pm.Normal("y", effect, np.arange(9, 9 + count), observed=(normal(count) * 10).round())


def gamma_prior(pm, alpha, beta):
    pm.Normal("y", 0, pm.Gamma("noise", alpha, beta), observed=normal(30))


def autoregression(pm, rows):
    rho, start = pm.Normal("rho", 0, 0.3, shape=2), pm.Normal.dist(0, 3, shape=2)
    pm.AR("y", rho, pm.HalfNormal("noise"), init_dist=start, observed=normal(rows))


def garch(pm, rows):
    omega, alpha = pm.HalfNormal("omega"), pm.Uniform("alpha", 0, 0.5)
    pm.GARCH11("y", omega, alpha, 0.25, initial_vol=1.0, observed=normal(rows))


def gaussian_process(pm, rows):
    covariance = pm.gp.cov.ExpQuad(1, ls=pm.HalfNormal("length", 3))
    gp = pm.gp.Marginal(cov_func=covariance)
    gp.marginal_likelihood("y", normal(rows, 1), normal(rows), sigma=pm.HalfNormal("noise"))


def switchpoint(pm, first, rows):
    years = np.arange(first, first + rows)
    change = pm.Uniform("change", years.min(), years.max())
    rate = pm.math.switch(change >= years, pm.Exponential("early", 3), pm.Exponential("late", 3))
    pm.Poisson("y", rate, observed=np.random.default_rng(rows).poisson(2, rows))


MODELS = {
    "a prior": (regression, {"scale": 10}, {"scale": 2.5}),
    "a prior in more digits": (regression, {"scale": 10.0}, {"scale": 0.3}),
    "a prior's shape": (gamma_prior, {"alpha": 3, "beta": 4}, {"alpha": 4.5, "beta": 0.1}),
    "groups": (regression, {"groups": 10}, {"groups": 300, "rows": 700}),
    "named groups": (with_dims, {"groups": 5}, {"groups": 7}),
    "27 rows": (regression, {"rows": 27}, {"rows": 31}),
    "across 64 rows": (regression, {"rows": 100}, {"rows": 37}),
    "8 schools, a parameter for each": (schools, {"count": 8}, {"count": 11}),
    "AR": (autoregression, {"rows": 50}, {"rows": 130}),
    "GARCH": (garch, {"rows": 100}, {"rows": 130}),
    "Gaussian process": (gaussian_process, {"rows": 20}, {"rows": 70}),
    "switchpoint": (switchpoint, {"first": 1851, "rows": 40}, {"first": 1900, "rows": 111}),
}
models = pytest.mark.parametrize("build, first, second", MODELS.values(), ids=MODELS)


def model_of(build, case):
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        build(pm, **case)
    return model


@pytest.mark.client
@models
def test_a_models_gradient(build, first, second, folder, request):
    if build is gamma_prior and RELEASE < (3, 4):
        reason = "before 3.4, stock orders the terms of a sum differently for these two priors"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    refit(lambda case, mode: logp_and_gradient(model_of(build, case), mode), first, second, folder)


@pytest.mark.client
@models
def test_a_models_predictions_and_log_likelihood(build, first, second, folder):
    pm = pytest.importorskip("pymc")

    def results(case, mode):
        def options():
            return {"compile_kwargs": {"mode": mode}}  # PyMC 5 edits the dict.

        with model_of(build, case), pytensor.config.change_flags(mode=PY):
            trace = pm.sample_prior_predictive(3, random_seed=1, **options())
            posterior = (
                type(trace)(posterior=trace.prior)
                if hasattr(trace, "groups") and callable(trace.groups)
                else type(trace).from_dict({"posterior": trace.prior.dataset})
            )
            later = pm.sample_posterior_predictive(
                posterior, random_seed=1, progressbar=False, **options()
            )
            fit = pm.compute_log_likelihood(
                posterior, extend_inferencedata=False, progressbar=False, **options()
            )
        return np.hstack(
            [draws(trace.prior_predictive), draws(later.posterior_predictive), draws(fit)]
        )

    # Numba draws some distributions by other methods than SciPy does, so each has its own control.
    stock = results(second, PY)
    with pc.installed():
        assert_allclose(results(second, PY), stock, rtol=1e-8, atol=1e-10)
        on_a_miss = results(second, "NUMBA")
    refit(results, first, second, folder, expected=on_a_miss)


@pytest.mark.client
def test_bambis_automatic_priors_on_new_data(folder):
    bambi, pandas = map(pytest.importorskip, ("bambi", "pandas"))

    def results(rows, mode):
        x, y = normal(2, rows) * rows
        table = pandas.DataFrame({"x": x, "y": y, "g": (np.arange(rows) % 4).astype(str)})
        model = bambi.Model("y ~ x + (1|g)", table)
        model.build()
        return logp_and_gradient(model.backend.model, mode)

    refit(results, 40, 90, folder)


@pytest.mark.client
def test_two_priors_that_happen_to_be_equal_need_at_most_a_new_driver(folder):
    pc.install(cache=folder)
    logp_and_gradient(model_of(regression, {"scale": 10}), "NUMBA")
    made = pc.cache_info().piece_misses
    logp_and_gradient(model_of(regression, {"scale": 7}), "NUMBA")
    assert pc.cache_info().piece_misses <= made + 1
