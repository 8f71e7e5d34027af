"""Every nesting against every first action: the caller's graph never changes."""

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.traversal import applys_between
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.optimize import minimize, root

import pytensor_compat as pc
from pytensor_compat.upstream import lines
from tests.support import function, loop, printed, quick

VALUE = np.array([0.5, -1.0])


def vector():
    return pt.dvector(shape=(2,))


def base(v):
    return pt.exp(v).cumsum() * 2 + 1


def base_value(v):
    return np.exp(v).cumsum() * 2 + 1


def in_op(body):
    return lambda x: OpFromGraph([v := vector()], [body(v)])(x)


def in_loop(body):
    return lambda x: loop(body, sequences=[pt.stack([x, x])], mode=None).mean(0)


def in_batch(body):
    def apply(x):
        op = OpFromGraph([v := vector()], [body(v)])
        return Blockwise(op, signature="(n)->(m)")(pt.stack([x, x])).mean(0)

    return apply


def batched_loop(x):
    rows = pt.stack([x, x])
    return pytensor.graph.vectorize_graph(in_loop(base)(v := vector()), {v: rows}).mean(0)


def batched_diag(x):
    op = Blockwise(pt.diag(vector()).owner.op, signature="(n)->(n,n)")
    return op(pt.stack([x, x])).sum((0, 1))


def twice(x):
    op = OpFromGraph([v := vector()], [pt.tanh(v) * 2 + 1])
    return op(op(x))


def fused(x):
    a = ps.float64()
    return Elemwise(ps.Composite([a], [ps.exp(a) * 2 + a]))(x)


def scalar_loop(x):
    a = ps.float64()
    return Elemwise(ScalarLoop([a], [a * 0.5 + 1]))(2, x)


def solved(solver, equation):
    def apply(x):
        w = vector()
        found = solver(equation(w, x), w)[0]
        return pytensor.graph.graph_replace(found, {w: pt.zeros(2)})

    return apply


NESTINGS = {
    "op": (in_op(base), base_value),
    "scan": (in_loop(base), base_value),
    "blockwise of op": (in_batch(base), base_value),
    "blockwise of scan": (batched_loop, base_value),
    "op in op": (in_op(in_op(base)), base_value),
    "scan in op": (in_op(in_loop(base)), base_value),
    "op in scan": (in_loop(in_op(base)), base_value),
    "scan in scan": (in_loop(in_loop(base)), base_value),
    "blockwise in op": (in_op(in_batch(base)), base_value),
    "blockwise in scan": (in_loop(in_batch(base)), base_value),
    "blockwise in blockwise": (in_batch(in_batch(base)), base_value),
    "diag": (batched_diag, lambda v: 2 * v),
    "diag in op": (in_op(batched_diag), lambda v: 2 * v),
    "einsum": (in_batch(lambda v: pt.einsum("i,j->i", v, v)), lambda v: v * v.sum()),
    "kron": (in_batch(lambda v: pt.linalg.kron(v[None], v[None])[0]), lambda v: np.kron(v, v)),
    "pad": (in_batch(lambda v: pt.pad(v, 1)), lambda v: np.pad(v, 1)),
    "twice": (twice, lambda v: np.tanh(np.tanh(v) * 2 + 1) * 2 + 1),
    "composite": (in_op(fused), lambda v: np.exp(v) * 2 + v),
    "scalar loop": (in_op(scalar_loop), lambda v: v / 4 + 1.5),
    "minimize": (
        solved(minimize, lambda w, x: ((w - in_op(base)(x) + in_op(pt.neg)(w) * 0) ** 2).sum()),
        base_value,
    ),
    "root": (solved(root, lambda w, x: in_op(pt.neg)(w) + x * 3), lambda v: 3 * v),
}
NO_GRADIENT = ("composite", "scalar loop")


def read_fn(x, outputs):
    for node in applys_between([x], outputs):
        op = getattr(node.op, "core_op", node.op)
        if isinstance(op, OpFromGraph | Scan):
            assert op.fn is not None


# Numba's first call takes seconds, so it is made on one line of each kind: mutable and frozen.
CALLED = ("JAX", "NUMBA") if lines.VERSION in ("2.38.3", "3.4.1") else ("JAX",)


def compile_with(mode):
    def action(x, outputs):
        try:
            compiled = pytensor.function([x], outputs, mode=mode)
        except NotImplementedError:
            assert mode == "JAX"  # It has no minimize, root or ScalarLoop.
            return None
        return compiled(VALUE) if mode in CALLED else None

    return action


ACTIONS = {
    **{mode: compile_with(mode) for mode in ("NUMBA", "JAX", "FAST_RUN")},
    "python": compile_with(Mode("py", "fast_run")),
    "eval": lambda x, outputs: [outputs[0].eval({x: VALUE})],
    "fn": read_fn,
}


def check(nesting, action):
    make, reference = NESTINGS[nesting]
    x = vector()
    outputs, expected = [make(x)], [reference(VALUE)]
    if nesting not in NO_GRADIENT:
        outputs.append(pt.grad(outputs[0].sum(), x))
        steps = np.eye(2) * 1e-6
        expected.append([(reference(VALUE + h) - reference(VALUE - h)).sum() / 2e-6 for h in steps])
    before = printed(outputs), pc.freeze([x], outputs)
    own = ACTIONS[action](x, outputs) or []
    assert (printed(outputs), pc.freeze([x], outputs)) == before
    afterwards = function([x], outputs, "FAST_COMPILE")(VALUE)
    for result, wanted in [
        *zip(own, expected, strict=False),
        *zip(afterwards, expected, strict=True),
    ]:
        assert_allclose(result, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("nesting", quick(NESTINGS, "op", "blockwise in op", "composite"))
def test_no_compile_changes_the_callers_graph(shim, nesting, action, request):
    if (nesting, action) == ("pad", "JAX") and lines.LEGACY:
        reason = "on stock too, JAX cannot trace the gradient of pad"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=IndexError, strict=True))
    check(nesting, action)


@pytest.mark.skipif(not lines.LEGACY, reason="upstream has fixed the mutation from 3.1 on")
@pytest.mark.parametrize(
    "nesting, action", [("diag in op", "NUMBA"), ("blockwise of op", "JAX"), ("scan", "fn")]
)
def test_the_matrix_finds_faults_on_stock(nesting, action):
    with pytest.raises(AssertionError):
        check(nesting, action)
