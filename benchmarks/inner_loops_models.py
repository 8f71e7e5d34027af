"""Models whose time goes into an inner graph: a Scan's step, or a Blockwise's core op."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor.signal import convolve1d


def scan(step: Callable[..., Any], **arguments: Any) -> Any:
    return pytensor.scan(step, return_updates=False, **arguments)


def garch_returns(seed: int, steps: int = 200) -> np.ndarray:
    returns, variance = np.random.default_rng(seed).normal(size=steps), 1.0
    for t in range(steps):
        returns[t] *= np.sqrt(variance)
        variance = 0.2 + 0.25 * returns[t] ** 2 + 0.55 * variance
    return returns


def garch(seed: int = 0) -> pm.Model:
    returns = garch_returns(seed)
    with pm.Model() as model:
        omega, alpha, beta = pm.HalfNormal("omega"), pm.Beta("alpha", 2, 4), pm.Beta("beta", 4, 3)
        variances = scan(
            lambda r, variance, omega, alpha, beta: omega + alpha * r**2 + beta * variance,
            sequences=pt.as_tensor(returns[:-1]),
            outputs_info=pt.ones((), "float64"),
            non_sequences=[omega, alpha, beta],
        )
        pm.Normal("returns", 0, pt.sqrt(variances), observed=returns[1:])
    return model


def arma(seed: int = 0) -> pm.Model:
    """Two lags of the series, and two of its errors."""
    noise = np.random.default_rng(seed).normal(size=202)
    y = np.zeros_like(noise)
    for t in range(2, len(y)):
        y[t] = 0.5 * y[t - 1] - 0.3 * y[t - 2] + noise[t] + 0.4 * noise[t - 1]

    def step(y2, y1, y0, e2, e1, phi, theta):  # type: ignore[no-untyped-def]
        return y0 - phi[0] * y1 - phi[1] * y2 - theta[0] * e1 - theta[1] * e2

    with pm.Model() as model:
        phi, theta = pm.Normal("phi", 0, 0.4, shape=2), pm.Normal("theta", 0, 0.2, shape=2)
        errors = scan(
            step,
            sequences={"input": pt.as_tensor(y), "taps": [-2, -1, 0]},
            outputs_info={"initial": pt.zeros(2), "taps": [-2, -1]},
            non_sequences=[phi, theta],
        )
        pm.Potential("errors", pm.logp(pm.Normal.dist(0, pm.HalfNormal("sigma")), errors))
    return model


def learning_rule(seed: int = 0) -> pm.Model:
    """The values of two actions, learnt from rewards over trials."""
    rng = np.random.default_rng(seed)
    actions, rewards, values = np.zeros(150, int), np.zeros(150), np.full(2, 0.5)
    for t in range(len(actions)):
        actions[t] = rng.random() < 1 / (1 + np.exp(5 * (values[0] - values[1])))
        rewards[t] = rng.random() < (0.4, 0.6)[actions[t]]
        values[actions[t]] += 0.4 * (rewards[t] - values[actions[t]])
    with pm.Model() as model:
        rate, sharpness = pm.Beta("rate", 1, 1), pm.HalfNormal("sharpness", 10)
        learnt = scan(
            lambda action, reward, q, rate: q[action].inc(rate * (reward - q[action])),
            sequences=[pt.as_tensor(actions[:-1]), pt.as_tensor(rewards[:-1])],
            outputs_info=pt.full(2, 0.5, "float64"),
            non_sequences=rate,
        )
        logits = sharpness * (learnt[:, 1] - learnt[:, 0])
        pm.Bernoulli("actions", logit_p=logits, observed=actions[1:])
    return model


def hidden_markov(seed: int = 0) -> pm.Model:
    """The forward algorithm, for two states."""
    rng = np.random.default_rng(seed)
    y = rng.normal(4.0 * (np.cumsum(rng.random(100) < 0.15) % 2) - 2)
    with pm.Model() as model:
        moves = pm.Dirichlet("moves", np.full((2, 2), 2.0))
        means = pm.Normal("means", [-2, 2], 1)
        emitted = pm.logp(pm.Normal.dist(means, pm.HalfNormal("sigma")), y[:, None])
        forward = scan(
            lambda now, before, moves: now + pt.logsumexp(before[:, None] + moves, axis=0),
            sequences=emitted[1:],
            outputs_info=emitted[0] + np.log(0.5),
            non_sequences=pt.log(moves),
        )
        pm.Potential("y", pt.logsumexp(forward[-1]))
    return model


def kalman_filter(seed: int = 0) -> pm.Model:
    """A level with a slope, seen through two noisy series."""
    rng = np.random.default_rng(seed)
    level = np.cumsum(np.cumsum(rng.normal(0, 0.1, 100)) + rng.normal(0, 0.5, 100))
    y = level[:, None] + rng.normal(size=(100, 2))
    moves, seen = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0], [1.0, 0.0]])

    def step(y, mean, cov, drift, noise):  # type: ignore[no-untyped-def]
        error, factor = y - seen @ mean, pt.linalg.cholesky(seen @ cov @ seen.T + noise)
        white = pt.linalg.solve_triangular(factor, error, lower=True)
        gain = pt.linalg.solve_triangular(factor, seen @ cov, lower=True).T
        logp = -0.5 * white @ white - pt.log(pt.diagonal(factor)).sum()
        return moves @ (mean + gain @ white), moves @ (cov - gain @ gain.T) @ moves.T + drift, logp

    with pm.Model() as model:
        drift, noise = pm.Gamma("drift", 2, 5, shape=2), pm.Gamma("noise", 4, 4, shape=2)
        *_, logps = scan(
            step,
            sequences=pt.as_tensor(y),
            outputs_info=[pt.zeros(2), pt.eye(2), None],
            non_sequences=[pt.diag(drift**2), pt.diag(noise**2)],
        )
        pm.Potential("y", logps.sum())
    return model


def statespace(seed: int = 0, steps: int = 100) -> pm.Model:
    """pymc-extras' Kalman filter, for a level with a slope."""
    from pymc_extras.statespace import structural

    rng = np.random.default_rng(seed)
    y = np.cumsum(np.cumsum(rng.normal(0, 0.1, steps)) + rng.normal(0, 0.5, steps))
    parts = structural.LevelTrend(order=2, innovations_order=2, name="trend")
    built = (parts + structural.MeasurementError(name="noise")).build(verbose=False)
    with pm.Model(coords=built.coords) as model:
        pm.Deterministic("P0", pt.eye(2))
        pm.Normal("initial_trend", shape=2)
        pm.Gamma("sigma_trend", 2, 5, shape=2)
        pm.Gamma("sigma_noise", 4, 4)
        built.build_statespace_graph((y + rng.normal(size=steps))[:, None])
    return model


