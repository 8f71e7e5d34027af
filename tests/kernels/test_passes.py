"""Each pass from a graph to its loops, alone and on a graph small enough to check by eye."""

import logging
from collections import Counter

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor.elemwise import Elemwise

import pytensor_compat as pc
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.kernels.loops import body, schedules
from pytensor_compat.kernels.loops.body import op_of
from pytensor_compat.kernels.loops.schedules import Layout, Loop
from pytensor_compat.kernels.lowering import arrays
from pytensor_compat.kernels.lowering.fuse import Single
from pytensor_compat.kernels.lowering.passes import planned
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.parameters.kernel_inputs import generalize
from pytensor_compat.upstream import numba_runtime
from tests.support import RELEASE, last_steps

pytestmark = [
    pytest.mark.usefixtures("shim"),
    pytest.mark.skipif(numba_runtime.lanes() == 1, reason="this processor gets no lanes"),
]
X, A, G = pt.dvector("x"), pt.dvector("a"), pt.lvector("g")
M, N, THREE = pt.dmatrix("m"), pt.dmatrix("n"), pt.tensor("three", shape=(3,))
ROWS = np.random.default_rng(0).normal(size=(40, 3))
BY_ROWS, BY_COLUMNS = Layout("float64", (None, 8), (0, 1)), Layout("float64", (8, None), (1, 0))


def general(*outputs):
    return generalize(FunctionGraph(outputs=outputs)).graph


def plan(*outputs):
    return planned(general(*outputs), Library())


def ops(stage):
    return Counter(str(node.op).partition("(")[0].lower() for node in stage.body.nodes)


def singles(found, cls):
    return [s for s in found.steps if isinstance(s, Single) and isinstance(op_of(s.node), cls)]


def shapes(graph):
    return {type_in(type_).shape for node in graph.nodes for type_ in node.types}


def test_an_array_for_each_row_keeps_its_short_lengths():
    assert (None, 3) in shapes(general(pt.exp(ROWS * THREE).sum()))
    assert (None, 2, 3) in shapes(general(pt.exp(ROWS[:, None] * np.ones((2, 1)) * THREE).sum()))


def test_rows_groups_and_predictors_keep_no_length():
    def model(rows, groups, predictors):
        a, b = (pt.tensor(shape=(n,)) for n in (groups, predictors))
        design = np.random.default_rng(0).normal(size=(rows, predictors))
        return general(pt.exp(pt.dot(design, b) + a[np.arange(rows) % groups]).sum())

    assert model(40, 3, 3) is model(9, 5, 4) is model(500, 100, 20)


def test_a_budget_limits_the_cells():
    assert (None, 10, 10) not in shapes(general(pt.exp(X[:, None, None] * np.eye(10)).sum()))


def test_slices_and_joins_of_a_short_axis_leave_no_step():
    each = pt.concatenate([pt.exp(X[:, None] * THREE), X[:, None]], axis=1)
    found = plan((each[:, 1:] - each[:, :-1])[:, ::-1].max(axis=1).sum())
    (loop,) = found.loops
    assert ops(loop)["exp"] == 3 and loop.rank == 1 and not singles(found, arrays.Empty)


@pytest.mark.skipif(RELEASE < (3, 0), reason="its indices have no list there")
def test_a_choice_within_each_row_is_a_chain_of_selects():
    picked = pt.exp(ROWS * THREE)[np.arange(40), np.arange(40) % 3]
    (loop,) = plan(picked.sum()).loops
    assert (ops(loop)["ifequal"], ops(loop)["checked"]) == (2, 1)


def test_a_gather_and_its_scatter_share_a_loop():
    d = pt.exp(A[G])
    stores = [ops(loop) for loop in plan(d.sum(), A[G].inc(d)).loops]
    assert [(own["exp"], own["total"], own["store"], own["checked"]) for own in stores] == [
        (1,) * 4
    ]


def test_a_total_in_between_makes_two_stages_and_only_a_dear_cell_is_stored():
    e = pt.exp(X)
    first, second = plan(((e * 2 + X) * (e - X) / (e * 2 + X + (e - X)).sum()).sum()).loops
    assert (ops(first)["store"], ops(second)["exp"]) == (1, 0)


