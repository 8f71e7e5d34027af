"""What is reused, and what never is."""

import json
import re
import sys

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

import pytensor_compat as pc
from pytensor_compat.kernels import warming
from pytensor_compat.upstream import numba_runtime
from tests.support import last_steps, run_code

X = pt.dvector("x")
ONES = np.ones(3)


def new_pieces():
    reused, total = map(int, re.findall(r"\d+", last_steps()["pieces"].reason))
    assert reused > 0
    return total - reused


def in_new_process(call):
    return json.loads(run_code(f"from tests.kernels.test_pieces import *; {call}"))


def edited(folder, terms):
    pc.install(cache=folder)
    slopes = [pt.dscalar() for _ in range(terms)]
    fit = pt.cumsum(X) + pt.add(*(pt.exp(slope * X) for slope in slopes))
    result = pytensor.function([X, *slopes], fit, mode="NUMBA")(ONES, *range(terms))
    assert_allclose(result, np.arange(1, 4) + np.exp(range(terms)).sum())
    print(json.dumps([last_steps()["pieces"].reason, "numba" in sys.modules]))


def test_an_edit_of_known_ops_does_not_even_import_numba(folder):
    first, later = (in_new_process(f"edited({str(folder)!r}, {terms})") for terms in (2, 3))
    reused, total = map(int, re.findall(r"\d+", later[0]))
    assert first[0].startswith("0 of") and first[1]
    assert total - reused == 2 and not later[1]  # The loop and the driver.


def padded(folder, pads):
    pc.install(cache=folder)
    outputs = [pt.exp(X), *[pt.alloc(X[0], X.shape[0], 2)] * pads]
    results = pytensor.function([X], outputs, mode="NUMBA")(ONES)
    print(json.dumps([results[-1].tolist(), "numba" in sys.modules]))


def test_an_array_of_one_number_needs_no_numba(folder):
    assert in_new_process(f"padded({str(folder)!r}, 0)")[1]
    assert in_new_process(f"padded({str(folder)!r}, 1)") == [[[1, 1]] * 3, False]


def cancelled(folder, fastmath, meanwhile=None):
    """Fast-math regroups this sum, and so keeps what rounding would lose."""
    pc.install(cache=folder)
    y, mode = pt.dvector("y"), pytensor.compile.mode.Mode("numba", "fast_compile")
    with pytensor.config.change_flags(numba__fastmath=fastmath):
        a, b = pytensor.scalar.float64(), pytensor.scalar.float64()
        op = pt.elemwise.Elemwise(pytensor.scalar.Composite([a, b], [(a + b) - b]))
        run = pytensor.function([X, y], op(X, y), mode=mode)
    with pytensor.config.change_flags(numba__fastmath=fastmath if meanwhile is None else meanwhile):
        print(json.dumps([run(x, ONES * 1e20)[0] for x in (ONES, np.ones(6)[::2])]))


def test_late_code_and_later_processes_follow_the_flag_of_their_own_compile(folder):
    def run(*flags):
        return in_new_process(f"cancelled({str(folder)!r}, *{flags})")

    assert run(False, True) == [0, 0]
    assert run(True) == [1, 1]
    assert run(False) == [0, 0]


def test_scipys_version_counts_whether_or_not_it_is_imported(shim, monkeypatch):
    pytensor.function([X], X + 1, mode="NUMBA")(ONES)
    releases = numba_runtime.releases()
    assert releases["scipy"] == scipy.__version__
    monkeypatch.setitem(releases, "scipy", "0.1")
    pytensor.function([X], X + 1, mode="NUMBA")
    assert "versions (scipy)" in last_steps()["kernel"].reason


class Scaled(Op):
    __props__ = ()
    factor = 2.0

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        if inputs[0][0] < 0:
            raise KeyError("from perform")
        outputs[0][0] = inputs[0] * Scaled.factor


def around(op):
    return pytensor.function([X], pt.cumsum(op(X + 1)), mode="NUMBA")


def test_an_object_mode_op_runs_as_it_is_now_and_nothing_is_compiled_for_it(shim, monkeypatch):
    for factor in (2.0, 3.0):
        monkeypatch.setattr(Scaled, "factor", factor)
        with pytest.warns(UserWarning, match="object mode") as caught:
            run = around(Scaled())
        assert_allclose(run(ONES), factor * np.array([2, 4, 6]))
    assert len(caught) == 1 and new_pieces() == 0
    with pytest.raises(KeyError, match="from perform"):
        run(-2 * ONES)


