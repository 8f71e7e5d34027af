"""The rules that unroll ops which only move elements, or read or check a shape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from frozen_graph.nodes import FrozenApply, FrozenConstant, Node
from pytensor_compat.conversion.payloads import data_in, op_in
from pytensor_compat.kernels.llvm.values import Declined
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.body import INDEX_TYPE, dtype_of
from pytensor_compat.kernels.lowering import arrays
from pytensor_compat.kernels.lowering.arithmetic import converted, rearranged
from pytensor_compat.kernels.lowering.arrays import Same
from pytensor_compat.kernels.lowering.cells import (
    Extent,
    Tensor,
    as_node,
    long_parts,
    short_of,
    short_shape,
)
from pytensor_compat.kernels.lowering.unroll import Unroller, declared
from pytensor_compat.kernels.lowering.views import axis_of
from pytensor_compat.upstream import numba_backend, numba_ops


def integer(cells: Unroller, value: Node) -> Node:
    tensor = cells.of(value)
    if tensor.shape or not tensor.dtype.startswith(("int", "uint")):
        raise Declined
    cell = tensor.cells.item()
    if isinstance(cell, FrozenConstant):
        return body.index(data_in(cell.data).item())
    return cells.cast(cell, "int64")


def _length(cells: Unroller, number: Node, short: int | None, error: Same) -> Extent:
    """A number that is given as the length of an axis."""
    if short:
        return cells.same([number, short], error)
    if cells.is_length(number):
        return number
    cells.roots[length := arrays.Size()([number], INDEX_TYPE)] = None
    return length


def _guarded(cells: Unroller, tensor: Tensor, checks: Sequence[Node]) -> Tensor:
    """A view of which nothing is used before the checks have passed."""
    shape = [n if isinstance(n, int) else cells.after(n, checks) for n in tensor.shape]
    numbers = iter(tensor.cells.flat)

    def cell(index: list[Extent]) -> Node:
        return next(numbers) if tensor.lengths else cells.after(next(numbers), checks)

    found = cells.tensor(shape, cell).cells
    return Tensor(shape, found, lambda _: cells.after(tensor.array, checks), tensor.is_stored)


def identity(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    (given,) = node.inputs
    return [cells.of(given)]


def number(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    return [cells.tensor([], lambda _: cells.of(node.inputs[0]).cells.item())]


def check(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    op, (tensor, *conditions) = op_in(node.op), map(cells.of, node.inputs)
    if any(condition.dtype != "bool" or condition.shape for condition in conditions):
        raise Declined
    holds = Same(op.msg, op.exc_type)
    checks = [holds([own.cells.item(), body.index(1)], INDEX_TYPE) for own in conditions]
    cells.roots |= dict.fromkeys(checks)
    return [_guarded(cells, tensor, checks)]


def specify_shape(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    tensor, checks = cells.of(node.inputs[0]), []
    for axis, given in enumerate(node.inputs[1:]):
        if not (isinstance(given, FrozenConstant) and data_in(given.data) is None):
            error = Same(numba_backend.NOT_AS_SPECIFIED.format(axis=axis), AssertionError, True)
            found = cells.same([as_node(tensor.shape[axis]), integer(cells, given)], error)
            checks.append(as_node(found))
    tensor = _guarded(cells, tensor, checks)
    pairs = zip(short_of(declared(node)), short_shape(tensor.shape), strict=True)
    return [cells.fitted(tensor, [new or old for new, old in pairs], Same(numba_ops.OTHER_SIZE))]


def length(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    found = as_node(cells.of(node.inputs[0]).shape[op_in(node.op).i])
    return [cells.tensor([], lambda _: found)]


def _vector(cells: Unroller, node: FrozenApply, numbers: Sequence[Node]) -> list[Tensor]:
    if short_of(declared(node)) != (len(numbers),):
        raise Declined
    found = (cells.cast(number, dtype_of(node)) for number in numbers)
    return [cells.tensor([len(numbers)], lambda _: next(found))]


def shape_vector(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    return _vector(cells, node, list(map(as_node, cells.of(node.inputs[0]).shape)))


def vector(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    return _vector(cells, node, [cells.of(given).cells.item() for given in node.inputs])


def dimshuffle(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    op, tensor = op_in(node.op), cells.of(node.inputs[0])
    short = [1 if axis in op.drop else n for axis, n in enumerate(short_shape(tensor.shape))]
    tensor = cells.fitted(tensor, short, Same(numba_backend.NOT_SQUEEZABLE))
    found = rearranged(cells, tensor, op.new_order)
    return [cells.view(node, found.shape, found.cells)]


def filled(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    """An Alloc. Only the axes that the value's type marks as broadcastable are repeated."""
    error = Same(numba_ops.NOT_ALLOCATABLE, if_one=numba_ops.ALLOC_WOULD_BROADCAST)
    short, value = short_of(declared(node)), cells.of(node.inputs[0])
    pairs = zip(node.inputs[1:], short, strict=True)
    shape = [_length(cells, integer(cells, given), n, error) for given, n in pairs]
    first = len(shape) - len(value.shape)
    if first < 0:
        raise Declined
    value = cells.fitted(converted(cells, value, dtype_of(node)), short[first:], error)
    for axis, own in enumerate(value.shape, first):
        shape[axis] = shape[axis] if own == 1 else cells.same([shape[axis], own], error)
    rank = len(long_parts(shape))
    return [cells.tensor(shape, lambda index: cells.broadcast_at(value, index, rank))]


