import copy
import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Op
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot

import pytensor_compat as pc
from pytensor_compat.upstream import lines
from tests.conversion.test_identity import scaled
from tests.support import VALUES, build, function, loop, printed, recipes, run_code, vectors


def value_and_gradient(recipe, **classes):
    x, y = vectors()
    out = build(recipe, x, y, **classes)
    slopes = pt.grad((out**2).sum(), [x, y], disconnected_inputs="ignore")
    return function([x, y], [out, *slopes])(*VALUES)


@settings(max_examples=15)
@given(recipes)
def test_values_and_gradients_equal_stocks(recipe):
    expected = value_and_gradient(recipe)
    ours = value_and_gradient(recipe, ofg=pc.OpFromGraph, blockwise=pc.Blockwise)
    assert_allclose(ours, expected, atol=1e-12)
    with pc.installed():
        assert_allclose(value_and_gradient(recipe), expected, atol=1e-12)


@pytest.mark.parametrize("first", ["NUMBA", "JAX"])
@pytest.mark.parametrize("outer, inner", [(pc.OpFromGraph, Blockwise), (OpFromGraph, pc.Blockwise)])
def test_a_second_compile_works_without_the_shim(first, outer, inner):
    v, rows = pt.dvector("v", shape=(2,)), pt.dmatrix("rows", shape=(3, 2))
    out = outer([rows], [inner(pt.diag(v).owner.op, signature="(n)->(n,n)")(rows)])(rows)
    outputs = [out, pt.grad((out**2).sum(), rows)] if outer is pc.OpFromGraph else [out]
    before, value = printed(outputs), np.arange(6.0).reshape(3, 2)
    for mode in (first, "FAST_COMPILE"):
        results = function([rows], outputs, mode)(value)
        assert_allclose(results[0], [np.diag(row) for row in value])
    assert printed(outputs) == before


def test_signed_zeros_survive_without_the_shim():
    a = pt.dscalar("a")
    ops = [pc.OpFromGraph([a], [pt.arctan2(np.float64(zero), a)]) for zero in (0.0, -0.0)]
    assert_allclose(function([a], [op(a) for op in ops])(-1.0), [np.pi, -np.pi])


def test_equal_ops_cancel_on_every_line():
    """Stock gives 1 from 3.0 on. Before that it keeps the ops apart, and gives NaN."""
    x = pt.dvector("x")
    with pc.installed():
        f, g = (OpFromGraph([x], [2 * x + 90]) for _ in range(2))
        product = function([x], pt.exp(-f(x)) * pt.exp(g(x)))
    assert product([np.inf]) == [1]


def test_overrides_shapes_inlining_and_batching():
    x, rows = pt.dvector("x"), pt.dmatrix("rows")
    op = pc.OpFromGraph([x], [pt.concatenate([x, x])[: x.shape[0]] * 2], **scaled(5.0))
    assert_allclose(function([x], pt.grad(op(x).sum(), x))([1.0, 2.0]), [5, 5])
    assert op not in function([x], op(x).shape).ops
    assert_allclose(function([rows], vectorize_graph(op(x), {x: rows}))([[1.0], [2.0]]), [[2], [4]])
    inlined = pc.OpFromGraph([x], [x * 2], inline=True)
    assert not any(isinstance(op, OpFromGraph) for op in function([x], inlined(x)).ops)


@pytest.mark.skipif(not lines.LEGACY, reason="later lines do not capture shared variables")
def test_captured_shared_variables_stay_on_the_op():
    x, states = pt.dscalar("x"), [pytensor.shared(np.float64(v)) for v in (1, 2)]
    ops = [pc.OpFromGraph([x], [x + state]) for state in states]
    assert ops[0] != ops[1] and pc.inner_graph(ops[0]) is pc.inner_graph(ops[1])
    outer = pc.OpFromGraph([x], [ops[0](x) * ops[1](x)])
    run = function([x], [outer(x), pt.grad(outer(x), x)])
    states[1].set_value(5.0)
    assert_allclose(run(1.0), [12, 8])


class Tagged(pc.OpFromGraph):
    __props__ = ("tag",)

    def __init__(self, inputs, outputs, tag=0, **options):
        self.tag = tag
        super().__init__(inputs, outputs, **options)


