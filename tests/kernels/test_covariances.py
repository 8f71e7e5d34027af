"""Gradients through a Cholesky factor: with less work, as many digits, and stock's NaN."""

import contextlib
import functools
import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.graph.basic import Constant
from pytensor.tensor.math import Dot

import pytensor_compat as pc
from pytensor_compat.kernels.linalg.facts import Mask, mask_of
from pytensor_compat.kernels.linalg.ops import Congruence, InverseByFactor
from tests.support import RELEASE, function, loop, quick

RANDOM = np.random.default_rng


def density(factor, y):
    white = pt.linalg.solve_triangular(factor, y, lower=True)
    return -0.5 * (white**2).sum() - pt.log(pt.diagonal(factor)).sum()


#: Each cost of a factor and a vector, and the op that its gradient should get.
COSTS = {
    "density": (density, InverseByFactor),
    "latent": (lambda factor, y: (factor @ y) @ y[::-1], Congruence),
    "general": (lambda factor, y: (factor**2 * y).sum(), Congruence),
}


@functools.cache
def compiled(name, side, dtype="float64", lower=True):
    matrix, y = pt.matrix("matrix", dtype=dtype), pt.vector("y", dtype=dtype)
    factor = pt.linalg.cholesky(matrix, lower=lower)
    cost = COSTS[name][0](factor if lower else factor.T, y)
    with pc.installed() if side == "ours" else contextlib.nullcontext():
        run = function([matrix, y], [cost, pytensor.grad(cost, matrix)], "NUMBA")
    assert any(isinstance(op, COSTS[name][1]) for op in run.ops) == (side == "ours")
    return run


def covariance(n, condition=10.0, seed=0):
    rotation = np.linalg.qr(RANDOM(seed).normal(size=(n, n)))[0]
    matrix = rotation * np.geomspace(1, 1 / condition, n) @ rotation.T
    return (matrix + matrix.T) / 2


def wide_gradient(name, matrix, y):
    """By the textbook, in extended precision."""
    matrix, y, n = matrix.astype(np.longdouble), y.astype(np.longdouble), len(y)
    factor, inverse = np.zeros_like(matrix), np.eye(n, dtype=matrix.dtype)
    for j in range(n):
        rest = matrix[j:, j] - factor[j:, :j] @ factor[j, :j]
        factor[j:, j] = rest / np.sqrt(rest[0])
        inverse[j] = (inverse[j] - factor[j, :j] @ inverse[:j]) / factor[j, j]
    if name == "density":
        middle = np.outer(inverse @ y, inverse @ y) - np.eye(n)
    else:
        middle = factor.T @ (np.outer(y[::-1], y) if name == "latent" else 2 * factor * y)
    whole = inverse.T @ (np.tril(middle) + np.tril(middle, -1).T) @ inverse
    return np.tril(whole) - np.diag(whole.diagonal()) / 2


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="there is no wider float here")
@pytest.mark.parametrize("n", quick([30, 180], 30))
@pytest.mark.parametrize("name", quick(COSTS, "density", "latent"))
def test_no_more_digits_are_lost_than_on_stock(name, n):
    for condition in (1e1, 1e4, 1e8, 1e12):
        errors = {"stock": [], "ours": []}
        for seed in range(4):
            matrix, y = covariance(n, condition, seed), RANDOM(seed).normal(size=n)
            y = np.linalg.cholesky(matrix) @ y if seed % 2 else y
            right = wide_gradient(name, matrix, y)
            for side, own in errors.items():
                own.append(abs(compiled(name, side)(matrix, y)[1] - right).max() / abs(right).max())
        assert np.mean(errors["ours"]) < 2 * np.mean(errors["stock"]) + 1e-15 < condition * 1e-13


