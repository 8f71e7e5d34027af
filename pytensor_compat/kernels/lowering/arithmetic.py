"""The rules that unroll elementwise ops, reductions and products."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from pytensor import config
from pytensor.scalar.basic import AND, OR, XOR, Add, Mul, maximum, minimum, mul
from pytensor.tensor.elemwise import DimShuffle

from frozen_graph.nodes import FrozenApply, FrozenInput, Node
from frozen_graph.payload import Payload
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import op_in
from pytensor_compat.kernels.dependencies import aliases_of
from pytensor_compat.kernels.llvm.values import Declined
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.body import Combine, dtype_of, number_type
from pytensor_compat.kernels.lowering.arrays import Same
from pytensor_compat.kernels.lowering.cells import (
    OTHER_THAN_DECLARED,
    Extent,
    Tensor,
    as_node,
    cell_indices,
    long_parts,
    short_of,
    short_shape,
)
from pytensor_compat.kernels.lowering.unroll import Unroller, declared
from pytensor_compat.parameters.sources import state_of
from pytensor_compat.upstream import numba_backend, numba_ops, numba_runtime

_EXTREMES = type(maximum), type(minimum)
_NOT_ALIGNED = Same(numba_ops.NOT_ALIGNED)


@functools.lru_cache(maxsize=256)
def _other_length(number: int, axis: int) -> Same:
    messages = numba_backend.OTHER_LENGTH, numba_backend.WOULD_BROADCAST
    other, one = (message.format(input=number, axis=axis) for message in messages)
    return Same(other, if_one=one)


def mapped(
    cells: Unroller,
    op: Payload,
    operands: Sequence[Tensor],
    dtypes: Sequence[str],
    short: Sequence[int | None],
) -> list[Tensor]:
    """A scalar op, applied to each element. ``short`` has the results' short lengths."""
    may_fail = cells.may_fail(op, tuple(operand.dtype for operand in operands), tuple(dtypes))
    operands = [
        cells.fitted(operand, short[len(short) - len(operand.shape) :], _other_length(number, 0))
        for number, operand in enumerate(operands)
    ]
    shape: list[Extent] = [1] * len(short)
    for number, operand in enumerate(operands):
        for axis, own in enumerate(operand.shape, len(shape) - len(operand.shape)):
            if own != 1:
                known = [own] if shape[axis] == 1 else [shape[axis], own]
                shape[axis] = cells.same(known, _other_length(number, axis))
    rank, compute = len(long_parts(shape)), body.Compute(op)
    found = [
        cells.apply(compute, [cells.broadcast_at(own, index, rank) for own in operands], *dtypes)
        for index in cell_indices(shape)
    ]
    each_output = (iter(own) for own in zip(*found, strict=True))
    results = [cells.tensor(shape, lambda _, own=own: next(own)) for own in each_output]  # type: ignore[misc]
    return list(map(cells.may_raise, results)) if may_fail else results