def arange(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    """The positions along an axis."""
    start, stop, step = (integer(cells, given) for given in node.inputs)
    if (start, step) != (body.index(0), body.index(1)) or short_of(declared(node)) != (None,):
        raise Declined
    if not dtype_of(node).startswith(("int", "uint")) or dtype_of(node.inputs[1]) == "uint64":
        raise Declined
    if not cells.is_length(stop):
        stop = arrays.Size(at_least_zero=True)([stop], INDEX_TYPE)
    return [cells.tensor([stop], lambda _: cells.cast(body.position(0), dtype_of(node)))]


def join(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    """Along a short axis. A part's own length along that may be known only from the others'."""
    (axis, given), error = axis_of(node, node.inputs, 0), Same(numba_ops.NOT_JOINABLE)
    short, parts = list(short_of(declared(node))), list(map(cells.of, given))
    sizes = [short_shape(part.shape)[axis] for part in parts]
    if not short[axis] or sizes.count(None) > 1:
        raise Declined
    rest = short[axis] - sum(filter(None, sizes))  # type: ignore[operator]
    if None in sizes and rest < 1:
        raise Declined
    parts = [
        cells.fitted(part, [*short[:axis], size or rest, *short[axis + 1 :]], error)
        for part, size in zip(parts, sizes, strict=True)
    ]
    shapes = list(zip(*(part.shape for part in parts), strict=True))
    if len({short_shape(p.shape[:axis] + p.shape[axis + 1 :]) for p in parts}) > 1:
        raise Declined
    shape = [sum(own) if k == axis else cells.same(own, error) for k, own in enumerate(shapes)]
    found = np.concatenate([converted(cells, part, dtype_of(node)).cells for part in parts], axis)
    return [Tensor(shape, found, cells.filled)]


def split(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    axis, (array, given) = axis_of(node, node.inputs, 1)
    tensor, sizes = cells.of(array), [short_of(declared(part))[axis] for part in node.outputs]
    if None in sizes or tensor.shape[axis] != sum(filter(None, sizes)):
        raise Declined
    asked = cells.fitted(cells.of(given), [len(sizes)], Same(numba_ops.OTHER_SPLIT_COUNT))
    if asked.shape != [len(sizes)]:
        raise Declined
    for cell, size in zip(asked.cells, sizes, strict=True):
        cells.same([cells.cast(cell, "int64"), size], Same(numba_ops.OTHER_SPLIT_SUM))  # type: ignore[list-item]
    parts = np.split(tensor.cells, list(itertools.accumulate(sizes))[:-1], axis)  # type: ignore[arg-type]
    return [
        cells.view(node, [*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]], part, j)
        for j, (size, part) in enumerate(zip(sizes, parts, strict=True))
    ]
