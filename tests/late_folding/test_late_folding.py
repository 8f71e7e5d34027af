import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytensor import config
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Constant
from pytensor.tensor.basic import ARange, Eye

import pytensor_compat as pc
from tests.support import PY, function, loop, quick

# On 2.38, stock's fused reductions are wrong in Python.
REFERENCE = PY.excluding("local_careduce_fusion")
GRAPHS = {
    "eye @ X": lambda lib, n, X, v, s: lib.eye(n) @ X,
    "X @ eye": lambda lib, n, X, v, s: X @ (lib.eye(n) * 3),
    "X * eye": lambda lib, n, X, v, s: X * lib.eye(n),
    "sum": lambda lib, n, X, v, s: (X * lib.eye(n)).sum(),
    "row sums": lambda lib, n, X, v, s: (X * lib.eye(n)).sum(-1),
    "X + eye * s": lambda lib, n, X, v, s: pt.exp(X) + lib.eye(n) * s,
    "ones @ v": lambda lib, n, X, v, s: lib.ones((n, n)) @ v,
    "X @ ones": lambda lib, n, X, v, s: X @ lib.ones(n),
    "X[arange]": lambda lib, n, X, v, s: X[..., lib.arange(n), :],
    "X[backwards]": lambda lib, n, X, v, s: X[..., lib.arange(n - 1, -1, -1)],
    "inv": lambda lib, n, X, v, s: pt.linalg.inv(lib.eye(n) * v),
    "det": lambda lib, n, X, v, s: pt.linalg.det(lib.eye(n) * v),
    "log det": lambda lib, n, X, v, s: pt.log(pt.linalg.det(lib.eye(n) * v)),
    "cholesky": lambda lib, n, X, v, s: pt.linalg.cholesky(lib.eye(n) * v),
    "solve": lambda lib, n, X, v, s: pt.linalg.solve(lib.eye(n) * v, X, b_ndim=2),
    "solve vector": lambda lib, n, X, v, s: pt.linalg.solve(lib.eye(n) * s, v),
}


def case(name, lib, n, batch=(), dtype="float64", gradient=False):
    rng = np.random.default_rng(0)
    inputs = [pt.tensor(dtype=dtype, shape=shape) for shape in ((*batch, n, n), (n,), ())]
    values = [rng.uniform(0.9, 1.1, given.type.shape).astype(dtype) for given in inputs]
    outputs = [GRAPHS[name](lib, n, *inputs)]
    if gradient:
        outputs += pt.grad(pt.sin(outputs[0]).sum(), inputs, disconnected_inputs="ignore")
    return inputs, outputs, values


def largest_constant(run):
    graphs, sizes = [run.compiled.maker.fgraph], [0]
    for graph in graphs:
        sizes += [np.size(v.data) for v in graph.variables if isinstance(v, Constant)]
        graphs += [n.op.fgraph for n in graph.apply_nodes if hasattr(n.op, "fgraph")]
    return max(sizes)


