import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.signal import convolve1d
from pytensor.tensor.subtensor import Subtensor

import pytensor_compat as pc
from tests.support import PY, function, loop

FREE_OF_VALUES = {
    "concatenate": lambda v, k: pt.concatenate([v, v * k]),
    "zeros of a shape": lambda v, k: pt.zeros(pt.exp(v).shape[0] + 2) + k,
    "nested": lambda v, k: OpFromGraph([w := v.type()], [pt.concatenate([w, w])])(v * k)[1:],
    "loop": lambda v, k: loop(lambda a: a * 2, sequences=[v * k]),
}
READ_VALUES = {
    "slice": lambda v, k: v[:k],
    "arange": lambda v, k: pt.arange(k + 1) * v[0],
    "hidden slice": lambda v, k: OpFromGraph([w := v.type(), j := k.type()], [w[j:]])(v, k),
}


def batched(body, cls=Blockwise):
    v, k = pt.dvector("v"), pt.lscalar("k")
    return cls(OpFromGraph([v, k], [body(v, k)]), signature="(n),()->(m)")


def runs_a_blockwise(run):
    return any(isinstance(op, Blockwise) for op in run.ops)


@given(
    st.sampled_from(sorted(FREE_OF_VALUES | READ_VALUES)),
    st.booleans(),
    st.integers(1, 3),
    st.integers(2, 5),
    st.integers(0, 4),
)
def test_the_inferred_shape_is_the_computed_one(name, batch_k, batch, length, k):
    with pc.installed():
        rows, ks = pt.dmatrix("rows"), pt.lvector("ks") if batch_k else pt.lscalar("ks")
        out = batched((FREE_OF_VALUES | READ_VALUES)[name])(rows, ks)
        values = np.ones((batch, length)), np.full(batch if batch_k else (), k)
        shape = function([rows, ks], out.shape)
        assert tuple(shape(*values)) == function([rows, ks], out)(*values).shape
        assert runs_a_blockwise(shape) == (batch_k and name in READ_VALUES)


def test_the_drop_in_needs_no_shim():
    rows, ks = pt.dmatrix("rows"), pt.lvector("ks")
    out = batched(FREE_OF_VALUES["zeros of a shape"], pc.Blockwise)(rows, ks)
    shape = function([rows, ks], out.shape)
    assert shape(np.ones((2, 3)), [1, 2]).tolist() == [2, 5] and not runs_a_blockwise(shape)


class Column(Op):
    """Its make_node gives the node other inputs than it was given."""

    __props__ = ()

    def make_node(self, v):
        return Apply(self, [pt.concatenate([v, v])[None]], [pt.dvector()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0][0]

    def infer_shape(self, *arguments):
        return [arguments[-1][0][1:]]


def test_nodes_that_make_node_adds_are_seen_through(shim):
    rows = pt.dmatrix("rows")
    shape = function([rows], Blockwise(Column(), signature="(n)->(m)")(rows).shape)
    assert shape(np.ones((4, 3))).tolist() == [4, 6]


@pytest.mark.parametrize("mode", ["full", "valid", "same"])
@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("static", [False, True])
def test_a_convolutions_gradient_holds_no_batched_subtensor(shim, mode, vectorized, static):
    signals = pt.dmatrix("signals", shape=(2, 7) if static else (None, None))
    taps = pt.dmatrix("taps", shape=(2, 3) if static else (None, None))
    s, t = signals[0].type(), taps[0].type()
    out = convolve1d(signals, taps, mode=mode)
    if vectorized:
        out = vectorize_graph(convolve1d(s, t, mode=mode), {s: signals, t: taps})
    slopes = pt.grad(out.sum(), [signals, taps])
    for linker in ("NUMBA", PY):
        run = function([signals, taps], slopes, linker)
        assert not any(isinstance(getattr(op, "core_op", None), Subtensor) for op in run.ops)
    a, b = np.arange(14.0).reshape(2, 7), np.arange(6.0).reshape(2, 3)
    expected = [[np.convolve(unit, row, mode).sum() for unit in np.eye(7)] for row in b]
    assert_allclose(run(a, b)[0], expected)