def spoiled(n):
    """Matrices and vectors at which a shortcut might part from stock."""
    matrix, y = covariance(n), RANDOM(1).normal(size=n)
    above = np.triu(np.ones((n, n), bool), 1)
    yield matrix, y
    yield np.asfortranarray(matrix), y
    for garbage in (RANDOM(2).normal(size=(n, n)), np.nan, np.inf):
        yield np.where(above, garbage, matrix), y
    yield -matrix, y
    yield np.zeros((n, n)), y
    for at in (0, n // 2, n - 1):
        yield np.where(np.diag(np.arange(n) == at), np.nan, matrix), y
        yield np.where(np.diag(np.arange(n) == at), -1.0, matrix), y
        yield matrix, np.where(np.arange(n) == at, np.nan, y)


@pytest.mark.parametrize("n", [1, 2, 14, 170])
@pytest.mark.parametrize("name", quick(COSTS, "density", "latent"))
def test_odd_matrices_give_what_stock_gives(name, n):
    for matrix, y in spoiled(n):
        ours, stock = (compiled(name, side)(matrix, y) for side in ("ours", "stock"))
        assert_allclose(ours[0], stock[0], rtol=1e-11)
        if name == "general" and np.isnan(y).any():  # One NaN in a cotangent spreads further.
            assert np.isnan(ours[1]).all() and np.isnan(stock[1]).any()
        else:
            assert_allclose(ours[1], stock[1], rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("name", quick(COSTS, "latent"))
def test_an_empty_matrix_has_an_empty_gradient(name):
    cost, gradient = compiled(name, "ours")(np.zeros((0, 0)), np.zeros(0))
    assert cost == 0 and gradient.shape == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", COSTS)
@pytest.mark.parametrize(("dtype", "lower"), [("float32", True), ("float64", False)])
def test_singles_and_upper_factors(name, dtype, lower):
    for n in (14, 170):
        matrix, y = covariance(n).astype(dtype), RANDOM(1).normal(size=n).astype(dtype)
        gradient = compiled(name, "ours", dtype, lower)(matrix, y)[1]
        right, tolerance = wide_gradient(name, matrix, y), 300 * np.finfo(dtype).eps
        assert gradient.dtype == dtype
        assert_allclose(gradient, right if lower else right.T, atol=tolerance * abs(right).max())


def test_without_fastmath_the_graph_is_stocks(shim):
    matrix, y = pt.dmatrix(), pt.dvector()
    gradient = pytensor.grad(density(pt.linalg.cholesky(matrix), y), matrix)
    with pytensor.config.change_flags(numba__fastmath=False):
        ops = function([matrix, y], gradient, "NUMBA").ops
    assert not any(isinstance(op, Congruence | InverseByFactor) for op in ops)


@pytest.mark.parametrize("offset", [-2, 0, 3])
def test_a_mask_is_known_from_its_ops_or_from_all_of_its_elements(offset):
    n = pt.lscalar()
    rows, columns = pt.arange(n)[:, None], pt.arange(-offset, n - offset)[None]
    for mask in (pt.ge(rows, columns).astype("float64"), pt.constant(np.tri(20, k=offset))):
        mask = pytensor.graph.rewrite_graph(mask)
        assert mask_of(mask) == Mask(-np.inf, offset) and mask_of(mask.T) == Mask(-offset, np.inf)
        assert mask_of(1 - mask) == Mask(offset + 1, np.inf)
    (nearly := np.tri(20, k=offset))[11, 4] = 0
    assert mask_of(pt.constant(nearly)) is None


def test_a_folded_mask_gives_up_its_memory_and_a_users_own_is_left_alone(shim):
    x, own, given = pt.dmatrix(shape=(20, 20)), pt.constant(np.tri(20).T), covariance(20)
    data, run = own.data, function([x], pt.tril(pt.exp(x)) + x * own, "NUMBA")
    assert_allclose(run(given), np.tril(np.exp(given)) + np.triu(given))
    masks = [v for v in run.compiled.maker.fgraph.clients if isinstance(v, Constant) and mask_of(v)]
    folded = [mask.data for mask in masks if mask is not own]
    assert own.data is data and folded
    assert all(np.array_equal(mask, np.tri(20)) and not mask.flags.forc for mask in folded)


def models(pm):
    x, y = RANDOM(0).uniform(0, 5, (20, 2)), RANDOM(1).normal(size=(3, 20))
    x[:, 1] = np.arange(20) % 2

    def kernel():
        return pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(
            2, pm.Gamma("ell", 3, 2), active_dims=[0]
        )

    def marginal(cov, x=x):
        pm.gp.Marginal(cov_func=cov).marginal_likelihood("y", x, y[0], pm.HalfNormal("sigma"))

    def coregion():
        weights, own = pm.Normal("w", shape=(2, 2)), pm.HalfNormal("k", shape=2)
        return pm.gp.cov.Coregion(2, W=weights, kappa=own, active_dims=[1])

    def own():
        return pt.exp(-abs(x[:, :1] - x[:, 0]) / pm.Gamma("ell", 3, 2)) + np.eye(20) / 8

    return {
        "marginal": lambda: marginal(kernel()),
        "data": lambda: marginal(kernel(), pm.Data("x", x)),
        "sum": lambda: marginal(kernel() + pm.gp.cov.ExpQuad(2, pm.Gamma("other", 3, 2))),
        "coregion": lambda: marginal(kernel() * coregion()),
        "normal": lambda: pm.MvNormal("f", 0, own(), shape=20),
        "student": lambda: pm.MvStudentT("y", pm.Gamma("nu", 2, 1), mu=0, scale=own(), observed=y),
        "latent": lambda: pm.Normal("y", pm.gp.Latent(cov_func=kernel()).prior("f", x), observed=y),
    }


NAMES = ["marginal", "data", "sum", "coregion", "normal", "student", "latent"]


@pytest.mark.client
@pytest.mark.parametrize("name", quick(NAMES, "marginal"))
def test_a_model_has_no_cubic_product_and_no_mask_in_memory(name):
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        models(pm)[name]()
    inputs, outputs = model.value_vars, [model.logp(), model.dlogp()]
    point = [value + 0.1 for value in model.initial_point().values()]
    expected = function(inputs, outputs)(*point)
    pc.install()
    run = function(inputs, outputs, "NUMBA")
    for found, right in zip(run(*point), expected, strict=True):
        assert_allclose(found, right, rtol=1e-7, atol=1e-9)
    fgraph = run.compiled.maker.fgraph
    # 2.38 spells a covariance in two ways, so its determinant comes from another factor.
    is_twice = RELEASE < (3, 0)
    wanted = Congruence if name == "latent" or is_twice else InverseByFactor
    assert any(isinstance(op, wanted) for op in run.ops)
    for node in fgraph.apply_nodes:
        lengths = {n or 20 for given in node.inputs for n in getattr(given.type, "shape", ())}
        assert not (isinstance(node.op, Dot) and lengths == {20}) or (is_twice and name == "data")
        assert not any(
            isinstance(v, Constant) and np.ndim(v.data) == 2 and mask_of(v) for v in node.inputs
        )


def test_a_mask_still_refuses_an_operand_of_another_size(shim):
    run = function([x := pt.dmatrix()], pt.exp(x) * np.tri(20), "NUMBA")
    assert_allclose(run(np.zeros((20, 20))), np.tri(20))
    with pytest.raises((ValueError, AssertionError)):
        run(np.zeros((21, 21)))


@pytest.mark.slow
@pytest.mark.parametrize("late_folding", [False, True])
def test_in_a_scan_and_after_pickling(late_folding):
    matrices, y = pt.dtensor3(), pt.dvector()
    costs = loop(
        lambda m, y: density(factor := pt.linalg.cholesky(m), y) + COSTS["latent"][0](factor, y),
        sequences=matrices,
        non_sequences=y,
    )
    first = density(pt.linalg.cholesky(matrices[0] + pt.eye(20)), y)
    gradient = pytensor.grad(costs.sum() + first, matrices)
    given = np.stack([covariance(20, seed=seed) for seed in (0, 1)]), np.arange(20.0)
    expected = function([matrices, y], gradient)(*given)
    pc.install(late_folding=late_folding)
    run = function([matrices, y], gradient, "NUMBA").compiled
    for each in (run, pickle.loads(pickle.dumps(run))):
        assert_allclose(each(*given), expected, rtol=1e-9, atol=1e-9)