def test_a_check_of_all_rows_makes_no_second_stage():
    checked = pt.switch((X > 0).all(), pt.log(X), -np.inf).sum()
    assert len(plan(checked).loops) == 1
    run = pytensor.function([X], checked, Mode("numba", None))
    assert run([1, np.e]) == 1 and run([1, -1]) == -np.inf and run([]) == 0


def test_a_check_that_guards_an_index_keeps_its_stage():
    guarded = A[pt.switch((G < A.size).all(), G, 0)].sum()
    assert pytensor.function([A, G], guarded, Mode("numba", None))([1.5], [0, 7]) == 3


def test_an_array_that_is_overwritten_is_read_first():
    """The product is needed only after the update, but has the old values."""
    total = pt.cumsum(X)
    later = pt.exp(total) * pt.inc_subtensor(total[1:], X[0], inplace=True).sum()
    mode, x = Mode("numba", None), np.array([1.0, 2, 3])
    found = pytensor.function([X], later, mode, accept_inplace=True)(x)
    assert_allclose(found, np.exp(x.cumsum()) * 12)


def test_a_loop_writes_over_an_array_that_it_is_the_last_to_read():
    total = pt.cumsum(X)
    assert [bool(s.offered) for s in singles(plan(pt.exp(total)), arrays.Empty)] == [True]
    for others in ([total], [total[::-1] + total], [pt.cumsum(total + total.sum()) + total[0]]):
        first, *_ = singles(plan(pt.exp(total) + total[::-1], *others), arrays.Empty)
        assert not first.offered


def test_a_cell_that_nothing_uses_still_raises():
    picked = M[G] * THREE
    run = pytensor.function(
        [M, G, THREE], picked.shape[0] + 0 * picked[:, :0].sum(), Mode("numba", None)
    )
    assert run(np.ones((2, 3)), [0, 1, 1], np.ones(3)) == 3
    with pytest.raises(IndexError):
        run(np.ones((2, 3)), [0, 2], np.ones(3))


def test_a_kept_length_is_checked_on_entry():
    run = pytensor.function([X, THREE], pt.exp(X[:, None] * THREE).sum(), "NUMBA", trust_input=True)
    assert run(np.zeros(2), np.ones(3)) == 6
    with pytest.raises(ValueError):
        run(np.zeros(2), np.ones(2))


def test_a_users_composite_runs_in_our_loop(no_numba_nodes):
    a = ps.float64()
    both = Elemwise(ps.Composite([a], [ps.exp(a), a + a]))(X)
    assert_allclose(pytensor.function([X], both[0] * both[1], "NUMBA")([1.0]), [2 * np.e])
    assert last_steps()["kernel"].outcome != "bypass"


def test_stocks_fusion_runs_only_where_our_loops_do_not():
    def is_fused():
        nodes = pytensor.function([X], pt.exp(X) * X + 1, "NUMBA").maker.fgraph.apply_nodes
        return len(nodes) == 1

    assert not is_fused()
    with pytensor.config.change_flags(numba__cache=False):
        assert is_fused()
    pc.install(reuse=False)
    assert is_fused()


def loop_of(output, *layouts):
    (stage,), given = plan(output).loops, iter(layouts)
    own = tuple(None if body.is_number(inner) else next(given) for inner in stage.body.inputs)
    return Loop(stage.body, own, ((0,), (1,)))


def test_the_innermost_axis_is_the_one_along_which_most_arrays_run():
    assert schedules.ordered(loop_of((M * N).sum(), BY_COLUMNS, BY_COLUMNS)).nest == ((1,), (0,))
    assert schedules.ordered(loop_of((M * N).sum(), BY_ROWS, BY_COLUMNS)).nest == ((0,), (1,))


def test_axes_collapse_if_every_array_runs_through_them_as_one():
    assert schedules.collapsed(loop_of((M * N).sum(), BY_ROWS, BY_ROWS)).nest == ((0, 1),)
    assert schedules.collapsed(loop_of((M * N).sum(), BY_ROWS, BY_COLUMNS)).nest == ((0,), (1,))


def test_a_nest_gets_lanes_for_a_function_and_not_for_a_product():
    def lanes(output):
        return schedules.scheduled(loop_of(output, BY_ROWS, BY_COLUMNS), Library(), False).lanes

    assert lanes((M * N).sum()) == 1 < lanes(pt.exp(M * N).sum())