def assert_all_close(ours, stock, rtol=1e-9):
    for a, b in zip(ours, stock, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert_allclose(a, b, rtol=rtol, atol=rtol)


@pytest.mark.parametrize("lib", [np, pt], ids=["numpy", "pytensor"])
@pytest.mark.parametrize("n", quick([420, 1000], 420))
@pytest.mark.parametrize("name", GRAPHS)
def test_no_large_constant_is_kept_and_values_equal_stocks(name, n, lib):
    inputs, outputs, values = case(name, lib, n)
    expected = function(inputs, outputs, REFERENCE)(*values)
    pc.install(late_folding=True)
    assert largest_constant(function(inputs, outputs, "NUMBA")) < n
    run = function(inputs, outputs)
    assert largest_constant(run) < n
    assert_all_close(run(*values), expected)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("name", GRAPHS)
def test_with_batch_dimensions_and_in_gradients(name, batch):
    inputs, outputs, values = case(name, np, 70, batch, gradient=True)
    expected = function(inputs, outputs, REFERENCE)(*values)
    pc.install(late_folding=True)
    assert largest_constant(function(inputs, outputs, "NUMBA")) < 70
    assert_all_close(function(inputs, outputs)(*values), expected)


@given(
    st.sampled_from(sorted(GRAPHS)),
    st.sampled_from([np, pt]),
    st.sampled_from([1, 2, 8, 13]),
    st.sampled_from(["float32", "float64"]),
    st.sampled_from([(), (1,), (0,)]),
)
def test_any_size_and_dtype(name, lib, n, dtype, batch):
    inputs, outputs, values = case(
        name, lib, n, () if "solve" in name or "@" in name else batch, dtype
    )
    expected = function(inputs, outputs, REFERENCE)(*values)
    with pc.installed(late_folding=True):
        assert_all_close(function(inputs, outputs)(*values), expected, 1e-4)


@given(
    st.integers(0, 12), st.integers(0, 12), st.integers(-2, 2), st.sampled_from([np.eye, np.tri])
)
def test_offsets_and_rectangles(n, m, k, make):
    X, mask = pt.dmatrix("X", shape=(n, m)), make(n, m, k)
    value = np.random.default_rng(0).normal(size=(n, m))
    # One of stock's own rewrites fails on an empty matrix.
    with (
        pc.installed(late_folding=True),
        config.change_flags(on_opt_error="raise" if n * m else "ignore"),
    ):
        results = function([X], [X * mask, (X * mask).sum(), X + mask, mask.T @ X])(value)
    assert_all_close(results, [value * mask, (value * mask).sum(), value + mask, mask.T @ value])


@pytest.mark.parametrize("mode", ["NUMBA", "JAX"])
def test_compiled_backends(mode):
    X, value = pt.dmatrix("X", shape=(9, 9)), np.random.default_rng(0).normal(size=(9, 9))
    pc.install(late_folding=True)
    results = function([X], [X + np.eye(9) * X[0, 0], X * np.eye(9), X * np.tri(9)], mode)(value)
    assert_allclose(results, [value + np.eye(9) * value[0, 0], value * np.eye(9), np.tril(value)])


def test_a_log_determinant_does_not_overflow():
    v = pt.dvector("v")
    pc.install(late_folding=True)
    out = pt.log(pt.linalg.det(np.eye(1000) * v))
    assert_allclose(function([v], out)(np.full(1000, 50.0)), 1000 * np.log(50))


def test_inner_graphs_are_reached():
    X, value = pt.dmatrix("X"), np.ones((80, 80))
    value[0, 1] = np.inf  # Gives NaN unless the rewrite has fired.
    op = OpFromGraph([X], [(X * np.eye(80)).sum()])
    looped = loop(lambda x: (x * pt.eye(80)).sum(), sequences=[pt.stack([X, X])])
    pc.install(late_folding=True)
    assert function([X], op(X) + looped.sum())(value) == 240


@pytest.mark.filterwarnings("ignore:invalid value")
def test_the_rewrites_that_assume_finite_data_can_be_excluded():
    X, value = pt.dmatrix("X"), np.full((80, 80), np.inf)
    out = (X * np.eye(80)).sum()
    pc.install(late_folding=True)
    assert function([X], out)(value) == np.inf
    assert np.isnan(function([X], out, PY.excluding("assume_finite"))(value))


def test_wrong_shapes_still_raise():
    X = pt.dmatrix("X")
    pc.install(late_folding=True)
    for out in ((X * np.eye(80)).sum(), np.eye(80) @ X, np.ones((80, 80)) @ X, X + np.eye(80)):
        with pytest.raises((ValueError, AssertionError)):
            function([X], out)(np.ones((81, 81)))
    with pytest.raises(IndexError):
        function([X], X[np.arange(80)])(np.ones((79, 2)))


def test_what_is_cheaper_as_a_constant_is_folded():
    v, X, data = pt.dvector("v"), pt.dmatrix("X"), np.random.default_rng(0).normal(size=(80, 80))
    pc.install(late_folding=True)
    costly = pt.linalg.cholesky(pt.dot(data, data.T) + pt.eye(80))
    for out in (
        v * pt.arange(80),
        v * pt.exp(pt.arange(80.0)),
        np.tri(80) @ v,
        X[:3, :3] * pt.eye(3),
        X * costly,
    ):
        run = function([v, X], out, get_mode("NUMBA"))
        assert not any(isinstance(op, Eye | ARange) or "Cholesky" in str(op) for op in run.ops)


def test_the_option_is_in_the_key():
    X = pt.dmatrix("X", shape=(80, 80))
    sizes = []
    for late in (False, True, False):
        pc.install(late_folding=late)
        sizes.append(largest_constant(function([X], X * pt.eye(80))))
    assert sizes[0] == sizes[2] == 6400 > sizes[1]


@pytest.mark.parametrize(
    "array",
    [np.arange(200, 300, dtype="int16"), np.full(100, 100, dtype="int8")],
    ids=["arange", "full"],
)
def test_narrow_patterns_do_not_overflow_when_rewrites_regroup_them(array):
    pc.install(late_folding=True)
    v = pt.dvector("v")
    assert_allclose(function([v], v * array * array)(np.ones(100)), array.astype(float) ** 2)
