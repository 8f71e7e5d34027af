"""Scan and Blockwise, assembled from their frozen bodies."""

import functools
import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numba.core.runtime import _nrt_python as allocator
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.compile.builders import OpFromGraph
from pytensor.raise_op import assert_op
from pytensor.scan.utils import until

import pytensor_compat as pc
from pytensor_compat.kernels.pieces import Library
from tests.support import RELEASE, draw, function, last_steps, quick

A, V, N = pt.dscalar("a"), pt.dvector("v"), pt.lscalar("n")
MOVES = np.array([[0.9, 0.2], [-0.1, 0.7]])


def scan(step, *arguments, **options):
    return pytensor.scan(step, *arguments, return_updates=False, **options)


def with_gradient(steps):
    return [cost := pt.sin(steps).sum(), *pt.grad(cost, [A, V], disconnected_inputs="ignore")]


def factored(y, cov, a):
    factor = pt.linalg.cholesky(cov + pt.eye(2))
    white = pt.linalg.solve_triangular(factor, MOVES * y, lower=True)
    return a * white @ white.T, pt.log(pt.diagonal(factor)).sum()


FORMS = {
    "a number": lambda: with_gradient(scan(lambda y, s, a: a * s + y**2, V[:N], A, A)),
    "taps": lambda: with_gradient(
        scan(
            lambda y1, y0, s3, s1: pt.tanh(y0 * s1 - y1 * s3),
            {"input": V[: N + 1], "taps": [-1, 0]},
            {"initial": V[:3] * A, "taps": [-3, -1]},
        )
    ),
    "a circular buffer": lambda: [scan(lambda s: s * A + 1, None, V[:2], n_steps=N)[-3:]],
    "a vector": lambda: with_gradient(scan(lambda y, s: pt.tanh(MOVES @ s + y * A), V[:N], V[:2])),
    "factors": lambda: with_gradient(scan(factored, V[:N], [pt.eye(2), None], A)[1]),
    "a stopping condition": lambda: [
        scan(lambda s: (s + A, until(s > 2)), None, pt.zeros(()), n_steps=N)
    ],
    "nested": lambda: with_gradient(
        scan(lambda y, s: scan(lambda t: pt.cos(t * y), None, s, n_steps=3)[-1], V[:N], A)
    ),
    "a batch": lambda: [
        pt.linalg.cholesky(pt.eye(2) + pt.exp(V[:N, None, None]) * (MOVES @ MOVES.T))
    ],
}


@pytest.mark.parametrize("form", quick(FORMS, "a number", "a circular buffer", "a batch"))
def test_each_form_is_assembled_and_gives_the_graphs_values(form):
    expected = function([A, V, N], FORMS[form]())
    pc.install()
    run, values = function([A, V, N], FORMS[form](), "NUMBA"), np.cos(np.arange(12.0))
    record = pc.explain()[-1]
    for steps in (1, 2, 9):
        for found, right in zip(run(0.6, values, steps), expected(0.6, values, steps), strict=True):
            assert_allclose(found, right, rtol=1e-10, atol=1e-14, strict=True)
    assert "bypass" not in [step.outcome for step in record.steps]


def test_no_step_gives_no_rows(shim, no_numba_nodes):
    run = function([A, N], scan(lambda s: s * 2, None, A, n_steps=N), "NUMBA")
    assert run(1.0, 0).shape == (0,) and run(1.0, 2).tolist() == [2, 4]


def allocations(call):
    """How many arrays a call makes, and how many of them stay."""
    allocator.memsys_enable_stats()
    counters = allocator.memsys_get_stats_mi_alloc, allocator.memsys_get_stats_mi_free
    gc.collect()
    before = np.array([count() for count in counters])
    call()
    gc.collect()
    made, freed = [count() for count in counters] - before
    return made, made - freed


@pytest.mark.parametrize("form", quick(["a number", "a vector", "factors"], "a number"))
def test_a_steady_step_allocates_nothing(form, shim):
    run, values = function([A, V, N], FORMS[form](), "NUMBA"), np.cos(np.arange(200.0))
    run(0.6, values, 5)
    few, many = (allocations(lambda n=n: run(0.6, values, n)) for n in (5, 150))
    assert few == many and few[0] > 0


def test_an_error_in_a_step_reaches_python_and_nothing_leaks(shim, no_numba_nodes):
    steps = scan(lambda y, s: assert_op(pt.exp(MOVES @ s) * y, y < 1), V, pt.zeros(2))
    kernel = function([V], steps, "NUMBA").compiled.vm.jit_fn
    fine, bad = np.full(3, 0.5), np.array([0.5, 0.5, 2.0])

    def calls():
        for _ in range(1000):
            with pytest.raises(AssertionError):
                kernel(bad)
        for _ in range(100_000):
            kernel(fine)

    kernel(fine)
    assert allocations(calls)[1] == 0


def test_threads_share_no_scratch_memory(shim):
    import numba

    kernel = function([A, V, N], FORMS["a vector"](), "NUMBA").compiled.vm.jit_fn

    @numba.njit(nogil=True)
    def costs(a, values, steps):
        return np.array([kernel(a, values, steps)[0].item() for _ in range(500)])

    jobs = [(np.array(a), np.cos(np.arange(99.0) * a), np.array(99)) for a in (0.3, 0.8)]
    alone = [costs(*job) for job in jobs]
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(list(pool.map(lambda job: costs(*job), jobs)), alone)