def wrapped(folder, factor):
    pc.install(cache=folder)
    op = FromFunctionOp(lambda x: x * factor, [X.type], [X.type], None)
    print(json.dumps([around(op)(ONES)[0], "numba" in sys.modules]))


def test_a_refit_around_a_python_function_needs_no_numba(folder):
    results = [in_new_process(f"wrapped({str(folder)!r}, {factor})") for factor in (2, 3)]
    assert results == [[4, True], [6, False]]


def test_a_users_implementation_is_compiled_afresh_though_its_key_stays(shim):
    from pytensor.link.numba.dispatch import basic

    class Compiled(Scaled):
        pass

    def register(factor):
        @basic.register_funcify_default_op_cache_key(Compiled)
        def implementation(op, **options):
            def scale(x):
                return x * factor

            return basic.numba_njit(scale)

    a = pt.dvector()
    for factor in (5.0, 7.0):
        register(factor)
        assert_allclose(around(Compiled())(ONES), factor * np.array([2, 4, 6]))
        assert factor == 5 or new_pieces() == 1
        # Inside a Scan, it is PyTensor that asks for the op's code, through its own cache.
        steps = pytensor.scan(Compiled(), outputs_info=[a], n_steps=2, return_updates=False)
        assert_allclose(pytensor.function([a], steps[-1], mode="NUMBA")(ONES), factor**2 * ONES)


def test_replacing_the_implementation_of_a_stock_op_is_seen():
    code = """
        import pytensor, pytensor.tensor as pt, pytensor_compat as pc
        pc.install()
        x = pt.dvector()
        print(pytensor.function([x], pt.tan(x) + x, mode="NUMBA")([0.0]))
        from pytensor.link.numba.dispatch import basic

        @basic.register_funcify_and_cache_key(pytensor.scalar.Tan)
        def implementation(op, **options):
            def shift(x):
                return x + 42

            return basic.numba_njit(shift), "a key"

        print(pytensor.function([x], pt.tan(x) + x, mode="NUMBA")([0.0]))
    """
    assert run_code(code).split() == ["[0.]", "[42.]"]


def test_a_function_of_a_sparse_matrix_is_reused(shim):
    from pytensor import sparse

    for density, outcome in ((0.3, "miss"), (0.6, "hit")):
        given = scipy.sparse.csr_matrix(scipy.sparse.random(4, 3, density, random_state=0))
        matrix = sparse.csr_dmatrix()
        run = pytensor.function([matrix, X], sparse.dense_from_sparse(matrix) * X, mode="NUMBA")
        assert_allclose(run(given, 2 * ONES), 2 * given.toarray())
        assert last_steps()["kernel"].outcome == outcome


@pytest.mark.parametrize(
    ("dtype", "step"), [("float64", -1), ("float32", 1)], ids=["another layout", "another dtype"]
)
def test_sparse_matrices_that_numba_gives_one_name_share_no_code(shim, dtype, step):
    from pytensor import sparse

    structure = [np.array(part, "int32") for part in ([2, 0, 1], [0, 1, 3], [2, 3])]
    for x, index in ((X, np.s_[:]), (pt.vector("x", dtype=dtype), np.s_[::step])):
        values = np.arange(1, 4, dtype=x.dtype)
        run = pytensor.function([x], sparse.CSR(x[index], *structure).T, mode="NUMBA")
        matrix = run(values)
        assert matrix.dtype == x.dtype and matrix.data.tolist() == values[index].tolist()


def test_the_same_data_in_another_layout_reuse_the_kernel(shim):
    data = np.random.default_rng(0).normal(size=(5, 3))
    for given in (data, np.asfortranarray(data), np.repeat(data, 2, 0)[::2]):
        assert_allclose(pytensor.function([X], X * given, mode="NUMBA")(ONES), data)
        assert given is data or last_steps()["kernel"].outcome == "hit"


def test_warming_leaves_only_the_loop_and_the_driver_to_compile(folder):
    pc.install(cache=folder)
    warming.warm(lambda work: work[:1])
    pytensor.function([X], abs(X).sum(), mode="NUMBA")(ONES)
    assert new_pieces() == 2
