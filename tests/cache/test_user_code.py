"""A user's own code and settings always take effect."""

import textwrap

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytensor.compile.ops import wrap_py
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import (
    PatternNodeRewriter,
    graph_rewriter,
    in2out,
    node_rewriter,
)
from pytensor.tensor.elemwise import Elemwise

import pytensor_compat as pc
from tests.clients.comparing import PY, logp_and_gradient
from tests.support import function, python

FACTOR = 2.0


@node_rewriter([pt.sin])
def scale_by_global(fgraph, node):
    return [node.inputs[0] * FACTOR]


def test_a_users_rewrite_runs_on_every_compile(shim, register, monkeypatch):
    x = pt.dscalar("x")

    def result():
        return function([x], pt.sin(x))(1.0)

    assert_allclose(result(), np.sin(1))
    register(in2out(scale_by_global))
    assert result() == 2
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert result() == 3
    for op, reference in ((pt.exp, np.exp), (pt.cos, np.cos)):
        register(in2out(PatternNodeRewriter((pt.sin, "x"), (op, "x"))))
        assert_allclose([result(), result()], reference(1))


@pytest.mark.parametrize("position", [0.2, 49.2])
def test_a_users_rewrite_sees_the_real_data_and_lengths(shim, position):
    seen, x = [], pt.dscalar("x")

    @graph_rewriter
    def look(fgraph):
        seen.extend(v.data for v in fgraph.variables if v.type.shape[0:] == (5,) and not v.owner)

    for data in (np.linspace(2, 3, 5), np.linspace(4, 5, 5)):
        function([x], pt.exp(x * data), PY.register((look, position)))
        assert_allclose(seen.pop(), data)


def test_a_users_scalar_op_is_fused(shim):
    class Shift(ps.UnaryScalarOp):
        def output_types(self, types):
            return types

        def impl(self, x):
            return x + FACTOR

    x = pt.dscalar("x")
    assert function([x], pt.exp(Elemwise(Shift())(x)))(-2.0) == 1


def scaling_op(factor, length=lambda n: n):
    class Scale(Op):
        __props__ = ()

        def make_node(self, x):
            return Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(inputs[0] * factor * FACTOR)

        def infer_shape(self, fgraph, node, shapes):
            return [tuple(map(length, shapes[0]))]

    return Scale()


def test_a_rewrite_of_the_users_own_op_takes_effect(shim, register):
    op, x = scaling_op(1), pt.dscalar("x")
    for added in (7, 9):
        register(in2out(node_rewriter([type(op)])(lambda _, n, a=added: [n.inputs[0] + a])))
        assert function([x], op(x))(1.0) == 1 + added


def test_a_class_that_is_defined_again_runs_its_own_code(shim, monkeypatch):
    x, one = pt.dscalar("x"), pt.constant(np.float64(1))
    ops = [scaling_op(1), scaling_op(5)]
    assert [function([x], op(x) + op(one))(1.0) for op in ops] == [4, 20]
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert [function([x], op(x) + op(one))(1.0) for op in ops] == [6, 30]


def test_infer_shape_is_asked_on_every_compile(shim):
    x = pt.dvector("x")
    ops = [scaling_op(1, lambda n, more=more: n + more) for more in (0, 5, 7)]
    assert [function([x], op(x).shape[0])([1.0]) for op in ops] == [1, 6, 8]


def test_a_wrapped_function_is_folded_on_every_compile(shim):
    x, data = pt.dscalar("x"), np.linspace(2, 3, 5)
    for power in (2, 3):
        op = wrap_py([pt.dvector], [pt.dvector])(lambda v, power=power: v**power)
        run = function([x], x * op(pt.specify_shape(data, None)))
        assert_allclose(run(1.0), data**power)
        assert op not in run.ops


def test_a_users_op_inside_another_runs_its_own_code(shim):
    x = pt.dscalar("x")
    for factor in (1, 5):
        outer = pc.OpFromGraph([x], [x + scaling_op(factor)(pt.constant(np.float64(1)))])
        run = function([x], outer(x))
        assert run(0.0) == 2 * factor


