"""What a PyMC user reads when a model is wrong."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op
from pytensor.raise_op import Assert

import pytensor_compat as pc

pm, nutpie = pytest.importorskip("pymc"), pytest.importorskip("nutpie")
pytestmark = [pytest.mark.client, pytest.mark.usefixtures("shim")]
NUMBA = {"compile_kwargs": {"mode": "NUMBA"}}


def first_line(error, call, *arguments, **options):
    with pytest.raises(error) as raised:
        call(*arguments, **options)
    return str(raised.value).splitlines()[0]


def sample(sampler="nutpie", draws=5):
    options = NUMBA if sampler == "pymc" else {}
    return pm.sample(
        draws, tune=5, chains=1, nuts_sampler=sampler, progressbar=False, random_seed=0, **options
    )


def regression(observed):
    x = pm.Data("x", np.arange(20.0))
    mean = pm.Deterministic("mean", pm.Normal("base") + pm.Normal("slope") * x)
    pm.Normal("y", mean, pm.HalfNormal("noise"), observed=observed)
    pm.set_data({"x": np.arange(30.0)})


@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
def test_sampling_after_set_data_on_one_of_two(sampler):
    with pm.Model():
        regression(pm.Data("seen", np.arange(20.0)))
        # Which of the two PyTensor raises depends on its release.
        line = first_line((ValueError, AssertionError), sample, sampler)
    assert "'x' has length 30" in line and "'seen' has length 20" in line


def test_predicting_after_set_data_with_constant_observations():
    with pm.Model() as model:
        regression(np.arange(20.0))
        drawn = first_line(ValueError, pm.sample_prior_predictive, 1, **NUMBA)
    density = model.compile_logp(mode="NUMBA")
    for line in (drawn, first_line(ValueError, density, model.initial_point())):
        assert "'x' has length 30" in line and "'y' has length 20" in line


@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
def test_an_index_in_data_is_told_in_the_models_names(sampler):
    with pm.Model():
        effects = pm.Deterministic("effects", pm.Normal("z", shape=3) * pm.HalfNormal("scale"))
        pm.Normal("y", effects[pm.Data("groups", [1, 2, 3] * 4)], observed=np.arange(12.0))
        line = first_line(IndexError, sample, sampler)
    assert "index 3 is out of bounds for axis 0 of 'effects', which has length 3" in line
    assert "'groups'" in line


def test_an_index_that_leaves_its_range_while_sampling_is_no_divergence():
    with pm.Model():
        steps, position = pm.Normal("steps", shape=3), pm.Normal("position", 10, initval=0)
        pm.Potential("p", steps.cumsum()[pt.clip(position, 0, 3).astype("int64")])
        line = first_line(IndexError, sample, draws=200)
    assert line.startswith("index 3 is out of bounds") and "length 3" in line
    assert "'steps'" in line and "'position'" in line


def test_an_index_in_a_deterministic_stops_the_sampler():
    with pm.Model():
        steps, position = pm.Normal("steps", shape=3), pm.Normal("position", 10, initval=0)
        pm.Deterministic("step", steps.cumsum()[pt.clip(position, 0, 3).astype("int64")])
        assert "'steps'" in first_line(IndexError, sample, draws=200)


class Table(Op):
    itypes = otypes = (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.array([0.0, 0.0, 0.0][max(int(inputs[0]), 0)])

    def grad(self, inputs, gradients):
        return [pt.zeros_like(inputs[0])]


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_so_does_an_index_in_an_op_that_runs_in_python():
    with pm.Model():
        position = pm.Normal("position", 10, initval=0)
        pm.Potential("p", Table()(position))
        assert first_line(IndexError, sample, draws=200) == "list index out of range"


def test_another_error_while_sampling_stays_a_divergence():
    with pm.Model():
        x = pm.Normal("x")
        pm.Potential("p", Assert()(x, x < 1))
        assert sample(draws=200).sample_stats["diverging"].any()


def test_a_sampler_in_the_background_can_still_be_waited_for():
    with pm.Model() as model:
        pm.Normal("x", shape=100)
    compiled = nutpie.compile_pymc_model(model)
    sampler = nutpie.sample(compiled, draws=10**6, chains=1, blocking=False, progress_bar=False)
    with pytest.raises(TimeoutError):
        sampler.wait(timeout=0.3)
    assert "x" in sampler.abort().posterior


def test_nutpies_two_functions_are_told_apart():
    with pm.Model() as model:
        pm.Normal("x")
    nutpie.compile_pymc_model(model)
    purposes = [record.origin.purpose for record in pc.explain()]
    assert purposes[-2:] == ["log density and gradient", "values to record"]


def test_a_start_with_no_density():
    with pm.Model():
        rate = pm.HalfNormal("rate")
        pm.Normal("fine", rate, observed=[1.0, 2.0])
        pm.Exponential("waits", rate, observed=[1.0, -2.0])
        line = first_line(RuntimeError, sample)
    assert line.startswith("At the start, the log density of 'waits' is -inf")
    assert "fine" not in line


def test_a_start_with_no_gradient_is_judged_on_the_samplers_data():
    with pm.Model() as model:
        fine, scale = pm.Normal("fine"), pm.HalfNormal("scale")
        pm.Normal("y", fine + pt.sqrt(scale * pm.Data("dose", [1.0, 2.0])), observed=[1.0, 2.0])
    compiled = nutpie.compile_pymc_model(model).with_data(dose=[1.0, 0.0])
    line = first_line(RuntimeError, nutpie.sample, compiled, chains=1, progress_bar=False)
    assert line.startswith("At the start, the gradient is not finite for 'scale'.")


def test_a_start_with_a_flat_density():
    with pm.Model():
        pm.Normal("fine"), pm.Flat("unused", initval=1.0)
        pm.Potential("p", pt.floor(pm.Model.get_context()["unused"]))
        assert "the gradient is zero for 'unused'" in first_line(RuntimeError, sample)
