"""The loops and views that we write, against stock's."""

import gc
import sys

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.io import In
from pytensor.compile.mode import Mode
from pytensor.raise_op import Assert

import pytensor_compat as pc
from tests.support import PY, draw, last_steps

AS_WRITTEN = Mode(PY.linker, None)
M, V, J = pt.dmatrix("m"), pt.dvector("v"), pt.lvector("j")
RNG = np.random.default_rng(0)
VALUES = RNG.uniform(1, 2, (4, 3)), RNG.uniform(1, 2, 3), np.array([2, -1, 0, 2])
GRAPHS = {
    "broadcasts": lambda: [pt.exp(M) * V + M.T[0][:, None], M > V],
    "sums": lambda: [(M * V).sum(), pt.log(M).sum(0), M.sum(1), M.prod(), (M > 1.2).all(0)],
    "extremes": lambda: [pt.exp(M).max(1), (M * V).min(), (J * J).max(), (M > 1.9).any()],
    "narrow": lambda: [(M.astype("float32") ** 2).sum(0), J.astype("int8") * J.astype("int8") + 1],
    "complex": lambda: [(V * (2 + 1j) + 1j).sum()],
    "reads": lambda: [pt.exp(V[J]) * M[:, 0], pt.exp(M[J]) + M, pt.exp(M[:, J])],
    "writes": lambda: [V[J].inc(pt.exp(M[:, 1])), M[J[:2]].set(pt.exp(M[:2]))],
    "slices": lambda: [M[1:-1], M[J[1]], M[:, J[0] :], M[-9:9, 1], M[3:1], V[J[1]], M[1, :2] * 2],
    "joins": lambda: [pt.concatenate([V, M[:, 1], V.sum()[None]]), pt.stack([V[0], M.shape[1]])],
    "fills": lambda: [pt.alloc(V[0], J[0], 3), pt.alloc(V[:1].sum()[None] > 0, 2), pt.zeros(J[2])],
    "a join, then a slice": lambda: [pt.concatenate([M[:, 1], V])[: J[0]]],
    "views": lambda: [M.T[None] * 2, pt.specify_shape(M, (None, 3)).T @ M, V[None].T @ V[None]],
    "inner graph": lambda: OpFromGraph([M, V], [pt.exp(M) @ V, V.sum()])(M * 2, V),
}
#: In other layouts these only run more of Numba's own code, which is slow to compile.
BY_NUMBA = ("sums", "views", "inner graph")
LAYOUTS = {
    "C": lambda array: array,
    "F": np.asfortranarray,
    "strided": lambda array: np.repeat(array[::-1], 2, axis=-1)[::-1][..., ::2],
}


def compiled(outputs, mode="NUMBA"):
    return pytensor.function([M, V, J], outputs, mode=mode, on_unused_input="ignore")


def assert_is_ours():
    assert last_steps()["kernel"].outcome != "bypass", pc.explain()[-1]


@pytest.mark.parametrize("name", GRAPHS)
def test_values_and_dtypes_are_those_of_the_graph_in_any_layout(name):
    with pytensor.config.change_flags(mode=PY):
        expected = compiled(GRAPHS[name](), AS_WRITTEN)(*VALUES)
    pc.install()
    run = compiled(GRAPHS[name]())
    for layout in ("C",) if name in BY_NUMBA else (*LAYOUTS, "C"):
        given = [LAYOUTS[layout](value.copy()) for value in VALUES]
        for ours, right in zip(run(*given), expected, strict=True):
            assert_allclose(ours, right, rtol=1e-6, strict=True)
        assert_is_ours()
        assert all(map(np.array_equal, given, VALUES))


ERRORS = {
    "another length": lambda: M + V[:2],
    "a length of 1": lambda: M + V[: J[0] - 1],
    "an index": lambda: V[J[0] + 1],
    "a negative length": lambda: pt.alloc(V[0], J[1]),
    "a squeeze": lambda: pt.squeeze(M, 0),
    "a shape": lambda: pt.specify_shape(V, J[0]),
    "an assertion": lambda: Assert("is it {so}?")(V, V[0] < 0),
    "inside a piece": lambda: V[:: J[2]],
}


@pytest.mark.parametrize("name", ERRORS)
def test_errors_are_stocks(name):
    def raised():
        run = compiled(ERRORS[name]())
        with pytest.raises(Exception) as caught:
            run.vm.jit_fn(*VALUES)
        return caught.type, str(caught.value)

    expected = raised()
    pc.install()
    assert raised() == expected
    assert_is_ours()


def test_references_balance_over_many_calls_and_errors(shim):
    from numba.core.runtime import _nrt_python as runtime

    rng = pytensor.shared(np.random.default_rng(0))
    following, noise = draw(rng)
    doubled = pt.cumsum(pt.exp(V) * np.array([1.5, 2.5, 3.5]))
    outputs = [doubled[J[0]] + noise, doubled[1:], V]
    run = pytensor.function([V, J], outputs, mode="NUMBA", updates={rng: following}).vm.jit_fn
    good, bad, generator = np.array([1]), np.array([7]), np.random.default_rng(0)

    def counts_after(calls):
        for _ in range(calls):
            run(VALUES[1], good, generator)
        for _ in range(calls // 100):
            with pytest.raises(IndexError):
                run(VALUES[1], bad, generator)
        gc.collect()
        live = runtime.memsys_get_stats_mi_alloc() - runtime.memsys_get_stats_mi_free()
        return live, [sys.getrefcount(thing) for thing in (VALUES[1], good, bad, generator)]

    runtime.memsys_enable_stats()
    try:
        assert counts_after(100) == counts_after(100_000)
    finally:
        runtime.memsys_disable_stats()
    assert_is_ours()


def test_generators_advance_as_on_stock():
    def draws():
        rng = pytensor.shared(np.random.default_rng(3))
        following, noise = draw(rng)
        run = pytensor.function([], noise, mode="NUMBA", updates={rng: following})
        return [run(), run(), rng.get_value().random()]

    expected = draws()
    pc.install()
    assert draws() == expected
    assert_is_ours()


def test_an_input_is_overwritten_only_if_it_can_be(shim):
    run = pytensor.function([In(V, mutable=True)], V[0].inc(1.0), mode="NUMBA").vm.jit_fn
    given, locked = np.zeros(3), np.frombuffer(bytes(24))
    assert np.shares_memory(run(given)[0], given)
    assert_array_equal([run(locked)[0], locked], [[1, 0, 0], [0, 0, 0]])


def test_trusted_arguments_of_another_type_are_never_misread(shim):
    run = pytensor.function([V], V * 2, mode="NUMBA").vm.jit_fn
    numbers = np.arange(3.0)
    for given in (numbers, numbers.astype(">f8"), numbers.astype("int64"), numbers):
        assert_array_equal(run(given)[0], [0, 2, 4])
