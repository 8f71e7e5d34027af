"""A subclass of OpFromGraph that does not run its inner graph is left as it is."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import node_rewriter, vectorize_graph
from pytensor.graph.traversal import applys_between
from pytensor.tensor.elemwise import Elemwise

import pytensor_compat as pc
from tests.support import PY, draw, function

pytestmark = pytest.mark.usefixtures("shim")


def with_perform():
    class Pair(OpFromGraph):
        def perform(self, node, inputs, outputs):
            outputs[0][0], outputs[1][0] = np.array(42.0), np.array(43.0)

    return Pair, PY


def with_thunk():
    class Pair(OpFromGraph):
        def make_thunk(self, node, storage, computed, *arguments, **keywords):
            def thunk():
                for output in node.outputs:
                    storage[output][0], computed[output][0] = np.array(42.0), True

            thunk.lazy = False
            return thunk

    return Pair, PY


def with_jax():
    from pytensor.link.jax.dispatch import jax_funcify

    class Base(OpFromGraph):
        pass

    jax_funcify.register(Base)(lambda op, **keywords: lambda x: (x * 0 + 42, x * 0 + 43))
    return type("Pair", (Base,), {}), "JAX"


def with_numba():
    import numba
    from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

    class Pair(OpFromGraph):
        pass

    pair = numba.njit(lambda x: (np.array(42.0), np.array(43.0)))
    register_funcify_and_cache_key(Pair)(lambda op, *arguments, **keywords: (pair, None))
    return Pair, "NUMBA"


kinds = pytest.mark.parametrize("kind", [with_perform, with_thunk, with_jax, with_numba])


@kinds
def test_it_keeps_its_code_when_an_output_is_unused(kind):
    (cls, mode), x = kind(), pt.dscalar("x")
    assert function([x], cls([x], [x + 1, x * 3])(x)[0], mode)(1.0) == 42


@pytest.mark.parametrize("kind", [with_perform, with_thunk])
def test_it_runs_its_own_code_on_data_too(kind):
    (cls, mode), x = kind(), pt.dscalar("x")
    data = pt.constant(np.linspace(0.123456789, 1, 20)).sum()
    assert function([x], cls([x], [x + 1, x * 3])(data)[0] + x, mode)(1.0) == 43


@kinds
def test_rewrite_does_not_enter_it(kind):
    x = pt.dscalar("x")
    out = kind()[0]([x], [pt.exp(x), x * 3])(x)[0]
    no_exp = node_rewriter([Elemwise])(lambda _, node: node.inputs if node.op == pt.exp else None)
    assert pc.rewrite(out, no_exp) is out
    plain = type("Plain", (OpFromGraph,), {})([x], [pt.exp(x)])(x)
    assert pc.rewrite(plain, no_exp) is not plain


def with_gradient():
    return type("Pair", (OpFromGraph,), {"L_op": lambda *arguments: None}), PY


@pytest.mark.parametrize("kind", [with_perform, with_jax, with_gradient])
def test_vectorizing_does_not_write_it_out(kind):
    (cls, _), x, inner = kind(), pt.dscalar("x"), pt.random.type.random_generator_type()
    rng = pytensor.shared(np.random.default_rng(0))
    out = cls([x, inner], draw(inner, x))(x, rng)[1]

    def outcome():
        try:
            batched = vectorize_graph(out, {x: pt.dvector()})
        except Exception as error:
            return type(error)
        return sorted(type(node.op).__name__ for node in applys_between([], [batched]))

    ours = outcome()
    pc.uninstall()
    assert ours == outcome()
