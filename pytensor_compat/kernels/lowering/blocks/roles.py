"""Which nodes work row by row: along their first axis, each position on its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from pytensor.scalar.basic import AND, OR, Add, ScalarOp, add
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.type import TensorType

from frozen_graph.nodes import FrozenApply, Node, type_of
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.kernels.emitter import Step, Writer
from pytensor_compat.kernels.llvm.values import Declined
from pytensor_compat.kernels.lowering import constructors, elementwise, subtensors, views
from pytensor_compat.kernels.lowering.row_passes import Product, RowPass
from pytensor_compat.kernels.scalars import dtype_of
from pytensor_compat.upstream import numba_backend


class Role(NamedTuple):
    """How a step runs on a block. An output that is not named here has a row for each row.

    Attributes
    ----------
    split
        The positions of the inputs of which it needs only the block's rows.
    totals
        For an output that is reduced over the rows, the op that combines those of two blocks.
    updates
        For an output that is written by index, the position of the input that it overwrites.
    length
        The position of an input that is the number of rows.
    """

    split: Collection[int]
    totals: Mapping[int, ScalarOp] = MappingProxyType({})
    updates: Mapping[int, int] = MappingProxyType({})
    length: int | None = None
    is_view: bool = False

    def rows_of(self, step: Step) -> list[Node]:
        others = {*self.totals, *self.updates}
        return [output for j, output in enumerate(step.outputs) if j not in others]


def _require(condition: object) -> None:
    if not condition:
        raise Declined


def _shape(value: Node) -> tuple[int | None, ...]:
    type_ = type_in(type_of(value))
    return type_.shape if type(type_) is TensorType else ()


def _has_rows(value: Node) -> bool:
    return _shape(value)[:1] == (None,)


def _not_broadcast(node: FrozenApply, positions: Iterable[int], ndim: int) -> list[int]:
    """Those inputs that are not repeated along the first of ``ndim`` axes."""
    shapes = {i: _shape(node.inputs[i]) for i in positions}
    _require(ndim and all(len(shape) <= ndim for shape in shapes.values()))
    return [i for i, shape in shapes.items() if len(shape) == ndim and shape[0] != 1]


def _combining(op: ScalarOp, dtype: str, output: Node) -> ScalarOp:
    """A total that is kept in a wider dtype would be rounded after each block."""
    _require(type(op) in (Add, AND, OR) and dtype == dtype_of(output))
    return op


def _elemwise(node: FrozenApply) -> Role:
    inner, fused = elementwise.parts_of(node)
    count, ndim = len(inner.inputs), len(_shape(inner.outputs[0]))
    indices = numba_backend.indices_of(fused)
    read = [i for index in indices for i in index.reads]
    written = sorted(j for index in indices for j in index.writes)
    given = range(count, count + len(indices))
    updates = {j: given.stop + k for k, j in enumerate(written)}
    _require(len(node.inputs) == given.stop + len(updates) and len({*read}) == len(read))
    _require(all(index.axes == {0} for index in indices))
    _require(all(_shape(node.inputs[i]) == (None,) for i in given))
    _require(all(len(_shape(node.inputs[i])) == ndim for i in (*read, *updates.values())))
    totals = {
        j: _combining(reduction.op, reduction.dtype, node.outputs[j])
        for j, reduction in numba_backend.reductions_of(fused).items()
        if 0 in reduction.axes
    }
    direct = _not_broadcast(node, (i for i in range(count) if i not in read), ndim)
    return Role([*direct, *given], totals, updates)


def _reduction(node: FrozenApply) -> Role:
    is_plain = isinstance(node.op.value.thing, CAReduce)
    op = (node if is_plain else elementwise.only_node(node, CAReduce)).op.value.thing
    ndim = len(_shape(node.inputs[0]))
    _require(ndim)
    if op.axis is not None and all(axis % ndim for axis in op.axis):
        return Role([0])
    dtype = getattr(op, "acc_dtype", None) or dtype_of(node)
    return Role([0], {0: _combining(op.scalar_op, dtype, node)})


def _dimshuffle(node: FrozenApply) -> Role:
    _require([*node.op.value.thing.new_order[:1]] == [0])
    return Role([0], is_view=True)


def _subtensor(node: FrozenApply) -> Role:
    _require([*node.op.value.thing.idx_list[:1]] == [slice(None)])
    return Role([0], is_view=True)


def _update(node: FrozenApply) -> Role:
    entries = node.op.value.thing.idx_list
    _require([*entries[:1]] == [slice(None)])
    ndim = len(_shape(node)) - sum(not isinstance(entry, slice) for entry in entries)
    return Role([0, *_not_broadcast(node, [1], ndim)])


def _filled(node: FrozenApply) -> Role:
    _require(len(node.inputs) > 1 and "int" in dtype_of(node.inputs[1]))
    return Role(_not_broadcast(node, [0], len(node.inputs) - 1), length=1)


def _gather(node: FrozenApply) -> Role:
    entries = getattr(node.op.value.thing, "idx_list", None) or [0]
    _require(len(entries) == 1 and not isinstance(entries[0], slice) and len(node.inputs) == 2)
    _require(_has_rows(node.inputs[1]) and "int" in dtype_of(node.inputs[1]))
    return Role([1])


def _along_another_axis(node: FrozenApply) -> None:
    """Before 3.1 the axis is an input, and such a node is left out."""
    _require(getattr(node.op.value.thing, "axis", 0) > 0)


def _join(node: FrozenApply) -> Role:
    _along_another_axis(node)
    return Role(range(len(node.inputs)))


def _split(node: FrozenApply) -> Role:
    _along_another_axis(node)
    return Role([0], is_view=True)


_ROLES: dict[Writer | None, Callable[[FrozenApply], Role]] = {
    elementwise.elemwise: _elemwise,
    elementwise.reduction: _reduction,
    elementwise.scalar_reduction: _reduction,
    views.dimshuffle: _dimshuffle,
    views.subtensor: _subtensor,
    views.split: _split,
    subtensors.update: _update,
    subtensors.gather: _gather,
    constructors.filled: _filled,
    constructors.join: _join,
}


def _row_pass(step: RowPass) -> Role:
    own, count = _elemwise(step.node), len(step.node.inputs)
    _require({*own.split} >= step.before.keys())
    _require({*own.rows_of(step.node)} >= {step.node.outputs[j] for j in step.after})
    _require(all(_has_rows(step.node.outputs[j]) for j in step.after))
    split = [i for i in own.split if i not in step.before] + [*range(count, len(step.inputs))]
    return Role(split, {**own.totals, **dict.fromkeys(step.after, add)}, own.updates)


def _role(step: Step, writer_of: Callable[[FrozenApply], Writer | None]) -> Role:
    if type(step) is Product:
        return Role([0]) if step.is_by_row else Role([0, 1], {0: add})
    if isinstance(step, RowPass):
        return _row_pass(step)
    if isinstance(step, FrozenApply) and (find := _ROLES.get(writer_of(step))):
        return find(step)
    raise Declined


def role_of(step: Step, writer_of: Callable[[FrozenApply], Writer | None]) -> Role | None:
    """None if a step does not work row by row, or not for certain."""
    try:
        role = _role(step, writer_of)
    except Declined:
        return None
    rows = [*(step.inputs[i] for i in role.split), *role.rows_of(step)]
    return role if rows and all(map(_has_rows, rows)) else None
