"""The common pieces, compiled ahead of time by running small graphs and models that use them."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, cast

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

Job = Callable[[], object]

_UNARY = (
    "abs arctan arctanh cos erf erfc erfcx exp expm1 gammaln log log1mexp log1p psi reciprocal "
    "sigmoid sin softplus sqrt square tanh"
)
_DATA = np.linspace(0.15, 0.85, 12)
_GROUPS = np.arange(12) % 4
_DESIGN = np.cos(np.arange(36.0)).reshape(12, 3)
_COUNTS = np.arange(12) % 3

#: Each takes a vector of 4 numbers between 0 and 1.
_GRAPHS: list[Callable[[TensorVariable], TensorVariable]] = [
    *(getattr(pt, name) for name in _UNARY.split()),
    lambda x: pt.maximum(x, x[0]) + pt.minimum(x, x[1]) + pt.clip(x, x[2], x[3]) + x ** x[0],
    lambda x: pt.switch(pt.isinf(x) | pt.isnan(x) | (x <= x[0]) & (x >= x[1]), x, 0) * (x < x[2]),
    lambda x: pt.exp(x[_GROUPS]),
    lambda x: pt.exp(_DESIGN @ x[:3]),
    lambda x: pt.exp(_DESIGN @ pt.outer(x[:3], x)),
    lambda x: pt.exp(pt.cumsum(x)),
    lambda x: pt.logsumexp(x * _DATA[:, None], axis=1),
    lambda x: pt.exp(x.reshape((2, 2))[_GROUPS // 2]),
    lambda x: pt.exp(pt.concatenate([x[1:] - x[:-1], x[::-1]])),
    lambda x: pt.linalg.solve_triangular(
        pt.linalg.cholesky(pt.outer(x, x) + pt.eye(4)), x, lower=True
    ),
]

#: Each takes PyMC, a linear predictor and a positive scale, and adds a likelihood to a model.
_LIKELIHOODS: list[Callable[[Any, TensorVariable, TensorVariable], object]] = [
    lambda pm, eta, s: pm.Normal("y", eta, s, observed=_DATA),
    lambda pm, eta, s: pm.StudentT("y", pm.Gamma("nu", 3, 0.2), mu=eta, sigma=s, observed=_DATA),
    lambda pm, eta, s: pm.LogNormal("y", eta, pm.HalfCauchy("t", 3), observed=_DATA),
    lambda pm, eta, s: pm.Gamma("y", s, s / pt.exp(eta), observed=_DATA),
    lambda pm, eta, s: pm.Beta("y", mu=pt.sigmoid(eta), nu=s, observed=_DATA),
    lambda pm, eta, s: pm.Bernoulli("y", logit_p=eta * pm.Beta("t", 3, 4), observed=_COUNTS > 0),
    lambda pm, eta, s: pm.Binomial("y", 5, logit_p=eta + pm.Uniform("t", 3, 4), observed=_COUNTS),
    lambda pm, eta, s: pm.Poisson("y", pt.exp(eta), observed=_COUNTS),
    lambda pm, eta, s: pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=s, observed=_COUNTS),
    lambda pm, eta, s: pm.NormalMixture(
        "y", pm.Dirichlet("w", np.ones(3)), pm.Normal("m", shape=3), s, observed=_DATA
    ),
]


def _run_graph(build: Callable[[TensorVariable], TensorVariable]) -> None:
    x = pt.dvector("x", shape=(4,))
    cost = build(x).sum()
    gradient = cast(TensorVariable, pt.grad(cost, x))
    pytensor.function([x], [cost, gradient], mode="NUMBA")(_DATA[:4])


def _run_model(pm: ModuleType, likelihood: Callable[..., object]) -> None:
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.Exponential("spread", 3), shape=4)
        eta = pm.Normal("base", 0, 3) + effects[_GROUPS] + _DESIGN @ pm.Normal("slopes", shape=3)
        likelihood(pm, eta, pm.HalfNormal("scale", 3))
    point = model.initial_point(0)
    model.compile_fn([model.logp(), model.dlogp()], mode="NUMBA")(point)
    pm.draw(model.basic_RVs, random_seed=0, mode="NUMBA")


def warm(progress: Callable[[Sequence[Job]], Iterable[Job]]) -> None:
    """Fill the cache that is in use. ``progress`` wraps the list of work."""
    jobs: list[Job] = [functools.partial(_run_graph, build) for build in _GRAPHS]
    if find_spec("pymc"):
        pm = import_module("pymc")
        jobs += [functools.partial(_run_model, pm, likelihood) for likelihood in _LIKELIHOODS]
    for job in progress(jobs):
        with warnings.catch_warnings(action="ignore"):  # They are about graphs of ours.
            job()
