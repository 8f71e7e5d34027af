"""Libraries built on PyMC, unchanged. Each runs on the lines that it supports."""

import numpy as np
import pytest

from tests.clients.comparing import PY, assert_same_under_shim, logp_and_gradient

pm, pd = pytest.importorskip("pymc"), pytest.importorskip("pandas")
pytestmark = pytest.mark.client


def normal(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def test_bambi(folder):
    bambi = pytest.importorskip("bambi")
    table = pd.DataFrame({"x": normal(60), "y": normal(60, 1), "group": list("abc") * 20})

    def results():
        model = bambi.Model("y ~ x + (1 | group)", table)
        model.build()
        return logp_and_gradient(model.backend.model, "NUMBA")

    assert_same_under_shim(results, folder)


def test_marginalize(folder):
    extras = pytest.importorskip("pymc_extras")

    def results():
        with pm.Model() as model:
            means = pm.Normal("means", [-1, 1])
            kind = pm.Bernoulli("kind", pm.Beta("p", 2, 2), shape=30)
            pm.Normal("y", means[kind], observed=normal(30))
        return logp_and_gradient(extras.marginalize(model, ["kind"]), "NUMBA")

    assert_same_under_shim(results, folder)


def test_a_state_space_model(folder):
    statespace = pytest.importorskip("pymc_extras.statespace")

    def results():
        arima = statespace.BayesianSARIMAX(
            order=(1, 0, 0), stationary_initialization=True, verbose=False
        )
        with pm.Model(coords=arima.coords) as model:
            pm.Beta("ar_params", 2, 2, dims=arima.param_dims["ar_params"])
            pm.HalfNormal("sigma_state")
            days = pd.date_range("2020-01-01", periods=30)
            arima.build_statespace_graph(pd.DataFrame(normal((30, 1)), index=days))
        return logp_and_gradient(model, PY)

    assert_same_under_shim(results, folder, uses_numba=False)


def test_a_marketing_mix_model(folder):
    mmm = pytest.importorskip("pymc_marketing.mmm")
    weeks = pd.date_range("2020-01-06", periods=30, freq="W-MON")
    spend = pd.DataFrame({"date": weeks, "tv": abs(normal(30)), "web": abs(normal(30, 1))})

    def results():
        model = mmm.MMM(
            date_column="date",
            channel_columns=["tv", "web"],
            target_column="y",
            adstock=mmm.GeometricAdstock(l_max=4),
            saturation=mmm.LogisticSaturation(),
        )
        model.build_model(spend, pd.Series(abs(normal(30, 2)), name="y"))
        return logp_and_gradient(model.model, "NUMBA")

    assert_same_under_shim(results, folder)
