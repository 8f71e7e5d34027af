"""Models whose rows have a second axis: categories, alternatives, components or intervals."""

import functools

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks import heavy_models


def choice(n=10_000, alternatives=4, traits=3):
    """Each person picks one of some alternatives, by their traits."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, alternatives, traits))
    picked = (X.sum(-1) + rng.gumbel(size=(n, alternatives))).argmax(axis=1)
    with pm.Model() as model:
        base, taste = pm.ZeroSumNormal("base", shape=alternatives), pm.Normal("taste", shape=traits)
        pm.Categorical("y", p=pm.math.softmax(base + (X * taste).sum(-1), axis=1), observed=picked)
    return model


def experts(n=10_000, parts=3):
    """A mixture whose weights depend on the row."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, n))
    with pm.Model() as model:
        gate = pm.Normal("a", shape=parts) + pm.Normal("b", shape=parts) * x[:, None]
        mu, sigma = pm.Normal("mu", np.arange(parts), 2), pm.HalfNormal("sigma", shape=parts)
        pm.NormalMixture("y", pm.math.softmax(gate, axis=1), mu, sigma, observed=y)
    return model


def random_walk(n=10_000):
    """Stochastic volatility: each day has a variance of its own."""
    returns = np.random.default_rng(0).standard_t(5, n)
    with pm.Model() as model:
        step, first = pm.Exponential("step", 10), pm.Normal.dist(0, 10)
        level = pm.GaussianRandomWalk("level", sigma=step, init_dist=first, shape=n)
        pm.StudentT("y", pm.Exponential("nu", 0.1), lam=pt.exp(-2 * level), observed=returns)
    return model


def survival(n=2_000, intervals=40):
    """A piecewise exponential hazard. A mask tells in which intervals each person was at risk."""
    rng = np.random.default_rng(0)
    x, last = rng.normal(size=n), rng.integers(intervals, size=n)
    at_risk = np.arange(intervals) <= last[:, None]
    died = (np.arange(intervals) == last[:, None]) & (rng.random(n) < 0.6)[:, None]
    with pm.Model() as model:
        hazard = pt.exp(pm.Normal("b") * x)[:, None] * pm.Gamma("base", 2, 20, shape=intervals)
        each = pm.logp(pm.Poisson.dist(hazard), died.astype(int))
        pm.Potential("y", pt.switch(at_risk, each, 0).sum())
    return model


def latent_classes(n=5_000, classes=3, items=4):
    """Two short axes, with the rows between them."""
    answers = np.random.default_rng(0).integers(2, size=(n, items))
    with pm.Model() as model:
        shares = pm.Dirichlet("shares", np.full(classes, 2.0))
        odds = (
            pm.Normal("odds", shape=(classes, 1, items))
            + pm.Normal("trend") * np.linspace(-1, 1, n)[:, None]
        )
        each = (answers * odds - pt.softplus(odds)).sum(-1)
        pm.Potential("y", pt.logsumexp(pt.log(shares)[:, None] + each, axis=0).sum())
    return model


MODELS = {
    "ordinal": heavy_models.ordinal,
    "mixture": heavy_models.mixture,
    "softmax": heavy_models.softmax,
    "factorization": heavy_models.factorization,
    "counts": functools.partial(heavy_models.varying_slopes, counts=True),
    **{f.__name__: f for f in (choice, experts, random_walk, survival, latent_classes)},
}
