"""``verify=True`` against faults that only a compile under the shim has."""

import contextlib

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.rewriting.basic import node_rewriter, out2in
from pytensor.raise_op import CheckAndRaise, assert_op

import pytensor_compat as pc
from pytensor_compat.ops.holding import holds_frozen
from pytensor_compat.options import in_force
from pytensor_compat.shim.verifying import VerificationError
from tests.support import function


@node_rewriter([pt.sin])
def sine_to_tangent(fgraph, node):
    return None if in_force() is None else [pt.tan(*node.inputs)]


@node_rewriter([CheckAndRaise])
def drop_check(fgraph, node):
    return None if in_force() is None else node.inputs[:1]


def checked():
    return sum(step[:2] == ("verify", "checked") for r in pc.explain() for step in r.steps)


def test_a_miss_and_a_hit_are_each_checked_once():
    pc.install(verify=True)
    x = pt.dvector("x")
    for count in (1, 2):
        run = function([x], pt.sin(x), "NUMBA")
        assert checked() == count - 1
        assert run([1.0]) == run([1.0]) == pytest.approx(np.sin(1.0))
        assert checked() == count
    assert (pc.cache_info().misses, pc.cache_info().hits) == (1, 1)


def test_a_wrong_miss_is_caught_at_every_call(register):
    register(out2in(sine_to_tangent))
    pc.install(verify=True)
    x = pt.dvector("x")
    run = function([x], pt.sin(x))
    assert not pc.cache_info().hits
    for _ in range(2):
        with pytest.raises(VerificationError, match=r"output 0 .*\n.*1\.557.*0\.841"):
            run([1.0])
    assert not checked()


def test_the_message_is_short_and_says_how_large_a_difference_is_and_where(register):
    register(out2in(sine_to_tangent))
    pc.install(verify=True)
    x, value = pt.dmatrix("x"), np.zeros((30, 30))
    value[[2, 4], [9, 7]] = 0.5, 1.0
    with pytest.raises(VerificationError) as caught:
        function([x], pt.sin(x), name="wave")(value)
    which, difference, _ = str(caught.value).splitlines()
    assert "output 0 of wave" in which and "2 of 900 elements differ" in difference
    assert "at [4, 7]" in difference and "a difference of 0.72" in difference


@pytest.mark.parametrize("floats, passes", [(1, True), (1000, False)])
def test_a_difference_is_judged_by_how_far_rounding_moves_stock(register, floats, passes):
    @node_rewriter([pt.sin])
    def round_otherwise(fgraph, node):
        return in_force() and [pt.cos(node.inputs[0] * (1 + floats * 2.0**-52) - np.pi / 2)]

    register(out2in(round_otherwise))
    pc.install(verify=True)
    run = function([x := pt.dvector("x")], pt.sin(x))
    with contextlib.nullcontext() if passes else pytest.raises(VerificationError):
        run(np.linspace(1e11, 2e11, 50))
    assert checked() == passes


@pytest.mark.client
def test_a_gaussian_process_whose_matrix_is_nearly_singular_passes():
    pm = pytest.importorskip("pymc")
    x = np.sort(np.random.default_rng(0).uniform(0, 10, 200))
    with pc.installed(verify=True), pm.Model():
        cov = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("ell", 3, 2))
        rate = pt.exp(pm.gp.Latent(cov_func=cov).prior("f", x[:, None]))
        pm.Poisson("y", rate, observed=np.random.default_rng(1).poisson(np.exp(np.sin(x))))
        quiet = {"progressbar": False, "compute_convergence_checks": False}
        pm.sample(2, tune=2, chains=1, random_seed=0, compile_kwargs={"mode": "NUMBA"}, **quiet)
        assert checked()


def test_a_lost_error_is_caught(register):
    register(out2in(drop_check))
    pc.install(verify=True)
    x = pt.dscalar("x")
    with pytest.raises(VerificationError, match="stock PyTensor raises AssertionError"):
        function([x], assert_op(x, x > 0))(-1.0)


@pytest.fixture
def nutpie():
    return pytest.importorskip("nutpie")


def model(potential=pt.sin):
    import pymc as pm

    with pm.Model() as built:
        pm.Potential("p", potential(pm.Flat("a")) * pm.Data("weight", 3.0))
    return built


@pytest.mark.client
def test_a_sound_nutpie_model_passes(nutpie):
    pc.install(verify=True)
    compiled = nutpie.compile_pymc_model(model())
    assert all(
        type(f.vm).__name__ != "_FirstCall" for f in (compiled.logp_func, compiled.expand_func)
    )


@pytest.mark.client
@pytest.mark.parametrize(
    ("backend", "potential", "output"),
    [("numba", pt.cos, 1), ("jax", pt.sin, 0)],
    ids=["gradient", "log density"],
)
def test_a_wrong_nutpie_function_is_caught(nutpie, register, backend, potential, output):
    register(out2in(sine_to_tangent))
    pc.install(verify=True)
    with pytest.raises(VerificationError, match=f"output {output} of"):
        nutpie.compile_pymc_model(model(potential), backend=backend)


@pytest.mark.client
def test_a_wrong_nutpie_callback_is_caught(nutpie, monkeypatch):
    stock = nutpie.compile_pymc.update_user_data
    other = np.array(4.0)

    def with_other_data(user_data, storage):
        return stock(user_data, dict.fromkeys(storage, other))

    monkeypatch.setattr(nutpie.compile_pymc, "update_user_data", with_other_data)
    pc.install(verify=True)
    with pytest.raises(VerificationError, match="as its log density and gradient"):
        nutpie.compile_pymc_model(model())


def test_the_reference_has_none_of_our_ops_or_patches(register):
    seen = []

    @node_rewriter([OpFromGraph])
    def watch(fgraph, node):
        seen.append((pc.is_installed(), holds_frozen(type(node.op))))

    register(out2in(watch))
    pc.install(verify=True)
    x = pt.dscalar("x")
    run = function([x], pc.OpFromGraph([x], [pt.sin(x)])(x))
    assert set(seen) == {(True, True)}
    seen.clear()
    run(1.0)
    assert set(seen) == {(False, False)} and pc.is_installed() and checked()
