"""A profile says what each step is and whom it serves. No test here depends on a speed."""

import io
import time

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op

import pytensor_compat as pc
from pytensor_compat.upstream import clock
from tests.support import PY, loop

X, M = pt.dvector("x"), pt.dmatrix("M")


def rows(profile):
    return {row.what: row for row in profile.rows}


class Pause(Op):
    """It takes at least 20 ms, and notes how long."""

    itypes = otypes = (pt.dvector,)

    def __init__(self):
        self.times = []

    def perform(self, node, inputs, outputs):
        start = time.perf_counter()
        time.sleep(0.02)
        outputs[0][0] = inputs[0].copy()
        self.times.append(time.perf_counter() - start)


@pytest.mark.usefixtures("shim")
class TestFunctions:
    def test_each_step_has_its_sizes_and_the_outputs_that_need_it(self):
        factor, total = pt.linalg.cholesky(M), pt.exp(X).sum()
        factor.name, total.name = "factor", "total"
        steps = loop(lambda s: pt.tanh(s + 1), outputs_info=total, n_steps=X.shape[0] // 2)
        function = pytensor.function([X, M], [factor, total, steps], "NUMBA")
        profile = pc.profile(function, np.zeros(1200), M=np.eye(30))
        served = {what: row.values for what, row in rows(profile).items()}
        assert served["Cholesky factor, 30 by 30"] == ("factor",)
        assert served["loop over 1,200 rows (exp)"] == ("total", "output 2")
        assert served["scan of 600 steps"] == ("output 2",)
        times = [row.seconds for row in profile.rows]
        assert times == sorted(times, reverse=True)
        assert sum(row.share for row in profile.rows) == pytest.approx(1)

    @pytest.mark.filterwarnings("ignore:Numba will use object mode")
    def test_a_step_gets_its_own_time_even_within_another_op(self):
        inner = OpFromGraph([X], [pt.exp((pause := Pause())(X)).sum()])
        profile = pc.profile(pytensor.function([X], inner(X) + pt.log(X), "NUMBA"), np.ones(50))
        slowest = profile.rows[0]
        assert slowest.what == "Pause, 50" and slowest.values == ("output 0",)
        assert 0.019 < slowest.seconds <= profile.seconds < 2 * max(pause.times)

    def test_it_applies_no_update_and_draws_nothing(self):
        rng, state = pytensor.shared(np.random.default_rng(0)), pytensor.shared(np.ones(30))
        following, noise = pt.random.normal(size=30, rng=rng).owner.outputs
        updates = {rng: following, state: state + noise}
        function = pytensor.function([], pt.exp(state).sum(), "NUMBA", updates=updates)
        pc.profile(function)
        function()
        expected = 1 + np.random.default_rng(0).normal(size=30)
        np.testing.assert_allclose(state.get_value(), expected)

    def test_what_is_kept_between_calls_is_told(self):
        data = pytensor.shared(np.linspace(1, 2, 5000), "data")
        total = pt.exp(pt.gammaln(pt.sin(data) ** 1.5) * X[0]).sum()
        profile = pc.profile(pytensor.function([X], total, "NUMBA"), [1.0])
        assert "checking whether the data have changed" in rows(profile)
        assert any("'data'" in note for note in profile.notes)
        assert not any("gammaln" in what for what in rows(profile))

    def test_only_a_profile_reads_the_clock(self, monkeypatch):
        monkeypatch.delattr(clock, "ADDRESS")
        function = pytensor.function([X], pt.sinh(X).sum(), "NUMBA")
        assert function([0.0]) == 0
        with pytest.raises(AttributeError, match="ADDRESS"):
            pc.profile(function, [0.0])

    def test_a_name_stays_text(self):
        (total := pt.exp(X).sum()).name = "<script>$a$\x1b[2J"
        profile = pc.profile(pytensor.function([X], total, "NUMBA"), np.ones(50))
        page = profile._repr_html_()
        assert "&lt;script&gt;$a$" in page and "<script" not in page and "mathjax_ignore" in page
        assert "<script>$a$" in str(profile) and "\x1b" not in str(profile) + page

    def test_bad_input(self):
        function = pytensor.function([X, M], M @ X, "NUMBA")
        with pytest.raises(TypeError, match="not a str"):
            pc.profile("model")
        with pytest.raises(TypeError, match="which are: x, M"):
            pc.profile(function, np.ones(2))
        with pytest.raises(ValueError, match=r"^'M' has length 2, but 'x' has length 3"):
            pc.profile(function, np.ones(3), np.eye(2))
        with pytest.raises(ValueError, match="for Numba"):
            pc.profile(pytensor.function([X], X + 1, PY), np.ones(2))

    @pytest.mark.parametrize("is_kept", [False, True], ids=["plain", "with kept data"])
    def test_pytensors_own_profile_gets_times(self, is_kept):
        data = pytensor.shared(np.linspace(1, 2, 5000) if is_kept else 1.0)
        scaled = pt.exp(pt.gammaln(pt.sin(data) ** 1.5) * M[0, 0]).sum()
        outputs = [pt.linalg.cholesky(M), scaled]
        function = pytensor.function([M], outputs, "NUMBA", profile=True)
        plain = pytensor.function([M], outputs, "NUMBA")
        for layout in (np.ascontiguousarray, np.ascontiguousarray, np.asfortranarray):
            given = layout(np.eye(60) + 0.5)
            for ours, expected in zip(function(given), plain(given), strict=True):
                np.testing.assert_array_equal(ours, expected)
        stats, printed = function.profile, io.StringIO()
        calls = {cls.__name__: count for cls, count in stats.class_callcount().items()}
        assert calls["Cholesky"] == 3
        assert 0 < sum(stats.apply_time.values()) <= stats.vm_call_time
        stats.summary(printed)
        assert "60 by 60" in printed.getvalue() and "No execution time" not in printed.getvalue()
        stats.reset()  # Or it would be printed at exit.


@pytest.mark.client
class TestModels:
    @pytest.fixture
    def model(self):
        pm, rng = pytest.importorskip("pymc"), np.random.default_rng(0)
        with pm.Model() as model:
            effects = pm.Normal("effects", shape=20)
            groups = pm.Data("groups", rng.integers(20, size=5000))
            pm.Poisson("counts", pt.exp(effects[groups]), observed=rng.integers(2, size=5000))
            covariance = pm.HalfNormal("scale") * np.ones((40, 40)) + np.eye(40)
            pm.MvNormal("curve", np.zeros(40), covariance, observed=rng.normal(size=40))
            pm.Bernoulli("flag", 0.5)
        return model

    def test_steps_are_told_by_the_variables_that_they_serve(self, model):
        profile = pc.profile(model)
        assert not pc.is_installed()
        factors = [row for row in profile.rows if row.what == "Cholesky factor, 40 by 40"]
        assert (("curve",), ("scale",)) in [(row.values, row.gradients) for row in factors]
        loops = [row for row in profile.rows if "counts" in row.values]
        assert loops and all("scale" not in row.gradients for row in loops)
        assert any(note.startswith("5,000 rows became") for note in profile.notes)
        assert not any("5,000" in what for what in rows(profile))

    def test_a_point_must_name_value_variables(self, model):
        with pytest.raises(ValueError, match=r"'scale_log__'.* not for 'scale'"):
            pc.profile(model, {"scale": 1.0})

    def test_pymcs_own_ways_in(self, model, shim):
        profile = pc.profile(model.compile_logp(mode="NUMBA"), model.initial_point())
        assert "Cholesky factor, 40 by 40" in rows(profile)
        stats = model.profile(model.logp(), n=3, mode="NUMBA")
        assert set(stats.apply_callcount.values()) == {3} and sum(stats.apply_time.values()) > 0
        stats.reset()
