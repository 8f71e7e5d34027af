"""Code that is not PyTensor's sees its real node, and what we do not know is left to Numba."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_array_equal
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.ifelse import ifelse
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot

import pytensor_compat as pc
from pytensor_compat.kernels.lowering.driver import WRITERS
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.upstream import numba_backend, numba_ops
from tests.support import quick, run_code

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")
X, Y = pt.dvectors("x", "y")


class Head(Op):
    """The first elements times a constant. Both come from the node, and not from the values."""

    __props__ = ()

    def make_node(self, x, count, factor):
        return Apply(self, [x, pt.constant(factor)], [pt.tensor(dtype=x.dtype, shape=(count,))])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0][: node.outputs[0].type.shape[0]] * node.inputs[1].data


class CompiledHead(Head):
    pass


def compiled_head(op, node, **options):
    from pytensor.link.numba.dispatch.basic import numba_njit

    (count,), factor = node.outputs[0].type.shape, float(node.inputs[1].data)
    return numba_njit(lambda x, _: x[:count] * factor)


def in_an_op(total):
    return OpFromGraph([X], [total(X)])


def in_a_scan(total):
    return lambda x: pytensor.scan(total, x[None], return_updates=False)[0]


PLACES = {
    "at the top": lambda total: total,
    "in an op": in_an_op,
    "in a scan": in_a_scan,
    "in an op in an op in a scan": lambda total: in_a_scan(in_an_op(in_an_op(total))),
    "in a branch": lambda total: lambda x: ifelse(x[0] > 0, total(x), x[0]),
    "in a batch": lambda total: (
        lambda x: pt.vectorize(in_an_op(total), "(n)->()")(pt.stack([x, x]))[1]
    ),
}


@pytest.mark.parametrize("place", quick(PLACES, "at the top", "in an op in an op in a scan"))
@pytest.mark.parametrize("op", [Head(), CompiledHead()], ids=["perform", "handler"])
def test_an_op_that_is_used_twice_sees_its_lengths_and_constants(shim, op, place):
    from pytensor.link.numba.dispatch.basic import numba_funcify

    numba_funcify.register(CompiledHead, compiled_head)
    total = PLACES[place](lambda x: op(x, 2, 2.5).sum() + 100 * op(x, 3, 3.5).sum())
    assert pytensor.function([X], total(X), mode="NUMBA")(np.ones(5)) == 1055
    assert "could not be built" not in str(pc.explain())


PACKAGE = """
import os
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

__version__ = "1.0"

class Gain(Op):
    __props__ = ()
    def make_node(self, x):
        return Apply(self, [x], [x.type()])
    def perform(self, node, inputs, outputs):
        raise NotImplementedError

@register_funcify_and_cache_key(Gain)
def _(op, node, **kwargs):
    gain = float(os.environ["GAIN"])
    def amplify(x):
        return x * gain
    return numba_njit(amplify), f"gain {gain}"
"""


def test_an_installed_packages_own_cache_key_counts(tmp_path, folder):
    (site := tmp_path / "site-packages").mkdir()
    (site / "amplifier.py").write_text(PACKAGE)
    code = """
        import os, sys
        sys.path.append(sys.argv[1])
        import amplifier, pytensor, pytensor.tensor as pt, pytensor_compat as pc
        pc.install(cache=sys.argv[2])
        x = pt.dvector("x")
        for os.environ["GAIN"] in sys.argv[3]:
            result = pytensor.function([x], amplifier.Gain()(x), mode="NUMBA")([1.0])
            print(result[0], pc.explain()[-1].steps[-1].made > 0)
    """
    assert run_code(code, site, folder, "23").split() == ["2.0", "True", "3.0", "True"]
    assert run_code(code, site, folder, "34").split() == ["3.0", "False", "4.0", "True"]


@pytest.fixture
def left_to_numba(shim, monkeypatch):
    """The classes of the ops whose code is asked of Numba."""
    found, node_of = [], Library.node

    def noting(library, node, *rest):
        found.append(type(node.op.value.thing))
        return node_of(library, node, *rest)

    monkeypatch.setattr(Library, "node", noting)
    return found


def test_every_op_that_has_a_writer_is_known_on_this_release():
    assert [cls.__name__ for cls in WRITERS if not numba_ops.is_known(cls)] in ([], ["ScalarOp"])


@pytest.mark.parametrize("cls", [Dot, Elemwise])
def test_an_op_that_has_gained_a_property_is_left_to_numba(left_to_numba, monkeypatch, cls):
    monkeypatch.setattr(cls, "__props__", (*cls.__props__, "conjugates"))
    monkeypatch.setattr(cls, "conjugates", False, raising=False)
    a = pt.dmatrix("a")
    run = pytensor.function([a], -Dot()(a, a), mode="NUMBA")
    assert_array_equal(run(np.ones((2, 2))), np.full((2, 2), -2))
    assert left_to_numba == [cls]


def test_a_new_subclass_in_pytensor_gets_its_own_handlers_code(shim, monkeypatch):
    from pytensor.link.numba.dispatch import basic

    scope = {"__name__": "pytensor.tensor.math", "Dot": Dot, "jit": basic.numba_njit}
    exec("class Sum2(Dot): pass\ndef handler(op, **_): return jit(lambda a, b: a + b), None", scope)
    monkeypatch.setattr(pt.math, "Sum2", scope["Sum2"], raising=False)
    basic.numba_funcify_and_cache_key.register(scope["Sum2"], scope["handler"])
    a = pt.dmatrix("a")
    run = pytensor.function([a], scope["Sum2"]()(a, a), pytensor.Mode("numba", None))
    assert_array_equal(run(np.eye(2)), 2 * np.eye(2))


def test_a_maximum_whose_source_has_changed_is_left_to_numba(left_to_numba, monkeypatch, tmp_path):
    assert numba_backend.extremes_skip_nan() is not None
    (file := tmp_path / "link" / "numba" / "dispatch" / "elemwise.py").parent.mkdir(parents=True)
    file.write_text('f"if {res}[{idx}] < {value} or {value} != {value}:"')
    with monkeypatch.context() as patch:
        patch.setattr(pytensor, "__file__", str(tmp_path / "__init__.py"))
        assert numba_backend.extremes_skip_nan.__wrapped__() is None
    monkeypatch.setattr(numba_backend, "extremes_skip_nan", lambda: None)
    a = pt.dmatrix("a")
    assert_array_equal(pytensor.function([a], a.max(0), mode="NUMBA")(np.eye(2)), [1, 1])
    assert pt.math.Max in left_to_numba
