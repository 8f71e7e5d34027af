import gc
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode

import pytensor_compat as pc
from frozen_graph.interning import live_count
from pytensor_compat.cache import memory, report
from tests.support import PY, function, last_steps, loop, printed

pytestmark = pytest.mark.usefixtures("shim")


def regression(seed, name="beta", rows=50):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(rows, 3)), rng.normal(size=rows)
    beta = pt.dvector(name)
    residual = (y - y.mean()) / y.std() - pt.dot(pt.exp(X), beta)
    loss = pt.dot(residual, residual) / rows
    loss.name = f"{name}_loss"
    return beta, loss, (((y - y.mean()) / y.std() - np.exp(X).sum(1)) ** 2).mean()


def test_new_data_are_a_hit():
    for seed in range(3):
        beta, loss, expected = regression(seed)
        assert_allclose(function([beta], loss, "NUMBA")(np.ones(3)), expected)
    assert pc.cache_info()[:4] == (2, 0, 1, 0)


def test_work_on_the_data_alone_is_done_once():
    beta, loss, _ = regression(0)
    assert re.search(r"\bexp\b", printed(loss), re.IGNORECASE)
    assert not re.search(r"\bexp\b", printed(function([beta], loss).compiled), re.IGNORECASE)


def test_each_function_keeps_its_own_names():
    for name in ("first", "second"):
        beta, loss, expected = regression(0, name)
        compiled = pytensor.function([beta], loss, mode=PY)
        assert_allclose(compiled(**{name: np.ones(3)}), expected)
    assert "second_loss" in printed(compiled) and "first" not in printed(compiled)


@pytest.mark.parametrize("mode", [PY, "NUMBA"], ids=["python", "numba"])
def test_each_function_keeps_its_own_state_and_pickles_and_copies(mode):
    x, states = pt.dscalar("x"), [pytensor.shared(np.zeros(20)) for _ in range(3)]
    data = np.random.default_rng(0).normal(size=20)
    first, second = (
        pytensor.function([x], s[0], updates={s: s + x * data}, mode=mode) for s in states[:2]
    )
    first(1.0), second(2.0), second.copy(swap={states[1]: states[2]})(5.0)
    assert_allclose([s.get_value() for s in states], np.outer([1, 2, 5], data))
    content = pickle.dumps(second)
    assert_allclose(pickle.loads(content)(0.0), 2 * data[0])
    pc.uninstall()
    assert_allclose(pickle.loads(content)(0.0), 2 * data[0])


def test_in_place_ops_run_in_the_right_order_on_a_hit():
    x = pt.dvector("x")
    shared = pt.exp(x)
    for _ in range(2):
        run = function([x], [shared[0].inc(1.0), shared.sum(), shared[::-1].cumsum()])
        assert any(op.destroy_map for op in run.ops)
        assert_allclose(np.hstack(run(np.zeros(2))), [2, 1, 2, 1, 2])


def test_a_miss_names_what_differed_and_the_seconds_include_numbas():
    x = pt.dvector("x")
    for step in (pt.exp, pt.tanh):
        function([x], step(x) ** 19.5, "NUMBA")([1.0])
    assert "the op Tanh" in last_steps()["kernel"].reason
    function([x], x + 1, "NUMBA", name="a\nb")([1.0])
    assert {"rewriting", "linking", "Numba"} <= set(pc.explain()[-1].seconds)
    assert "a?b: function(x)" in str(pc.explain())


def test_threads_get_their_own_results():
    def work(seed):
        beta, loss, expected = regression(seed)
        return pytensor.function([beta], loss, mode=PY)(np.ones(3)) - expected

    work(0)
    # Stock sets these while it compiles, and threads put back each other's values.
    flags = {name: getattr(pytensor.config, name) for name in ("mode", "traceback__limit")}
    with pytensor.config.change_flags(**flags), ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(work, range(12))), 0, atol=1e-12)


def test_memory_stays_bounded_over_1000_compiles():
    x, mode, counts = pt.dscalar("x"), Mode("py", "merge"), []
    for number in range(1000):
        pytensor.function([x], x ** np.float64(number + 0.5), mode=mode)
        if number in (599, 999):
            gc.collect()
            counts.append((live_count(), len(gc.get_objects())))
    assert report.history.totals().verdicts.total() == 1000
    assert counts[1][0] <= counts[0][0] and counts[1][1] < counts[0][1] + 2000


def test_verify_passes_a_good_hit_and_catches_a_bad_one():
    pc.install(verify=True)
    x, rng = pt.dvector("x"), pytensor.shared(np.random.default_rng(0))
    following, noise = pt.random.normal(rng=rng).owner.outputs
    for mode in (PY, PY, "NUMBA", "NUMBA"):
        run = function([x], pt.exp(x) + noise, mode, updates={rng: following})
        assert run([0.0]) != run([0.0])

    memory.clear_memory()
    for inner in (pt.sin, pt.cos):
        function([x], pt.exp(inner(x)), "NUMBA")([0.0])
    sine, cosine = (name for name in memory.entries.names() if name.endswith(".kernel"))
    memory.entries.put(sine, memory.entries.get(cosine))
    with pytest.raises(AssertionError, match="from the reused compile"):
        function([x], pt.exp(pt.sin(x)), "NUMBA")([0.0])


NARROW = {
    "uint8": np.arange(100, 112, dtype="uint8")[[1, 0, *range(2, 12)]],
    "int64": np.array([3, 1, 2] * 4) * 10**10,
    "float32": np.array([3, 1, 2] * 4, dtype="float32") * 1e20,
}


@pytest.mark.parametrize("data", NARROW.values(), ids=NARROW)
@pytest.mark.parametrize("place", ["outside", "inline", "closed over", "loop"])
def test_narrow_data_do_not_overflow_when_rewrites_regroup_them(data, place):
    def formula(v, d):
        return d * (d * v)

    v, d = pt.dvector("v"), pt.constant(data)
    given = d.type()
    output = {
        "outside": lambda: formula(v, d),
        "inline": lambda: OpFromGraph([v, given], [formula(v, given)], inline=True)(v, d),
        "closed over": lambda: OpFromGraph([v], [formula(v, d)])(v),
        "loop": lambda: loop(lambda u: formula(u, d), outputs_info=[v], n_steps=2)[0],
    }[place]()
    assert_allclose(function([v], output)(np.ones(12)), formula(np.ones(12), data))


@pytest.mark.xfail(
    not hasattr(pytensor.tensor.rewriting.math, "local_log_div"),
    reason="stock overflows too, and splitting would lose its digits near a quotient of 1",
    strict=True,
)
def test_the_logarithm_of_a_quotient_is_split_for_positive_data():
    v, data = pt.dvector("v"), np.linspace(1, 2, 12)
    stable = function([v], pt.log(pt.exp(v) / data))(np.full(12, 800.0))
    assert_allclose(stable, 800 - np.log(data))


def test_the_logarithm_of_a_quotient_is_not_split_for_negative_data():
    v, data = pt.dvector("v"), np.linspace(1, 2, 12)
    for signed in (data, -data):
        assert_allclose(function([v], pt.log(v / signed))(3 * signed), np.log(3))
