"""Each kind of known fault, in the other ops that hold a graph and in other nestings."""

import pickle

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode, get_mode
from pytensor.raise_op import assert_op
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.optimize import minimize

from tests.shim.test_known_faults import CountedDouble
from tests.support import PY, draw, function, loop

pytestmark = pytest.mark.usefixtures("shim")


def in_op(body, x, **options):
    return OpFromGraph([v := x.type()], [body(v)], **options)(x)


def in_batch(body, x):
    return Blockwise(OpFromGraph([v := x.type()], [body(v)]), signature="(n)->(n)")(
        pt.stack([x, x])
    )[1]


HOLDERS = {
    "op": in_op,
    "inline": lambda body, x: in_op(body, x, inline=True),
    "scan": lambda body, x: loop(body, sequences=[pt.stack([x, x])])[1],
    "blockwise": in_batch,
    "nested": lambda body, x: in_op(
        lambda v: loop(lambda u: in_batch(body, u), sequences=[pt.stack([v, v])])[1], x
    ),
}
holders = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)


@holders
def test_signed_zeros_stay_apart(hold):
    x = pt.dvector("x")
    outs = [hold(lambda v, zero=zero: pt.arctan2(np.float64(zero), v), x) for zero in (0.0, -0.0)]
    assert_allclose(function([x], outs)([-1.0]), [[np.pi], [-np.pi]])


def test_signed_zeros_stay_apart_in_a_composite():
    a, x = ps.float64(), pt.dvector("x")
    angles = [ps.arctan2(ps.constant(np.float64(zero)), a) for zero in (0.0, -0.0)]
    outs = [Elemwise(ps.Composite([a], [angle]))(x) for angle in angles]
    outs += Elemwise(ps.Composite([a], angles))(x)
    assert_allclose(function([x], outs)([-1.0]), [[np.pi], [-np.pi]] * 2)


@holders
def test_nan_payloads_stay_apart(hold):
    x, bits = (
        pt.dvector("x"),
        np.array([[0x7FF8000000000001, 0], [0x7FF8000000000002, 0]], "uint64"),
    )
    outs = [hold(lambda v, nan=nan: pt.switch(v > 0, nan, v), x) for nan in bits.view("float64")]
    assert_array_equal(np.array(function([x], outs)([1.0, 1.0])).view("uint64"), bits)


def test_scans_that_differ_in_name_only_are_equal():
    first, second = (loop(pt.sin, sequences=[pt.dvector()], name=n).owner.op for n in "ab")
    assert first == second and hash(first) == hash(second)


@holders
def test_a_constant_does_not_alias_the_callers_array(hold):
    x, weights = pt.dvector("x"), np.array([1.5, 2.5])
    out = hold(lambda v: v * pt.constant(weights), x)
    weights[:] = 0
    assert_allclose(function([x], out)([2.0, 2.0]), [3, 5])


def test_minimize_copies_its_constants_and_pickles_after_it_has_run():
    x, target = pt.dvector("x"), np.array([1.5, 2.5])
    found = minimize(((x - pt.constant(target)) ** 2).sum(), x)[0]
    target[:] = 0
    run = function([x], found)
    assert_allclose(run([0.0, 0.0]), [1.5, 2.5], atol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(run.compiled))([0.0, 0.0]), [1.5, 2.5], atol=1e-5)


@holders
def test_graphs_and_functions_pickle_after_they_have_run(hold):
    x = pt.dvector("x")
    out = hold(pt.exp, x)
    run = function([x], [out, pt.grad(out.sum(), x)])
    run([0.0])
    assert_allclose(pickle.loads(pickle.dumps(run.compiled))([0.0]), [[1], [1]])
    x, out = pickle.loads(pickle.dumps((x, out)))
    assert_allclose(function([x], out)([0.0]), [1])


def deep(value, negate=pt.neg):
    for _ in range(2500):
        value = negate(value)
    return value


