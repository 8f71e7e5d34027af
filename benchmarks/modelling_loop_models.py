"""Three chains of edits to a model, on seeded synthetic data.

Each builder takes the number of edits made so far. An edit keeps all that came before it.
"""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable


def _effects(name: str, size: int, centred: bool) -> TensorVariable:
    scale = pm.HalfNormal(f"{name}_scale", 1.0)
    if centred:
        return pm.Normal(name, 0.0, scale, shape=size)
    return scale * pm.Normal(name, shape=size)


def wages(edits: int, seed: int = 0) -> pm.Model:
    """Add a predictor, an interaction and a group effect; go robust; reparametrize."""
    rng = np.random.default_rng(seed)
    age, school = rng.normal(size=(2, 700))
    region = rng.integers(25, size=700)
    wage = rng.normal(1 + 0.3 * age + 0.5 * school + rng.normal(0, 0.4, 25)[region], 0.7)
    with pm.Model() as model:
        mean = pm.Normal("base", 0.0, 5.0) + pm.Normal("age", 0.0, 2.5) * age
        if edits >= 1:
            mean += pm.Normal("school", 0.0, 2.5) * school
        if edits >= 2:
            mean += pm.Normal("both", 0.0, 1.0) * age * school
        if edits >= 3:
            mean += _effects("region", 25, centred=edits < 5)[region]
        noise = pm.HalfNormal("noise", 2.0)
        if edits >= 4:
            pm.StudentT("wage", nu=pm.Gamma("nu", 2.0, 0.1), mu=mean, sigma=noise, observed=wage)
        else:
            pm.Normal("wage", mean, noise, observed=wage)
    return model


def visits(edits: int) -> pm.Model:
    """Add a group effect; overdisperse; add a predictor; reparametrize; add an interaction."""
    rng = np.random.default_rng(1)
    design, illness = rng.normal(size=(1200, 3)), rng.normal(size=1200)
    clinic = rng.integers(40, size=1200)
    rate = np.exp(0.5 + design @ [0.3, -0.2, 0.1] + 0.3 * illness + rng.normal(0, 0.3, 40)[clinic])
    count = rng.poisson(rate * rng.gamma(4.0, 0.25, 1200))
    with pm.Model() as model:
        score = pm.Normal("base", 0.0, 2.0) + design @ pm.Normal("slopes", 0.0, 1.0, shape=3)
        if edits >= 1:
            score += _effects("clinic", 40, centred=edits < 4)[clinic]
        if edits >= 3:
            score += pm.Normal("illness", 0.0, 1.0) * illness
        if edits >= 5:
            score += pm.Normal("both", 0.0, 0.5) * illness * design[:, 0]
        if edits >= 2:
            spread = pm.Exponential("spread", 0.5)
            pm.NegativeBinomial("count", mu=pm.math.exp(score), alpha=spread, observed=count)
        else:
            pm.Poisson("count", pm.math.exp(score), observed=count)
    return model


def votes(edits: int) -> pm.Model:
    """Reparametrize; add a predictor, varying slopes and an interaction; change the link."""
    rng = np.random.default_rng(2)
    income, urban = rng.normal(size=(2, 1500))
    state = rng.integers(50, size=1500)
    vote = rng.logistic(0.6 * income - 0.4 * urban + rng.normal(0, 0.5, 50)[state]) > 0
    with pm.Model() as model:
        score = pm.Normal("base", 0.0, 1.5) + _effects("state", 50, centred=edits < 1)[state]
        score += pm.Normal("income", 0.0, 1.0) * income
        if edits >= 2:
            score += pm.Normal("urban", 0.0, 1.0) * urban
        if edits >= 3:
            score += _effects("income_by_state", 50, centred=False)[state] * income
        if edits >= 4:
            score += pm.Normal("both", 0.0, 0.5) * income * urban
        if edits >= 5:
            pm.Bernoulli("vote", p=pm.math.invprobit(score), observed=vote)
        else:
            pm.Bernoulli("vote", logit_p=score, observed=vote)
    return model