@pytest.mark.client
def test_a_logp_that_is_registered_again_is_used(shim):
    pm = pytest.importorskip("pymc")
    from pymc.logprob.abstract import _logprob

    def result():
        with pm.Model() as model:
            pm.Normal("x")
        return logp_and_gradient(model, PY)

    cls = type(pm.Normal.dist().owner.op)
    before, stock = result(), _logprob.dispatch(cls)
    _logprob.register(cls, lambda op, values, *inputs, **options: -5 * values[0] ** 2)
    try:
        assert_allclose(result(), [-5e-4, -0.1])
    finally:
        _logprob.register(cls, stock)
    assert_allclose(result(), before)


SCRIPT = """
import os, pathlib, sys
import numpy as np, pytensor.tensor as pt, pytensor_compat as pc
from pytensor.graph import Apply, Op
import settings
pc.install(cache="cache")
GLOBAL = {a_global}

def read(module):
    return module.VALUE

def factor(default={default}):
    from helper import value
    outside = float(pathlib.Path("number.txt").read_text()) + float(os.environ["NUMBER"])
    return {constant} + value() + read(settings) + GLOBAL + default + outside

class Line(Op):
    __props__ = ()
    def make_node(self, x): return Apply(self, [x], [x.type()])
    def perform(self, node, inputs, outputs): outputs[0][0] = np.asarray(inputs[0] * factor())
    def pullback(self, inputs, outputs, cotangents): return [cotangents[0] * factor()]
    L_op = pullback

import pymc as pm
with pm.Model() as model:
    x = pm.Normal("x")
    pm.Potential("line", Line()(x) + Line()(pt.constant(np.float64(10))) * x)
function = model.logp_dlogp_function(ravel_inputs=True, mode="FAST_COMPILE")
function.set_extra_values({{}})
logp, (slope,) = function(np.ones(1))
print(logp, slope)
"""
PLACES = ("constant", "helper", "module", "a_global", "default", "file", "variable")


@pytest.mark.client
def test_any_edit_of_an_op_between_two_processes_takes_effect(tmp_path):
    pytest.importorskip("pymc")
    numbers, edited = dict.fromkeys(PLACES, 2), set()

    def run():
        (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT).format(**numbers))
        (tmp_path / "helper.py").write_text(f"def value(): return {numbers['helper']}")
        (tmp_path / "settings.py").write_text(f"VALUE = {numbers['module']}")
        (tmp_path / "number.txt").write_text(str(numbers["file"]))
        variable = {"NUMBER": str(numbers["variable"])}
        values = python("-B", "script.py", cwd=tmp_path, env=variable).stdout.split()
        total = 11 * sum(numbers.values())
        assert_allclose([*map(float, values)], [total - 0.5 - np.log(2 * np.pi) / 2, total - 1])

    @settings(max_examples=8)
    @given(st.sets(st.sampled_from(PLACES), min_size=1, max_size=3), st.integers(1, 50))
    def edit(places, step):
        numbers.update({place: numbers[place] + step for place in places})
        edited.update(places)
        run()

    run()
    edit()
    for place in set(PLACES) - edited:
        edit.hypothesis.inner_test({place}, 1)


NUMBA_OP = """
import sys, numba, pytensor, pytensor.tensor as pt, pytensor_compat as pc
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
class Shift(Op):
    __props__ = ()
    def make_node(self, x): return Apply(self, [x], [x.type()])
    def perform(self, node, inputs, outputs): raise NotImplementedError
@register_funcify_and_cache_key(Shift)
def implement(op, node, **options):
    def shift(x): return x + {offset}
    return numba.njit(shift), "a key that the edit does not change"
pc.install(cache=sys.argv[1])
x = pt.dvector()
print(pytensor.function([x], Shift()(x), mode="NUMBA")([0.0])[0])
"""


def test_an_edited_numba_implementation_is_used(tmp_path, folder):
    def result(offset):
        (tmp_path / "user.py").write_text(NUMBA_OP.format(offset=offset))
        return python("-B", tmp_path / "user.py", folder).stdout.split()

    assert [result(100), result(200)] == [["100.0"], ["200.0"]]


def test_the_key_has_scipys_version_before_scipy_is_imported():
    code = "from pytensor_compat.cache.environment import versions; print(versions(())['scipy'])"
    assert python("-c", code).stdout.strip() == pytest.importorskip("scipy").__version__