def test_deep_scans_composites_and_functions_pickle():
    x, a = pt.dvector("x"), ps.float64()
    scan = loop(deep, sequences=[x]).owner.op
    assert pickle.loads(pickle.dumps(scan)) == scan
    composite = pickle.loads(pickle.dumps(ps.Composite([a], [deep(a, ps.neg)])))
    assert len(composite.fgraph.apply_nodes) == 2500
    compiled = pytensor.function([x], deep(x), mode=Mode("py", None))
    assert_allclose(pickle.loads(pickle.dumps(compiled))([2.0]), [2])


@pytest.mark.parametrize("nesting", ["subclass", "blockwise", "nested", "in scan", "scan", "input"])
def test_an_unused_output_is_not_computed(nesting):
    class Mine(OpFromGraph):
        pass

    x, v, w = pt.dvector("x"), pt.dvector("v"), pt.dvector("w")
    op = Mine([v], [v + 1, CountedDouble()(v)])
    out = {
        "subclass": lambda: op(x)[0],
        "blockwise": lambda: Blockwise(op, signature="(n)->(n),(n)")(pt.stack([x, x]))[0].mean(0),
        "nested": lambda: OpFromGraph([v], op(v))(x)[0],
        "in scan": lambda: loop(lambda u: op(u)[0], sequences=[pt.stack([x, x])])[0],
        "scan": lambda: loop(lambda u: [u + 1, CountedDouble()(u)], sequences=[x])[0],
        "input": lambda: OpFromGraph([v, w], [v + 1, w])(x, CountedDouble()(x))[0],
    }[nesting]()
    CountedDouble.calls = 0
    assert_allclose(function([x], out)([1.0]), [2])
    assert CountedDouble.calls == 0


@pytest.mark.parametrize("hold", [lambda body, x: body(x), in_op, in_batch])
@pytest.mark.parametrize("data", [np.ones(3), np.random.default_rng(0).normal(size=20)])
def test_a_loop_over_constants_runs_once(hold, data):
    def body(v):
        sums = loop(
            lambda a, s: CountedDouble()(a[None])[0] + s,
            sequences=[data],
            outputs_info=[pt.zeros(())],
        )
        return v * sums[-1]

    x = pt.dvector("x")
    run = function([x], hold(body, x))
    run([1.0])
    CountedDouble.calls = 0
    assert_allclose(run([1.0]), [2 * data.sum()])
    assert CountedDouble.calls == 0


def test_a_loop_that_draws_is_not_folded():
    rng = pytensor.shared(np.random.default_rng(0))
    draws, following = loop(lambda state: draw(state)[::-1], outputs_info=[None, rng], n_steps=2)
    run = function([], draws, updates={rng: following})
    assert any(isinstance(op, Scan) for op in run.ops) and (run() != run()).all()


@holders
@pytest.mark.parametrize("mode", [PY, "NUMBA"], ids=["python", "numba"])
def test_a_rewrite_named_in_the_mode_reaches_inner_graphs(hold, mode):
    x = pt.dvector("x")
    out = hold(lambda v: assert_op(v, (v > 0).all()) * 2, x)
    assert_allclose(
        function([x], out, get_mode(mode).including("local_remove_all_assert"))([-1.0]), [-2]
    )
    with pytest.raises(AssertionError):
        function([x], out, mode)([-1.0])


@holders
@pytest.mark.filterwarnings("ignore:overflow")
def test_an_excluded_rewrite_stays_out_of_inner_graphs(hold):
    x = pt.dvector("x")
    out = hold(lambda v: pt.log(1 + pt.exp(v)), x)
    assert_allclose(function([x], out, PY.excluding("scan_pushout"))([800.0]), [800])
    assert (
        function([x], out, PY.excluding("stabilize", "specialize", "canonicalize"))([800.0])
        == np.inf
    )


def test_the_gradient_of_minimize_in_several_parameters():
    x, a, c = pt.dvector("x"), pt.dscalar("a"), pt.dscalar("c")
    found = minimize(((x - a * np.arange(2.0)) ** 2).sum() + c * x.sum(), x)[0]
    slopes = function([x, a, c], pt.grad(found.sum(), [a, c]))([0.0, 0.0], 1.0, 1.0)
    assert_allclose(slopes, [1, -1], atol=1e-5)