def ode(seed: int = 0) -> pm.Model:
    """Predators and prey, by fixed steps of the midpoint rule."""

    def step(prey, predators, a, b, c, d):  # type: ignore[no-untyped-def]
        x = prey + 0.05 * prey * (a - b * predators)
        y = predators + 0.05 * predators * (d * prey - c)
        return prey + 0.1 * x * (a - b * y), predators + 0.1 * y * (d * x - c)

    path = [(1.5, 0.5)]
    for _ in range(100):
        path.append(step(*path[-1], 1.0, 1.0, 1.0, 1.0))
    counts = np.array(path[1::5]) + np.random.default_rng(seed).normal(0, 0.2, (20, 2))
    with pm.Model() as model:
        rates = [pm.LogNormal(name, 0, 0.1) for name in "abcd"]
        start = [pt.constant(np.float64(count)) for count in path[0]]
        solved = scan(step, outputs_info=start, non_sequences=rates, n_steps=100)
        pm.Normal("counts", pt.stack(solved, 1)[::5], pm.HalfNormal("sigma"), observed=counts)
    return model


def convolution(seed: int = 0) -> pm.Model:
    """Spending in eight channels, each with an effect that fades over twelve weeks."""
    rng = np.random.default_rng(seed)
    spent, lags = rng.gamma(1, 1, (8, 161)), np.arange(12.0)
    sales = sum(np.convolve(row, 0.5**lags, "valid") for row in spent) + rng.normal(size=150)
    with pm.Model() as model:
        fading, effect = pm.Beta("fading", 3, 3, shape=8), pm.HalfNormal("effect", shape=8)
        felt = convolve1d(spent, fading[:, None] ** lags, mode="valid")
        pm.Normal("sales", effect @ felt, pm.HalfNormal("sigma"), observed=sales)
    return model


#: Each model, and the kind of state that its steps carry.
MODELS: dict[str, tuple[Callable[..., pm.Model], str]] = {
    "GARCH": (garch, "scalar"),
    "ARMA": (arma, "scalar"),
    "ODE": (ode, "scalar"),
    "learning rule": (learning_rule, "array"),
    "hidden Markov": (hidden_markov, "array"),
    "Kalman filter": (kalman_filter, "array"),
    "statespace": (statespace, "array"),
    "convolution": (convolution, "none"),
}
