"""Whose memory a result is in, and how long that lasts. Where it can, stock is the control."""

import ctypes
import gc

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytensor import sparse
from pytensor.compile.io import In, Out
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

import pytensor_compat as pc
from pytensor_compat.kernels.llvm.values import offsets
from pytensor_compat.upstream.numba_layout import MEMINFO, WORD, Kind

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")


def function(*arguments, **options):
    return pytensor.function(*arguments, mode="NUMBA", **options)


def reuse_freed_memory():
    gc.collect()
    return [np.full(n, -1.0) for n in (1, 2, 3, 50, 200_000) for _ in range(20)]


def test_a_sparse_result_owns_its_one_number(side):
    x = pt.dscalar("x")
    structure = [np.array(part, "int32") for part in ([0], [0, 1, 1], [2, 2])]
    run = function([x], sparse.CSR(pt.exp(x)[None], *structure))
    first, second = run(0.0), run(1.0)
    assert_allclose([first.data, second.data], [[1], [np.e]])


def test_a_sparse_result_outlives_the_constants_that_it_was_made_of(shim):
    x = pt.dvector("x")
    structure = [np.array(part, "int32") for part in ([2, 0, 1], [0, 1, 3], [2, 3])]
    matrix = function([x], Out(sparse.CSR(x * 2, *structure), borrow=True))(np.arange(1.0, 4))
    pc.uninstall()
    assert reuse_freed_memory() and matrix.toarray().tolist() == [[0, 0, 2], [4, 6, 0]]


class Total(Op):
    """As a likelihood from another library often does, it gives its one number in an array."""

    __props__ = ("shape",)

    def __init__(self, shape):
        self.shape = shape

    def make_node(self, x):
        return Apply(self, [x], [pt.dscalar()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.full(self.shape, inputs[0].sum())


def test_a_perform_may_give_one_element_for_a_scalar(side):
    x = pt.dvector("x")
    assert function([x], Total((1,))(x) + 1)(np.array([1.0, 2, 3])) == 7


def test_a_perform_may_not_give_several(shim):
    x = pt.dvector("x")
    with pytest.raises(TypeError, match="returned 1 axes"):
        function([x], Total((2,))(x) + 1)(np.ones(3))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_a_borrowed_number_is_updated_in_place(side, shape):
    buffer = np.ones(shape)
    z = pytensor.shared(buffer, borrow=True, shape=shape)
    function([], [], updates={z: z * 2.5})()
    assert buffer == 2.5


def test_a_borrowed_view_of_an_argument_is_no_copy(side):
    x, given = pt.dmatrix("x"), np.ones((3, 4))
    views = function([In(x, borrow=True)], [Out(x.T[1:], borrow=True)])(given)
    assert np.shares_memory(views[0], given)


@pytest.mark.parametrize("size", [50, 200_000])
def test_a_borrowed_view_of_a_constant_is_no_copy_and_cannot_change_it(side, size):
    k, data = pt.lscalar("k"), pt.constant(np.arange(size, dtype=float))
    run = function([k], [Out(data[k:], borrow=True), Out(data[k:].reshape((-1, 2)), borrow=True)])
    first, second = run(6), run(6)
    assert all(map(np.shares_memory, first, second)) and not first[0].flags.writeable
    assert function([k], data[k:])(6).flags.writeable


@pytest.mark.parametrize("size", [50, 200_000])
def test_a_borrowed_view_of_a_constant_outlives_its_function(shim, size):
    k = pt.lscalar("k")
    view = function([k], Out(pt.constant(np.arange(size, dtype=float))[k:], borrow=True))(10)
    pc.uninstall()
    assert reuse_freed_memory() and (view == np.arange(10, size)).all()


def test_constants_have_no_reference_count_for_threads_to_share(shim):
    x, data = pt.dvector("x"), np.random.default_rng(0).normal(size=(3, 30))
    outputs = [pt.cumsum(x @ data), pt.exp(x[:, None] * data[::-1])]
    run = function([x], outputs)
    assert_allclose(run(np.ones(3))[0], data.sum(0).cumsum())
    kernel = run.vm.jit_fn.kernel
    table, kinds = kernel.binding((Kind("float64", 1, "C"),)).table, kernel.constants.kinds
    starts = [start for kind, start in zip(kinds, offsets(kinds), strict=False) if kind.is_array]
    counts = [ctypes.c_void_p.from_address(table + (i + MEMINFO) * WORD).value for i in starts]
    assert counts and not any(counts)


def test_python_gets_a_constant_without_a_copy_and_may_keep_it(shim):
    seen = []

    class Keeps(Op):
        def make_node(self, x, data):
            return Apply(self, [x, data], [x.type()])

        def perform(self, node, inputs, outputs):
            seen.append(inputs[1])
            outputs[0][0] = inputs[0].copy()

    k = pt.lscalar("k")
    run = function([k], Keeps()(k, pt.constant(np.arange(50.0))[k:]))
    run(5), run(5)
    del run
    pc.uninstall()
    assert reuse_freed_memory() and np.shares_memory(*seen)
    assert_array_equal(seen[0], np.arange(5, 50))


def test_a_borrowed_view_of_a_read_only_argument_is_no_copy_and_cannot_change_it(side):
    x, given = pt.dvector("x"), np.ones(5)
    outputs = [pytensor.Out(x[1:], borrow=True), x + 1]
    run = pytensor.function([pytensor.In(x, borrow=True)], outputs, mode="NUMBA")
    for writeable in (True, False, True):
        given.flags.writeable = writeable
        view, other = run(given)
        assert np.shares_memory(view, given)
        assert view.flags.writeable == writeable and other.flags.writeable