def test_a_subclass_is_equal_by_its_props_and_its_body():
    a = pt.dscalar("a")
    assert Tagged([a], [a + 1]) == Tagged([a], [a + 1])
    others = [Tagged([a], [a + 2]), Tagged([a], [a + 1], tag=1), pc.OpFromGraph([a], [a + 1])]
    assert Tagged([a], [a + 1]) not in others


class Slotted(OpFromGraph):
    __slots__ = ("factor",)


class SlottedDropIn(pc.OpFromGraph):
    __slots__ = ("factor",)


@pytest.mark.parametrize("cls", [Slotted, SlottedDropIn])
def test_state_in_slots_survives_a_pickle(shim, cls):
    a = pt.dscalar("a")
    op = cls([a], [a + 1])
    op.factor = 3
    twin = pickle.loads(pickle.dumps(op))
    assert twin.factor == 3 and twin == op


def test_a_stock_pickle_with_slots_opens_under_the_shim():
    a = pt.dscalar("a")
    op = Slotted([a], [a + 1])
    op.factor = 3
    content = pickle.dumps(op)
    pc.install()
    assert pickle.loads(content).factor == 3


class WrapperWithSlots(Op):
    __slots__ = ("inner",)
    __props__ = ("inner",)

    def __init__(self, inner):
        self.inner = inner

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        self.inner.perform(node, inputs, outputs)


def test_an_op_that_is_wrapped_in_a_slot_is_frozen_too():
    a = pt.dscalar("a")
    inner = OpFromGraph([a], [a + 1])
    thawed = pc.thaw(pc.freeze([a], [WrapperWithSlots(inner)(a)]))
    assert isinstance(thawed.outputs[0].owner.op.inner, pc.OpFromGraph)


def drop_in_loop(x):
    node = loop(lambda v: pt.exp(v) * 2, sequences=[x]).owner
    stock = node.op
    inner = pc.thaw(pc.inner_graph(stock))
    return pc.Scan(inner.inputs, inner.outputs, stock.info, mode=stock.mode)(*node.inputs)


@pytest.mark.parametrize("mode", ["NUMBA", "JAX", "FAST_COMPILE"])
def test_scan(mode):
    x = pt.dvector("x", shape=(2,))
    out = drop_in_loop(x)
    before = printed(out)
    assert out.owner.op.fn is not None
    results = function([x], [out, pt.grad(out.sum(), x)], mode)([0.0, 1.0])
    assert_allclose(results, [[2, 2 * np.e]] * 2)
    assert printed(out) == before


def test_ops_pickle_and_copy_after_they_have_run():
    x, rows = pt.dvector("x"), pt.dmatrix("rows")
    batched = pc.Blockwise(OpFromGraph([x], [pt.diag(x).sum(0)]), signature="(n)->(n)")
    for out in (Tagged([x], [x * 2])(x), drop_in_loop(x), batched(rows)):
        run = function([x, rows], out)
        expected, op = run([1.0], [[1.0]]), out.owner.op
        for twin in (pickle.loads(pickle.dumps(op)), copy.deepcopy(op), copy.copy(op)):
            assert type(twin) is type(op) and twin == op and hash(twin) == hash(op)
        assert_allclose(pickle.loads(pickle.dumps(run.compiled))([1.0], [[1.0]]), expected)


def test_pattern_rewrites_match_a_blockwise():
    a, b = pt.dmatrix("a"), pt.dmatrix("b")
    stock = (a[None] @ b[None]).owner.op
    ours = pc.Blockwise(Dot(), signature=stock.signature)
    assert ours == stock and stock == ours and hash(ours) == hash(stock)
    assert not any(isinstance(op, Blockwise) for op in function([a, b], ours(a, b)).ops)


def test_importing_changes_nothing_in_pytensor():
    code = """
        import pytensor, pytensor.tensor.optimize
        from tests.shim.test_switch import state
        before = state()
        import pytensor_compat as pc
        [getattr(pc, name) for name in pc.__all__]
        print(state() == before)
    """
    assert run_code(code) == "True"
