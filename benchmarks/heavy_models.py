"""Models that applied users wait on, as they write them. Each takes a size, and gives a model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt


def _rows(n, k=8, groups=100, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, k))
    g = rng.integers(groups, size=n)
    eta = X @ np.linspace(-1, 1, k) + np.random.default_rng(1).normal(size=groups)[g]
    return rng, X, g, eta


def glm(n=10_000, data="Xgy", family="bernoulli", deterministic=False):
    """A multilevel regression. `data` says which of X, g and y go in pm.Data."""
    rng, X, g, eta = _rows(n)
    y = {
        "bernoulli": lambda: rng.binomial(1, 1 / (1 + np.exp(-eta))),
        "normal": lambda: eta + rng.normal(size=n),
        "negbin": lambda: rng.negative_binomial(3, 3 / (3 + np.exp(eta / 2))),
    }[family]()
    coords = {"obs": np.arange(n), "feature": list("abcdefgh"), "group": np.arange(100)}
    with pm.Model(coords=coords) as model:
        if "X" in data:
            X = pm.Data("X", X, dims=("obs", "feature"))
        if "g" in data:
            g = pm.Data("g", g, dims="obs")
        if "y" in data:
            y = pm.Data("y_data", y, dims="obs")
        b = pm.Normal("b", 0, 2, dims="feature")
        tau = pm.HalfNormal("tau", 2)
        a = pm.Normal("a", 0, tau, dims="group")
        eta = X @ b + a[g]
        if deterministic:
            eta = pm.Deterministic("eta", eta, dims="obs")
        if family == "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=y, dims="obs")
        elif family == "normal":
            pm.Normal("y", eta, pm.HalfNormal("sigma", 2), observed=y, dims="obs")
        else:
            alpha = pm.Exponential("alpha", 0.3)
            pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=alpha, observed=y, dims="obs")
    return model


def lkj_slopes(n=20_000, groups=200, k=3, by_column=False):
    rng, X, g, eta = _rows(n, k, groups)
    X[:, 0] = 1
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=k, eta=2, sd_dist=pm.Exponential.dist(1))
        z = pm.Normal("z", shape=(k, groups))
        beta = pm.Normal("mu", 0, 2, shape=k) + (chol @ z).T
        if by_column:
            mean = sum(beta[g, j] * X[:, j].copy() for j in range(k))
        else:
            mean = (beta[g] * X).sum(axis=1)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=eta + rng.normal(size=n))
    return model


def softmax(n=10_000, k=10, classes=5, by_hand=False):
    rng, X, _, _ = _rows(n, k)
    y = (X @ rng.normal(size=(k, classes)) + rng.gumbel(size=(n, classes))).argmax(axis=1)
    with pm.Model() as model:
        a = pm.ZeroSumNormal("a", 2, shape=classes)
        B = pm.ZeroSumNormal("B", 2, shape=(k, classes))
        eta = a + X @ B
        if by_hand:
            pm.Potential("y", (eta * np.eye(classes)[y]).sum() - pt.logsumexp(eta, axis=1).sum())
        else:
            pm.Categorical("y", p=pm.math.softmax(eta, axis=1), observed=y)
    return model


def _curve(n):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, n))[:, None]
    return rng, x, np.sin(x[:, 0]) + 0.3 * np.sin(6.28 * x[:, 0])


def _matern(name=""):
    return pm.HalfNormal("eta" + name, 2) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("ell" + name, 3, 2))


def gp_marginal(n=300):
    rng, x, f = _curve(n)
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=_matern())
        gp.marginal_likelihood("y", x, f + 0.3 * rng.normal(size=n), pm.HalfNormal("sigma", 1))
    return model


def gp_latent(n=200):
    rng, x, f = _curve(n)
    with pm.Model() as model:
        latent = pm.gp.Latent(cov_func=_matern()).prior("f", x)
        pm.Poisson("y", pt.exp(latent), observed=rng.poisson(np.exp(f)))
    return model


def hsgp(n=5_000):
    rng, x, f = _curve(n)
    with pm.Model() as model:
        slow = pm.gp.HSGP(m=[30], c=1.5, cov_func=_matern("1")).prior("slow", x)
        fast = pm.gp.HSGP(m=[100], c=1.5, cov_func=_matern("2")).prior("fast", x)
        cov = pm.gp.cov.Periodic(1, period=1, ls=pm.Gamma("ell3", 3, 2))
        season = pm.gp.HSGPPeriodic(m=20, scale=pm.HalfNormal("eta3", 1), cov_func=cov)
        mean = slow + fast + season.prior("season", x)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=f + 0.3 * rng.normal(size=n))
    return model


def hsgp_on_data(n=5_000, counts=False):
    """The inputs are in pm.Data, for predictions. Stock then builds the basis at every gradient."""
    rng, x, f = _curve(n)
    with pm.Model() as model:
        curve = pm.gp.HSGP(m=[100], c=1.5, cov_func=_matern()).prior("curve", pm.Data("x", x))
        if counts:
            pm.Poisson("y", pt.exp(curve), observed=rng.poisson(np.exp(f)))
        else:
            pm.Normal("y", curve, pm.HalfNormal("sigma", 1), observed=f + 0.3 * rng.normal(size=n))
    return model


def hsgp_of_counts(n=5_000):
    return hsgp_on_data(n, counts=True)


def survey(n=20_000):
    """Every predictor is a category, so many rows are alike."""
    rng = np.random.default_rng(0)
    sizes = {"region": 30, "age": 4, "schooling": 4}
    with pm.Model() as model:
        eta = pm.Normal("base")
        for name, size in sizes.items():
            effects = pm.Normal(f"by_{name}", 0, pm.HalfNormal(f"sd_{name}"), shape=size)
            eta = eta + effects[pm.Data(name, rng.integers(size, size=n))]
        pm.Bernoulli("y", logit_p=eta, observed=pm.Data("answers", rng.binomial(1, 0.4, n)))
    return model


def varying_slopes(n=12_000, groups=400, counts=False):
    """The rows come sorted by group, as they do from a table."""
    rng = np.random.default_rng(0)
    g, x = np.sort(rng.integers(groups, size=n)), rng.normal(size=n)
    with pm.Model() as model:
        eta = pm.Normal("a", shape=groups)[g] + pm.Normal("b", shape=groups)[g] * x
        if counts:
            pm.Poisson("y", pt.exp(eta), observed=rng.poisson(2, n))
        else:
            pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=rng.normal(size=n))
    return model


def autoregression(n=5_000):
    with pm.Model() as model:
        rho, first = pm.Normal("rho", 0, 0.5, shape=3), pm.Normal.dist(0, 5)
        y = np.random.default_rng(0).normal(size=n)
        pm.AR("y", rho, sigma=pm.HalfNormal("sigma"), constant=True, init_dist=first, observed=y)
    return model


def correlated_outcomes(n=10_000, k=3):
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=k, eta=2, sd_dist=pm.Exponential.dist(1))
        y = np.random.default_rng(0).normal(size=(n, k))
        pm.MvNormal("y", pm.Normal("mu", shape=k), chol=chol, observed=y)
    return model


def factorization(n=100_000, users=900, items=1_700, k=10):
    rng = np.random.default_rng(0)
    user, item = np.sort(rng.integers(users, size=n)), rng.integers(items, size=n)
    with pm.Model() as model:
        tastes, traits = (
            pm.Normal("tastes", shape=(users, k)),
            pm.Normal("traits", shape=(items, k)),
        )
        pm.Normal("y", (tastes[user] * traits[item]).sum(-1), 0.7, observed=rng.normal(size=n))
    return model


def ordinal(n=10_000, levels=5):
    rng, X, _, _ = _rows(n, 4)
    with pm.Model() as model:
        ordered, start = pm.distributions.transforms.ordered, np.linspace(-2, 2, levels - 1)
        cuts = pm.Normal("cuts", start, 2, transform=ordered)
        eta = X @ pm.Normal("b", shape=4)
        pm.OrderedLogistic("y", eta, cuts, compute_p=False, observed=rng.integers(levels, size=n))
    return model


def mixture(n=10_000, parts=3):
    with pm.Model() as model:
        shares = pm.Dirichlet("shares", np.full(parts, 2.0))
        mu, sigma = pm.Normal("mu", np.arange(parts), 2), pm.HalfNormal("sigma", shape=parts)
        pm.NormalMixture(
            "y", shares, mu, sigma, observed=np.random.default_rng(0).normal(1, 1.5, n)
        )
    return model


def many_variables(n=100):
    """One small regression for each of n sites, written in a loop: 3 n variables."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        for i in range(n):
            x, y = rng.normal(size=(2, 30 + i))
            mean = pm.Normal(f"a{i}", 0, 2 + i) + pm.Normal(f"b{i}", 0, 3 + i) * x
            pm.Normal(f"y{i}", mean, pm.HalfNormal(f"s{i}", 4 + i), observed=y)
    return model


