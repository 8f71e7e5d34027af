"""What depends on shared data alone is computed once, and again whenever they change."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.io import Out
from pytensor.compile.ops import FromFunctionOp
from pytensor.raise_op import Assert

from tests.data.calling import assert_right, compiled, said
from tests.support import draw, loop

pytestmark = pytest.mark.usefixtures("shim")
W, WEIGHTS = pt.dvector("w", shape=(20,)), np.linspace(-1, 1, 20)


def table(seed=0, rows=600):
    return np.random.default_rng(seed).normal(size=(rows, 2))


def basis(x):
    return pt.sin(x.sum(1, keepdims=True) * np.arange(1.0, 21))


def counted(run):
    """A count of the times that the data are prepared."""
    keeping = run.vm.jit_fn.func
    keeping.ahead = mock.Mock(side_effect=keeping.ahead)
    return keeping.ahead


def written_through(x):
    x.get_value(borrow=True, return_internal_type=True)[-1, -1] += 1


CHANGES = {
    "set_value": lambda x: x.set_value(table(1)),
    "other rows": lambda x: x.set_value(table(0, 599)),
    "no rows": lambda x: x.set_value(table(0, 0)),
    "the same bytes in another shape": lambda x: x.set_value(table().reshape(400, 3)),
    "the same bytes by column": lambda x: x.set_value(table().reshape(2, 600).T, borrow=True),
    "with gaps": lambda x: x.set_value(table(0, 1200)[::2], borrow=True),
    "a write through borrow": written_through,
    "another function's update": lambda x: compiled([], [], updates={x: x + 1})(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_takes_effect_and_is_prepared_once(change):
    x = pytensor.shared(table(), "x")
    outputs = [basis(x) @ W, pt.tanh(basis(x) @ W) @ basis(x)]
    run = compiled([W], outputs)
    assert said(run) == ["what depends only on 'x' is kept until the data change"]
    ahead, first = counted(run), run(WEIGHTS)
    assert_array_equal(run(WEIGHTS)[1], first[1])
    CHANGES[change](x)
    for _ in range(2):
        assert_right(run, [W], outputs, WEIGHTS)
    assert ahead.call_count == 2
    x.set_value(table())
    assert_array_equal(run(WEIGHTS)[1], first[1])


def test_data_that_keep_changing_give_the_same_bits_and_are_kept_once_they_settle():
    x = pytensor.shared(table())
    run = compiled([W], basis(x) @ W)
    ahead, firsts = counted(run), []
    for step in range(40):
        x.set_value(table(step % 2))
        firsts.append(run(WEIGHTS))
        assert_array_equal(firsts[-1], firsts[step % 2])
    for _ in range(100):
        assert_array_equal(run(WEIGHTS), firsts[1])
    assert ahead.call_count <= 40 + 16


def test_a_write_to_an_array_that_was_given_up_changes_nothing():
    x = pytensor.shared(old := table(), borrow=True)
    checked = OpFromGraph([y := x.type()], [Assert()(y, pt.all(basis(y) < 2))])(x)
    run = compiled([W], [(checked * W[:2]).sum(), basis(x) @ W])
    first = run(WEIGHTS)[0]
    x.set_value(table())
    old[:] = 0
    assert run(WEIGHTS)[0] == first


def test_data_that_the_function_updates_are_not_kept():
    x = pytensor.shared(table())
    run = compiled([W], basis(x) @ W, updates={x: x + 1})
    run(WEIGHTS)
    assert_allclose(run(WEIGHTS), basis(pt.constant(table() + 1)).eval() @ WEIGHTS, atol=1e-12)
    assert said(run) == []


def test_what_is_cheaper_to_compute_than_to_compare_is_not_kept():
    x = pytensor.shared(table(rows=100_000))
    assert said(compiled([W], (x * 2 + 1) @ W[:2])) == []


def test_a_huge_result_is_kept_only_if_each_call_would_hold_it_anyway():
    x = pytensor.shared(np.linspace(0, 1, 4_000))
    pairs = pt.sin(x[:, None] - x) ** 2
    assert said(compiled([W], pt.exp(pairs * W[0]).sum())) == []
    assert said(compiled([W], pairs @ (x * W[0])))


OVERWRITING = {
    "a result": lambda kept: [kept, kept @ W],
    "a borrowed view": lambda kept: [Out(kept[1:], borrow=True), kept @ W],
    "an update in place": lambda kept: [kept[0].inc(W), kept[1] @ W],
    "a solve in place": lambda kept: [pt.linalg.solve_triangular(pt.diag(W + 3), kept.T)],
    "a loop's state": lambda kept: [loop(lambda s: s * W + 1, outputs_info=kept, n_steps=3)[-1]],
    "an update of the data alone": lambda kept: [kept @ W, pt.cos(kept[0].inc(1.0)) @ W],
}


@pytest.mark.parametrize("use", OVERWRITING)
def test_nothing_overwrites_what_is_kept(use):
    outputs = OVERWRITING[use](basis(pytensor.shared(table())))
    run = compiled([W], outputs)
    assert said(run)
    for result in run(WEIGHTS):
        result[...] = np.nan
    assert_right(run, [W], [getattr(output, "variable", output) for output in outputs], WEIGHTS)


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize("is_nested", [False, True])
def test_draws_and_a_users_ops_run_at_every_call(is_nested):
    x, rng = pytensor.shared(table()), pytensor.shared(np.random.default_rng(0))
    calls = []
    own = FromFunctionOp(lambda y: y + len(calls.append(0) or calls), [x.type], [x.type], None)
    own = OpFromGraph([y := x.type()], [own(y)]) if is_nested else own
    following, noisy = draw(rng, x)
    outputs = [basis(given) @ W for given in (x, own(x), noisy)]
    run = compiled([W], outputs, updates={rng: following})
    assert said(run)
    same = [np.array_equal(*pair) for pair in zip(run(WEIGHTS), run(WEIGHTS), strict=True)]
    assert (same, len(calls)) == ([True, False, False], 2)


def test_an_error_in_the_data_is_raised_at_each_call_until_they_are_mended():
    x = pytensor.shared(table())
    run = compiled([W], basis(Assert("too large")(x, pt.all(x < 9))) @ W)
    first = run(WEIGHTS)
    x.set_value(table() + 9)
    for _ in range(2):
        with pytest.raises(AssertionError, match="too large"):
            run(WEIGHTS)
    x.set_value(table())
    assert_array_equal(run(WEIGHTS), first)


def test_threads_may_call_with_different_data():
    kernel = compiled([W], basis(pytensor.shared(table())) @ W).vm.jit_fn
    tables = [table(0), table(1)]
    right = [kernel(WEIGHTS, data)[0] for data in tables]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda i: kernel(WEIGHTS, tables[i % 2])[0], range(200))
        assert all(np.array_equal(result, right[i % 2]) for i, result in enumerate(found))


def test_a_copy_and_a_pickle_have_data_of_their_own():
    x, other = pytensor.shared(table()), pytensor.shared(table(1))
    run = compiled([W], basis(x) @ W)
    first = run(WEIGHTS)
    swapped, unpickled = run.copy(swap={x: other}), pickle.loads(pickle.dumps(run))
    x.set_value(table(1))
    assert_array_equal(np.ravel(swapped(WEIGHTS)), run(WEIGHTS))
    assert_array_equal(unpickled(WEIGHTS), first)