def test_each_pass_can_be_printed(caplog):
    with caplog.at_level(logging.DEBUG, "pytensor_compat.passes"):
        pytensor.function([X], pt.tanh(X * 3).sum(), "NUMBA")([1.0])
    for name in ("unrolling", "unswitching", "fusing", "staging", "recycling", "scheduling"):
        assert "tanh" in caplog.text.partition(f"after {name}:")[2].partition("after ")[0]


@pytest.mark.parametrize("dtype", ["int64", "int8", "uint8"])
@pytest.mark.parametrize("count", [1, 5, 16, 41])
def test_every_lane_of_an_index_is_checked(dtype, count):
    g = pt.vector(dtype=dtype)
    outputs = [A[g], pt.exp(A[g]).sum(), A[g].inc(pt.exp(A[g])), A[g].set(1.0), M[g], M[:, g]]
    a, m = np.arange(3.0), np.ones((3, 3))
    for output in outputs:
        run = pytensor.function([A, M, g], output, "NUMBA", on_unused_input="ignore")
        run(a, m, np.full(count, 2, dtype))
        for bad in (3, -4, 100):
            for lane in {0, count // 2, count - 1}:
                with pytest.raises(IndexError):
                    run(a, m, np.where(np.arange(count) == lane, bad, 0).astype(dtype))


def test_a_bad_index_leaves_a_shared_array_as_it_was():
    counts = pytensor.shared(np.zeros(3))
    run = pytensor.function([G], [], updates={counts: counts[G].inc(1.0)}, mode="NUMBA")
    with pytest.raises(IndexError):
        run([0] * 40 + [3])
    assert not counts.get_value().any()


def test_sorted_groups_are_added_up_like_any_others():
    run = pytensor.function([A, G], A[G].inc(pt.exp(A[G] + G)), "NUMBA")
    for g in (np.repeat([0, 2, -1, 1], [19, 3, 8, 7]), np.arange(37) % 3):
        expected = (a := np.array([0.1, 0.2, 0.3])).copy()
        np.add.at(expected, g, np.exp(a[g] + g))
        assert_allclose(run(a, g), expected, rtol=1e-13)


def test_wide_integers_become_the_nearest_doubles():
    values = np.array([0, -1, 2**53 + 1, 2**63 - 1, -(2**63), 2**62 + 513, -(2**54) - 3, 2**32])
    found = pytensor.function([G, X], G * X, "NUMBA")(values, np.ones(8))
    assert found.tolist() == values.astype(float).tolist()


def test_empty_lanes_set_no_floating_point_flag():
    a = pt.dscalar("a")
    run = pytensor.function([a], (a / pytensor.shared(np.array([1.0, 2, 3]))).sum(), "NUMBA")
    run(1.0)
    with np.errstate(all="raise"):
        assert_allclose(np.vectorize(run)([6.0, 12.0]), [11, 22])


def as_written(inputs, outputs):
    return pytensor.function(inputs, outputs, Mode("numba", None), on_unused_input="ignore")


def test_equal_sums_into_one_array_all_count():
    d, g = pt.exp(A[G]), np.arange(20) % 2
    twice, spread = A[G].inc(d)[G].inc(d), A[pt.broadcast_to(G[:, None], (G.size, 3))].inc(1.0)
    assert np.array(as_written([A, G], [twice, spread])([0, 0], g)).tolist() == [[20, 20], [30, 30]]


def test_equal_totals_over_lengths_that_meet_later_are_each_taken_once():
    first, second = pt.alloc(1.0, X.shape[0]), pt.alloc(1.0, A.shape[0])
    run = as_written([X, A], [first.sum(), second.sum(), (X + A).sum()])
    assert run(np.ones(5), np.ones(5)) == [5, 5, 10]


@pytest.mark.parametrize("dtype", ["bool", "int8"])
def test_a_scatter_adds_in_the_dtype_of_its_target(dtype):
    values = (pt.exp(A[G]) * 100).astype(dtype)
    run, each = as_written([A, G], [A[G].inc(values), A[G * 0].inc(values)]), np.array(100, dtype)
    assert np.array(run([0], np.zeros(40, int))).tolist() == [[40.0 * each]] * 2


def test_a_scatter_reads_its_indices_before_the_loop_overwrites_them():
    order = pt.concatenate([G, G + 20])
    run = as_written([A, G], [pt.zeros_like(A)[order].inc(pt.exp(A[order])), order * 0])
    assert run(np.zeros(41), np.arange(1, 21))[0].tolist() == [0] + [1] * 40