def scalar_op(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    dtypes = list(map(dtype_of, node.outputs))
    return mapped(cells, node.op, list(map(cells.of, node.inputs)), dtypes, ())


def elemwise(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    """An op that overwrites an argument does so here too, since the caller may rely on that."""
    op = body.scalar_payload(state_of(op_in(node.op))["scalar_op"])
    overwritten = {
        j: node.inputs[i]
        for j, (i,) in aliases_of(node, "destroy_map").items()
        if node.inputs[i] in cells.volatile
    }
    tensors = {value: cells.of(value) for value in node.inputs}
    for value in overwritten.values():
        old = tensors[value]
        tensors[value] = cells.stored(cells.own(old, True), short_shape(old.shape), old.shape)
    operands, short = [tensors[v] for v in node.inputs], short_of(declared(node.outputs[0]))
    results = mapped(cells, op, operands, list(map(dtype_of, node.outputs)), short)
    for j, value in overwritten.items():
        new, target = results[j], tensors[value].array
        # The stores are in one loop with all the loads, and a step makes its stores last.
        stores = cells.stores(new, cells.sized(target, short_shape(new.shape), OTHER_THAN_DECLARED))
        results[j] = cells.stored(cells.after(target, stores), short_shape(new.shape), new.shape)
    return results


def reduced(
    cells: Unroller, tensor: Tensor, axes: Sequence[int], combine: Combine, dtype: str
) -> Tensor:
    """The short axes are combined within each cell, and the long ones by a sink."""
    start = body.constant(combine.start_in(dtype), dtype)

    def joined(index: list[Extent]) -> Node:
        part = (
            slice(None) if axis in axes or isinstance(i, Node) else slice(i, i + 1)
            for axis, i in enumerate(index)
        )
        terms = [cells.cast(cell, dtype) for cell in tensor.cells[(*part, ...)].flat]
        terms = [start, *terms] if combine.skips_nan else terms
        return functools.reduce(lambda *pair: cells.apply(combine, pair, dtype)[0], terms)

    def others(parts: Sequence[Extent]) -> list[Extent]:
        return [part for axis, part in enumerate(parts) if axis not in axes]

    kept = [1 if axis in axes and isinstance(n, int) else n for axis, n in enumerate(tensor.shape)]
    parts, shape, lengths = cells.tensor(kept, joined), others(kept), tensor.lengths
    numbers = iter(parts.cells.flat)
    if long_parts(shape) == lengths:
        return cells.tensor(shape, lambda _: next(numbers))
    if not long_parts(shape):
        total = body.Total(len(lengths), combine)
        return cells.tensor(shape, lambda _: total([next(numbers), *lengths], number_type(dtype)))
    target = cells.own(cells.tensor(shape, lambda _: start), given_up=True)
    store = body.Store(len(lengths), combine)
    stores = [
        store([cell, target, *map(as_node, others(at)), *lengths]) for at, cell in parts.items()
    ]
    return cells.stored(cells.after(target, stores), short_shape(shape), shape)


def converted(cells: Unroller, tensor: Tensor, dtype: str) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    numbers = iter(tensor.cells.flat)
    return cells.tensor(tensor.shape, lambda _: cells.cast(next(numbers), dtype))


def reduction(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    op, tensor, dtype = op_in(node.op), cells.of(node.inputs[0]), dtype_of(node)
    ndim, cls = len(tensor.shape), type(getattr(op, "scalar_op", None))
    if cls not in (Add, Mul, AND, OR, XOR, *_EXTREMES) or not ndim or op.axis == ():
        raise Declined
    # For some layouts, each release has its own order of adding.
    if not config.numba__fastmath and ndim > 1 and tensor.is_stored:
        raise Declined
    total = np.dtype(getattr(op, "acc_dtype", None) or dtype).name
    if total == "bool" and cls in (AND, OR, XOR) and tensor.dtype != "bool":
        raise Declined
    if cls in _EXTREMES and (total != tensor.dtype or total.startswith("complex")):
        raise Declined
    skips_nan = cls in _EXTREMES and total.startswith("float") and numba_backend.extremes_skip_nan()
    if skips_nan is None:
        raise Declined
    combine = Combine(body.scalar_payload(op.scalar_op), op.scalar_op.identity, skips_nan)
    cells.may_fail(combine.op, (total, total), (total,))
    axes = range(ndim) if op.axis is None else [axis % ndim for axis in op.axis]
    return [converted(cells, reduced(cells, tensor, axes, combine, total), dtype)]


def rearranged(cells: Unroller, tensor: Tensor, order: Sequence[int | str]) -> Tensor:
    """As a DimShuffle gives it."""
    shape = [tensor.shape[axis] if isinstance(axis, int) else 1 for axis in order]

    def cell(index: list[Extent]) -> Node:
        own = [
            index[order.index(axis)] if axis in order else 0 for axis in range(tensor.cells.ndim)
        ]
        return cells.at(tensor, own, len(tensor.lengths))

    return cells.tensor(shape, cell)


def _thin(cells: Unroller, value: Node) -> tuple[Node, bool] | None:
    """The matrix stored by column that a value is, and whether it is that one's transpose."""
    is_shuffled = isinstance(value, FrozenApply) and class_of(op_in(value.op)) is DimShuffle
    is_turned = is_shuffled and list(op_in(value.op).new_order) == [1, 0]  # type: ignore[attr-defined]
    matrix = value.inputs[0] if is_turned else value
    if isinstance(matrix, FrozenInput) and matrix in cells.thin:
        return (matrix, is_turned) if len(cells.of(matrix).lengths) == 2 else None
    return None


def _thin_product(
    cells: Unroller, matrix: Node, other: Tensor, axis: int, by_row: bool, count: int
) -> Tensor:
    """``other`` has ``count`` vectors along ``axis``. The result has its long axis there too."""
    (rows, columns), dtype, row = cells.of(matrix).lengths, dtype_of(matrix), body.position(0)
    other = cells.fitted(other, [None, count][:: -1 if axis else 1], _NOT_ALIGNED)
    length = as_node(cells.same([columns if by_row else rows, other.shape[axis]], _NOT_ALIGNED))
    shape = [rows if by_row else columns, count][:: -1 if axis else 1]
    if by_row:
        factor = cells.sized(other.array, short_shape(other.shape), _NOT_ALIGNED)
        found = iter(
            cells.apply(body.RowDot(axis), [matrix, factor, length, row], *[dtype] * count)
        )
        return cells.tensor(shape, lambda _: next(found))  # type: ignore[arg-type]
    target = cells.empty(dtype, shape)  # type: ignore[arg-type]
    sink = body.ColumnDot(1, axis)([matrix, target, columns, row, *other.cells.flat, length])
    return cells.stored(cells.after(target, [sink]), short_shape(shape), shape)  # type: ignore[arg-type]


def dot(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    """A product is left to BLAS, unless a loop over its rows has all that it needs at hand."""
    sides, dtype, short = list(map(cells.of, node.inputs)), dtype_of(node), short_of(declared(node))
    if numba_runtime.lanes() == 1 or dtype not in ("float32", "float64"):
        raise Declined
    if any(side.dtype != dtype or len(side.shape) != 2 for side in sides):
        raise Declined
    for side, value in enumerate(node.inputs):
        other, free = sides[1 - side], 1 - side
        count = short[free] or short_shape(other.shape)[free]
        if count and other.shape[side] != 1 and (found := _thin(cells, value)):
            return [_thin_product(cells, found[0], other, side, found[1] == bool(side), count)]
    (rows, left), (right, columns) = (short_shape(side.shape) for side in sides)
    terms, rows, columns = left or right, rows or short[0], columns or short[1]
    if (left == 1) != (right == 1) or [rows, terms, columns].count(None) > 1 + (terms == 1):
        raise Declined
    if terms != 1 and all(side.is_stored for side in sides):
        raise Declined
    factors = rearranged(cells, sides[0], (0, 1, "x")), rearranged(cells, sides[1], ("x", 0, 1))
    factors = tuple(  # type: ignore[assignment]
        cells.fitted(factor, (rows, terms, columns), _NOT_ALIGNED) for factor in factors
    )
    cells.same([factor.shape[1] for factor in factors], _NOT_ALIGNED)
    (products,) = mapped(cells, body.scalar_payload(mul), factors, [dtype], (rows, terms, columns))
    return [converted(cells, reduced(cells, products, [1], body.adding(), "float64"), dtype)]