def panel(n=8, k=3):
    """A vector autoregression for each of n firms, whose covariances share a part."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        common, _, _ = pm.LKJCholeskyCov("common", n=k, eta=2, sd_dist=pm.Exponential.dist(1))
        share = pm.Beta("share", 2, 2)
        for i in range(n):
            y = rng.normal(size=(40 + i, k))
            own, _, _ = pm.LKJCholeskyCov(f"own{i}", n=k, eta=2, sd_dist=pm.Exponential.dist(1))
            mean = pm.Normal(f"level{i}", shape=k) + y[:-1] @ pm.Normal(
                f"lags{i}", 0, 0.3, shape=(k, k)
            )
            pm.MvNormal(f"y{i}", mean, chol=share * common + (1 - share) * own, observed=y[1:])
    return model


def zinb_splines(n=10_000, knots=20):
    from scipy.interpolate import BSpline

    rng, x, f = _curve(n)
    t = np.r_[[0] * 3, np.linspace(0, 10, knots - 2), [10] * 3]
    basis = BSpline.design_matrix(x[:, 0], t, 3).toarray()
    Z = rng.normal(size=(n, 3))
    y = rng.negative_binomial(3, 3 / (3 + np.exp(1 + f))) * rng.binomial(1, 0.7, n)
    with pm.Model() as model:
        w = pt.cumsum(pm.Normal("w", shape=knots) * pm.HalfNormal("tau", 0.5))
        psi = pm.math.sigmoid(pm.Normal("c") + Z @ pm.Normal("d", shape=3))
        mu = pt.exp(pm.Normal("a", 0, 2) + basis @ w)
        pm.ZeroInflatedNegativeBinomial(
            "y", psi=psi, mu=mu, alpha=pm.Exponential("alpha", 0.3), observed=y
        )
    return model


def bambi_crossed(n=50_000, subjects=300, items=100):
    import bambi as bmb

    rng, X, g, eta = _rows(n, 2, subjects)
    frame = pd.DataFrame(
        {"x": X[:, 0], "z": X[:, 1], "subject": g, "item": rng.integers(items, size=n)}
    )
    frame["y"] = rng.binomial(1, 1 / (1 + np.exp(-eta)))
    model = bmb.Model("y ~ x + z + (x|subject) + (1|item)", frame, family="bernoulli")
    model.build()
    return model.backend.model


def mmm(n=156, channels=6, geos=0):
    from pymc_marketing.mmm import MMM, GeometricAdstock, LogisticSaturation

    rng = np.random.default_rng(0)
    names = [f"c{j}" for j in range(channels)]
    parts = []
    for geo in range(max(geos, 1)):
        part = pd.DataFrame(rng.gamma(2, 1, (n, channels)), columns=names)
        part["date"] = pd.date_range("2021-01-04", periods=n, freq="W-MON")
        part["price"] = rng.normal(size=n)
        if geos:
            part["geo"] = f"g{geo}"
        parts.append(part)
    X = pd.concat(parts, ignore_index=True)
    y = pd.Series(
        5 + np.tanh(X[names].to_numpy() / 3).sum(1) + rng.normal(0, 0.3, len(X)), name="y"
    )
    model = MMM(
        date_column="date",
        channel_columns=names,
        control_columns=["price"],
        target_column="y",
        adstock=GeometricAdstock(l_max=8),
        saturation=LogisticSaturation(),
        yearly_seasonality=2,
        dims=("geo",) if geos else (),
    )
    model.build_model(X, y)
    return model.model


def statespace(n=150, season=12):
    """A local linear trend with a monthly season: 13 states."""
    from pymc_extras.statespace import structural as st

    rng = np.random.default_rng(0)
    y = np.cumsum(rng.normal(0.1, 0.3, n)) + np.sin(2 * np.pi * np.arange(n) / season)
    parts = st.LevelTrend(order=2, innovations_order=2, name="trend")
    parts += st.TimeSeasonality(season_length=season, name="season")
    parts += st.MeasurementError(name="noise")
    ss = parts.build(verbose=False)
    with pm.Model(coords=ss.coords) as model:
        for name, info in ss.param_info.items():
            if name == "P0":
                pm.Deterministic("P0", pt.eye(ss.k_states) * pm.Gamma("P0_diag", 5, 5))
            elif name.startswith("sigma"):
                pm.HalfNormal(name, 0.5, shape=info["shape"])
            else:
                pm.Normal(name, shape=info["shape"])
        ss.build_statespace_graph(
            pd.DataFrame({"y": y}, pd.date_range("2010-01-01", periods=n, freq="MS"))
        )
    return model
