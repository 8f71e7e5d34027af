"""One rewritten graph serves any number of rows, and never gives another number's result."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.rewriting.basic import local_useless_elemwise

import pytensor_compat as pc
from tests.support import PY, function, last_steps, loop


def data(n, seed=0):
    return np.random.default_rng([seed, n]).normal(size=n)


def test_another_number_of_rows_is_a_hit_with_its_own_count_and_static_shape(shim):
    mean, outcomes = pt.dscalar("mean"), []
    for n in (100, 200, 40_000):
        residual = pt.zeros(n) + data(n) * np.ones(n) - mean
        run = function(
            [mean], [(residual**2).mean(), pytensor.grad(residual.sum(), mean), residual], "NUMBA"
        )
        outcomes.append(last_steps()["kernel"].outcome)
        assert_allclose(np.hstack(run(2.0)), [((data(n) - 2) ** 2).mean(), -n, *(data(n) - 2)])
        assert run.compiled.maker.fgraph.outputs[2].type.shape == (n,)
    assert outcomes[1:] == ["hit"] * 2


def test_work_on_the_shapes_is_not_left_to_each_call(shim):
    table = pt.dmatrix("table", shape=(None, 4))
    labels = pt.constant(np.random.default_rng(0).integers(4, size=100))
    picked = pt.exp(data(100)[:, None] * table[0])[pt.arange(labels.shape[0]), labels]
    run = function([table], pytensor.grad((picked + data(100, 1)).mean(), table), "NUMBA")
    assert not [op for op in run.ops if isinstance(op, CheckAndRaise | pt.basic.ARange)]


def test_a_check_that_fails_on_the_data_raises_when_called(shim):
    x = pt.dscalar("x")
    for n in (100, 300):
        y = pt.constant(data(n))
        run = function([x], x * CheckAndRaise(ValueError, "too many")(y.sum(), y.shape[0] < 200))
        if n < 200:
            assert_allclose(run(1.0), data(n).sum())
    with pytest.raises(ValueError, match="too many"):
        run(1.0)


def test_a_narrow_count_in_arithmetic_does_not_overflow(shim):
    x = pt.dscalar("x")
    for n in (900, 901):
        count = pt.constant(n, dtype="int16")
        assert_allclose(function([x], (pt.exp(x * data(n)) * count * count).sum())(0.0), n**3)


def test_loops_and_square_matrices_need_no_lengths(shim):
    x, outcomes = pt.dscalar("x"), []
    for n in (100, 101):
        steps = loop(lambda y, total: total * 0.5 + y, sequences=[x * data(n)], outputs_info=[x])
        square = np.outer(data(n), data(n, 1))
        expected = [0.5**n + data(n) @ 0.5 ** np.arange(n)[::-1], np.exp(square).trace()]
        run = function([x], [steps[-1], pt.trace(pt.exp(x * square))], "NUMBA")
        outcomes.append(last_steps()["kernel"].outcome)
        assert_allclose(run(1.0), expected)
    assert outcomes == ["miss", "hit"]


def test_a_rewrite_that_loses_the_rows_is_stopped_as_on_stock(shim, monkeypatch):
    def first_row_only(fgraph, node):
        if node.op == pt.tanh and not node.inputs[0].type.broadcastable[0]:
            return [pt.tanh(node.inputs[0][0][None])]

    x = pt.dscalar("x")
    monkeypatch.setattr(local_useless_elemwise, "fn", first_row_only)
    monkeypatch.setattr(local_useless_elemwise, "_tracks", [Elemwise])
    with pytest.raises(TypeError, match="type of the replacement"):
        function([x], pt.tanh(x * data(100)).sum())


def test_a_first_row_taken_of_the_data_still_broadcasts(shim):
    x = pt.dscalar("x")
    for n in (100, 101):
        rows_read = np.arange(n)[::-1]
        first = (x * data(n))[rows_read][:1]
        assert_allclose(function([x], first + x * data(n))(0.5), 0.5 * (data(n) + data(n)[-1]))
    assert pc.cache_info().bypasses == 0


def nested(v, n):
    inner = v.type()
    return OpFromGraph([inner], [pt.tanh(inner) / inner.shape[0]])(v)


STEPS = {
    "data": lambda v, n: v * data(n, 1),
    "centre": lambda v, n: v - v.mean(),
    "count": lambda v, n: v / np.int64(n),
    "narrow count": lambda v, n: v * np.int16(n) / (n - 1),
    "fixed 70": lambda v, n: v + np.int64(70),
    "ones": lambda v, n: v + np.ones(n),
    "zeros": lambda v, n: pt.zeros(n)[1:].inc(v[:-1]),
    "arange": lambda v, n: v[pt.arange(v.shape[0])[::-1]],
    "index": lambda v, n: v[np.random.default_rng(n).integers(n, size=n)],
    "mask": lambda v, n: v + v[data(n, 2) > 0].sum() / n,
    "join": lambda v, n: pt.concatenate([v, pt.sin(v)])[3:][: np.int64(n)],
    "column": lambda v, n: (v.reshape((n, 1)) * np.arange(3.0)).sum(1),
    "ravel": lambda v, n: pt.stack([v, v**2]).ravel().reshape((n, 2))[:, 0],
    "specify": lambda v, n: pt.specify_shape(v, (n,)),
    "broadcast": lambda v, n: pt.broadcast_to(v[-1], v.shape) + v,
    "second data set": lambda v, n: v + (v[0] * data(70, 3)).mean(),
    "dot": lambda v, n: v * pt.dot(v, data(n, 4)) / n,
    "nested": nested,
}


@settings(max_examples=15)
@given(st.lists(st.sampled_from(sorted(STEPS)), min_size=1, max_size=4))
def test_values_and_gradients_equal_stocks_for_any_number_of_rows(names):
    mode = PY.excluding("local_add_of_sparse_write")  # It fails on stock 3.0.7.

    def results():
        found, x = [], pt.dscalar("x")
        for n in (70, 71, 140):
            v = pt.sin(x + data(n))
            for name in names:
                v = STEPS[name](v, n)
            found += function([x], [v, pytensor.grad(pt.tanh(v).sum(), x)], mode)(0.3)
        return np.hstack(found)

    expected = results()
    with pc.installed():
        assert_allclose(results(), expected, rtol=1e-8, atol=1e-10)
        assert pc.cache_info().bypasses == 0