def test_draws_in_a_step_are_stocks():
    def draws():
        rng = pytensor.shared(np.random.default_rng(3))
        walk, last = scan(lambda s, rng: draw(rng, s)[::-1], None, [A, rng], n_steps=5)
        run = function([A], walk, "NUMBA", updates={rng: last})
        return [run(0.0), run(0.0)]

    expected = draws()
    pc.install()
    assert_array_equal(draws(), expected)
    assert "inner loops" not in last_steps()


def test_an_edit_to_one_loop_leaves_the_other_compiled(folder):
    pc.install(cache=folder)
    for change in (pt.add, pt.sub):
        first = scan(lambda y, s: s - y * s + y, V, A)
        function([A, V], scan(lambda y, s, f=change: f(s * s, y), first, A), "NUMBA")(1.0, [1.0])
    assert last_steps()["pieces"].made == 2  # That loop, and the driver.


def test_explain_tells_of_a_loop_that_is_left_to_numba(shim):
    class Doubling(pytensor.graph.Op):
        __props__, itypes, otypes, gufunc_signature = (), [pt.dscalar], [pt.dscalar], "()->()"

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(inputs[0] * 2)

    with pytest.warns(UserWarning, match="object mode"):
        assert function([A], scan(Doubling(), None, A, n_steps=3), "NUMBA")(1.0)[-1] == 8
        assert "inner loops" not in last_steps()
        assert function([V], pt.blockwise.Blockwise(Doubling())(V), "NUMBA")([1.0]) == [2]
    assert "a Blockwise is left to Numba: it holds code of your own" in str(pc.explain())


def test_rows_of_another_length_share_a_loop_and_keep_their_shape_after_no_step(shim):
    steps = pt.lscalar("steps")
    for length, outcome in ((20, "miss"), (30, "hit")):
        x = pt.dvector("x", shape=(length,))
        _, rows = pytensor.scan(
            lambda s, x: (s + 1, x * s),
            outputs_info=[A, None],
            non_sequences=x,
            n_steps=steps,
            return_updates=False,
        )
        run = pytensor.function([A, x, steps], rows, pytensor.Mode("numba", None))
        assert [run(1.0, np.ones(length), n).shape for n in (0, 2)] == [(0, length), (2, length)]
        assert length == 20 or last_steps()["kernel"].outcome == outcome


@pytest.mark.skipif(RELEASE < (3, 1), reason="there, stock infers their shapes in exponential time")
def test_the_code_of_nested_ops_grows_with_their_depth(shim, monkeypatch):
    sizes, assembled = [], Library.assembled

    def measuring(library, module, *rest, **options):
        sizes[-1] += len(str(module))
        return assembled(library, module, *rest, **options)

    monkeypatch.setattr(Library, "assembled", measuring)
    for depth in (3, 9):
        op = OpFromGraph([V], [V / V.sum() + 0.25])
        for _ in range(depth):
            op = OpFromGraph([V], [op(op(V))])
        sizes.append(0)
        assert_allclose(function([V], op(V), "NUMBA")(np.ones(4)), 0.5)
    assert 0 < sizes[1] < 4 * sizes[0]


def test_a_loop_may_stop_before_the_end_of_a_short_sequence(shim, no_numba_nodes):
    totals = scan(lambda y, s: (s + y, until(s + y > 2)), V, pt.zeros(()), n_steps=1000)
    run = function([V], totals, "NUMBA")
    assert_array_equal(run(np.ones(10)), [1, 2, 3])
    assert_array_equal(run(np.ones(3)), [1, 2, 3])
    with pytest.raises(ValueError, match="sequence is shorter"):
        run(np.ones(2))


def peak(call):
    """Numba's runtime allocates through Python, so this sees it."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_step_frees_its_large_temporary_arrays(shim):
    x, w, state = pt.dmatrix("x"), pt.dmatrix("w"), np.ones((20_000, 8))
    steps = scan(lambda h, w: functools.reduce(pt.dot, [w] * 20, h), None, x, w, n_steps=3)
    run = function([x, w], steps[-1].sum(), "NUMBA")
    assert run(state, np.eye(8)) == state.size
    assert 1 < peak(lambda: run(state, np.eye(8))) / state.nbytes < 6


IN_PLACE = {
    "through a view": lambda at, s: s.reshape((-1, 10))[at[0], at[1]].inc(1.5).ravel(),
    "by an inner scan": lambda at, s: scan(lambda i, t: t[i].inc(1.5), at, s)[-1],
    "by an op of Numba's": lambda at, s: pt.inc_subtensor(s[at], 1.5, ignore_duplicates=True),
    "and then reversed": lambda at, s: s[at[0]].inc(1.5)[::-1],
}


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize("form", IN_PLACE)
def test_a_state_that_is_updated_in_place_is_not_copied_at_each_step(form):
    rows, state = pt.lmatrix("rows"), np.zeros(100_000)
    last, found = scan(IN_PLACE[form], rows, V)[-1], []
    for install in (lambda: None, pc.install):
        install()
        run = function([V, rows], [last[:20], last[-20:]], "NUMBA")
        call = functools.partial(run, state, np.tile([0, 1], (7, 1)))
        found.append((call(), peak(call)))
    (expected, stock), (result, ours) = found
    assert_array_equal(result, expected)
    assert not state.any()
    assert ours < stock + state.nbytes * (2.5 if "reversed" in form else 0.5)
