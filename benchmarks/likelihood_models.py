"""Nine likelihoods over any number of rows. Most have 5 predictors and 30 groups."""

from collections.abc import Callable

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

PREDICTORS, GROUPS = 5, 30
Floats = NDArray[np.float64]


def _predictor(rng: np.random.Generator, rows: int) -> tuple[TensorVariable, Floats]:
    """A linear predictor with group effects, in the model at hand, and its true values."""
    design, group = rng.normal(size=(rows, PREDICTORS)), rng.integers(GROUPS, size=rows)
    true = 0.5 + design @ rng.normal(0, 0.3, PREDICTORS) + rng.normal(0, 0.4, GROUPS)[group]
    effects = pm.HalfNormal("spread", 1.0) * pm.Normal("z", shape=GROUPS)
    slopes = pm.Normal("slopes", 0.0, 2.0, shape=PREDICTORS)
    return pm.Normal("intercept", 0.0, 3.0) + design @ slopes + effects[group], true


def normal(rng: np.random.Generator, rows: int) -> None:
    eta, true = _predictor(rng, rows)
    pm.Normal("y", eta, pm.HalfNormal("sigma", 2.0), observed=rng.normal(true))


def logistic(rng: np.random.Generator, rows: int) -> None:
    eta, true = _predictor(rng, rows)
    pm.Bernoulli("y", logit_p=eta, observed=rng.logistic(true) > 0)


def poisson(rng: np.random.Generator, rows: int) -> None:
    eta, true = _predictor(rng, rows)
    pm.Poisson("y", pm.math.exp(eta), observed=rng.poisson(np.exp(true)))


def student_t(rng: np.random.Generator, rows: int) -> None:
    eta, true = _predictor(rng, rows)
    nu, sigma = pm.Gamma("nu", 2.0, 0.1), pm.HalfNormal("sigma", 2.0)
    pm.StudentT("y", nu=nu, mu=eta, sigma=sigma, observed=true + rng.standard_t(5, rows))


def negative_binomial(rng: np.random.Generator, rows: int) -> None:
    eta, true = _predictor(rng, rows)
    counts = rng.negative_binomial(4, 4 / (4 + np.exp(true)))
    pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=pm.Gamma("alpha", 2, 0.3), observed=counts)


def ordinal(rng: np.random.Generator, rows: int) -> None:
    eta, true = _predictor(rng, rows)
    start = np.array([-1.0, 0.3, 1.5])
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", start, 1.0, transform=ordered, initval=start)
    answers = np.digitize(rng.logistic(true), start)
    pm.OrderedLogistic("y", eta, cuts, observed=answers, compute_p=False)


def mixture(rng: np.random.Generator, rows: int) -> None:
    centres = np.array([-3.0, 0.0, 4.0])
    ordered = pm.distributions.transforms.ordered
    means = pm.Normal("means", 0.0, 3.0, shape=3, transform=ordered, initval=centres)
    weights, scales = pm.Dirichlet("w", np.full(3, 2.0)), pm.LogNormal("scales", 0, 0.5, shape=3)
    values = rng.normal(rng.choice(centres, rows, p=[0.3, 0.5, 0.2]), 0.8)
    pm.NormalMixture("y", w=weights, mu=means, sigma=scales, observed=values)


def censored(rng: np.random.Generator, rows: int) -> None:
    eta, true = _predictor(rng, rows)
    latent = pm.Normal.dist(eta, pm.HalfNormal("sigma", 2.0))
    pm.Censored("y", latent, lower=None, upper=1.5, observed=np.minimum(rng.normal(true), 1.5))


def item_response(rng: np.random.Generator, rows: int) -> None:
    """Each of the people answers 20 items, which differ in difficulty and discrimination."""
    items, people = 20, max(rows // 20, 2)
    person, item = np.arange(rows) // items % people, np.arange(rows) % items
    true = rng.lognormal(0, 0.3, items)[item]
    true *= rng.normal(size=people)[person] - rng.normal(size=items)[item]
    ability, difficulty = pm.Normal("ability", shape=people), pm.Normal("difficulty", shape=items)
    discrimination = pm.LogNormal("discrimination", 0.0, 0.5, shape=items)
    eta = discrimination[item] * (ability[person] - difficulty[item])
    pm.Bernoulli("y", logit_p=eta, observed=rng.logistic(true) > 0)


LIKELIHOODS: dict[str, Callable[[np.random.Generator, int], None]] = {
    add.__name__: add
    for add in (
        *(normal, logistic, poisson, student_t, negative_binomial),
        *(ordinal, mixture, censored, item_response),
    )
}


def model_of(name: str, rows: int, seed: int = 0) -> pm.Model:
    with pm.Model() as model:
        LIKELIHOODS[name](np.random.default_rng(seed), rows)
    return model


def survey(seed: int = 0, with_groups: bool = False) -> pm.Model:
    """A logistic regression on 10,000 answers, to which an edit adds group effects."""
    rng = np.random.default_rng(seed)
    design, group = rng.normal(size=(10_000, PREDICTORS)), rng.integers(GROUPS, size=10_000)
    true = design @ np.linspace(-0.5, 0.5, PREDICTORS) + rng.normal(0, 0.4, GROUPS)[group]
    with pm.Model() as model:
        eta = pm.Normal("intercept", 0.0, 3.0) + design @ pm.Normal("slopes", shape=PREDICTORS)
        if with_groups:
            eta += pm.Normal("effects", 0.0, pm.HalfNormal("spread"), shape=GROUPS)[group]
        pm.Bernoulli("y", logit_p=eta, observed=rng.logistic(true) > 0)
    return model
