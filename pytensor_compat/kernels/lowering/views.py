"""Ops that only look at values, or give a view of one. The driver does these without Numba."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

from frozen_graph.nodes import FrozenApply, FrozenConstant
from pytensor_compat.conversion.payloads import data_in, op_in, type_in
from pytensor_compat.kernels.copying import assign, copied, in_c_order
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.llvm.integers import checked_index, from_the_end, larger, smaller
from pytensor_compat.kernels.llvm.values import (
    Array,
    Declined,
    Value,
    View,
    as_array,
    as_index,
    as_indices,
    cell,
    product,
)
from pytensor_compat.kernels.runtime import runtime
from pytensor_compat.upstream import numba_backend, numba_ops
from pytensor_compat.upstream.numba_layout import Kind

T = TypeVar("T")


def identity(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    if len(values) != 1:
        raise Declined
    return [values[0]]


def dimshuffle(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    code, op = emitter.code, op_in(node.op)
    array = as_array(code, values[0])
    if array.kind.ndim != op.input_ndim:
        raise Declined
    for axis in op.drop:
        code.require_equal(array.shape[axis], "1", numba_backend.NOT_SQUEEZABLE)
    shape = ["1" if axis == "x" else array.shape[axis] for axis in op.new_order]
    strides = ["0" if axis == "x" else array.strides[axis] for axis in op.new_order]
    # Only the order of the axes that may be longer than 1 decides the layout.
    moved = [axis for axis, size in zip(op.new_order, shape, strict=True) if size != "1"]
    layout = array.kind.layout
    if not moved or (len(moved) == 1 and layout != "A"):
        layout = "C"
    elif moved != sorted(moved):
        reverses = moved == sorted(moved, reverse=True)
        layout = {"C": "F", "F": "C"}.get(layout, "A") if reverses else "A"  # type: ignore[assignment]
    kind = Kind(array.kind.dtype, len(shape), layout)
    if layout != "A":  # BLAS is told the stride of an axis of length 1 too, and refuses a 0.
        strides = View.dense_strides(code, shape, kind)
    return [View(code, kind, array.data, shape, strides, array)]


def complain(code: Function, message: str, first: str, second: str) -> None:
    """Raise an AssertionError, whose message has a ``%zd`` for each of two numbers."""
    text = code.module.constant(f"{message}\0".encode())
    code.call(runtime.COMPLAIN, "ptr %error", f"ptr {text}", f"i64 {first}", f"i64 {second}")


def _bound(code: Function, index: str, size: str, low: str, high: str) -> str:
    return smaller(code, larger(code, from_the_end(code, index, size), low), high)


def _sliced(code: Function, entry: slice, size: str, indices: Iterator[str]) -> list[str]:
    """A slice's first position, its length and its step."""
    start, stop, step = (
        None if part is None else next(indices) for part in (entry.start, entry.stop, entry.step)
    )
    if step in (None, "1"):
        start = "0" if start is None else _bound(code, start, size, "0", size)
        stop = size if stop is None else _bound(code, stop, size, start, size)
        return [start, stop if start == "0" else code.let(f"sub i64 {stop}, {start}"), "1"]
    is_zero = code.let(f"icmp eq i64 {step}, 0")
    code.fail_if(is_zero, code.module.error(ValueError, numba_ops.ZERO_STEP))
    backwards = code.let(f"icmp slt i64 {step}, 0")

    def directed(if_forwards: str, if_backwards: str) -> str:
        return code.let(f"select i1 {backwards}, i64 {if_backwards}, i64 {if_forwards}")

    low = directed("0", "-1")
    high = code.let(f"add i64 {size}, {low}")
    start = directed(low, high) if start is None else _bound(code, start, size, low, high)
    stop = directed(high, low) if stop is None else _bound(code, stop, size, low, high)
    ahead = code.let(f"sub i64 {stop}, {start}")
    span, pace = (directed(x, code.let(f"sub i64 0, {x}")) for x in (ahead, step))
    rounded_up = code.let(f"add i64 {larger(code, span, '0')}, {code.let(f'sub i64 {pace}, 1')}")
    return [larger(code, start, "0"), code.let(f"udiv i64 {rounded_up}, {pace}"), step]


def indexed(array: Array, entries: Sequence[object], indices: Iterator[str]) -> View:
    """Index by integers and slices. Each entry, and each part of a slice, takes an index."""
    code, ndim = array.code, array.kind.ndim
    entries = [*entries, *[slice(None)] * (ndim - len(entries))]
    shape: list[str] = []
    first, strides, is_whole = [], [], []
    for entry, size, stride in zip(entries, array.shape, array.strides, strict=True):
        is_whole.append(entry == slice(None))
        if isinstance(entry, slice):
            start, size, step = _sliced(code, entry, size, indices)
            shape.append(size)
            strides.append(product(code, [stride, step]))
        else:
            start, step = checked_index(code, next(indices), size), ""
        first.append(start)
        if not is_whole[-1]:
            dense = ndim - len(first) + (step == "1")
    if all(is_whole):
        return View(code, array.kind, array.data, shape, strides, array)
    return array.part(array.element_at(first), shape, strides, min(dense, array.dense))


def subtensor(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    if len(values) != len(node.inputs):
        raise Declined
    code, indices = emitter.code, [as_index(emitter.code, value) for value in values[1:]]
    view = indexed(as_array(code, values[0]), op_in(node.op).idx_list, iter(indices))
    return [view if view.shape else cell(code, view.read(), 0)]


def update(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    """An IncSubtensor."""
    if len(values) != len(node.inputs):
        raise Declined
    op, indices = op_in(node.op), [as_index(emitter.code, value) for value in values[2:]]
    result = as_array(emitter.code, values[0])
    result = result if op.inplace else copied(emitter, result)
    window = indexed(result, op.idx_list, iter(indices))
    assign(emitter, window, values[1], adds=not op.set_instead_of_inc)
    return [result]


def axis_of(node: FrozenApply, values: Sequence[T], position: int) -> tuple[int, list[T]]:
    """The axis of a Join or a Split, which is an input before 3.1, and the other inputs."""
    others, op = list(values), op_in(node.op)
    if hasattr(op, "axis"):
        return op.axis, others
    axis, ndim = node.inputs[position], type_in(node.types[0]).ndim
    if not isinstance(axis, FrozenConstant) or not -ndim <= data_in(axis.data) < ndim:
        raise Declined
    del others[position]
    return int(data_in(axis.data)) % ndim, others


def split(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    code, (axis, given) = emitter.code, axis_of(node, values, 1)
    array, sizes = (as_array(code, value) for value in given)
    code.require_equal(sizes.shape[0], str(len(node.types)), numba_ops.OTHER_SPLIT_COUNT)
    start, parts = "0", list[Value]()
    for size in as_indices(code, sizes, len(node.types)):
        is_negative = code.let(f"icmp slt i64 {size}, 0")
        code.fail_if(is_negative, emitter.module.error(ValueError, numba_ops.NEGATIVE_SPLIT))
        parts.append(array.window(axis, start, size))
        start = code.let(f"add i64 {start}, {size}")
    code.require_equal(start, array.shape[axis], numba_ops.OTHER_SPLIT_SUM)
    return parts


def reshape(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    code, ndim = emitter.code, type_in(node.type).ndim
    asked, array = as_indices(code, values[1], ndim), in_c_order(emitter, as_array(code, values[0]))
    size, unknown = product(code, array.shape), [code.let(f"icmp slt i64 {n}, 0") for n in asked]

    def completed(length: str) -> list[str]:
        pairs = zip(unknown, asked, strict=True)
        return [code.let(f"select i1 {flag}, i64 {length}, i64 {own}") for flag, own in pairs]

    count = "0"
    for flag in unknown:
        count = code.let(f"add i64 {count}, {code.let(f'zext i1 {flag} to i64')}")
    ambiguous = emitter.module.error(ValueError, numba_ops.TWO_UNKNOWN_LENGTHS)
    code.fail_if(code.let(f"icmp sgt i64 {count}, 1"), ambiguous)
    known = larger(code, product(code, completed("1")), "1")
    shape = completed(code.let(f"udiv i64 {size}, {known}"))
    code.require_equal(product(code, shape), size, numba_ops.OTHER_SIZE)
    strides = View.dense_strides(code, shape, array.kind._replace(ndim=ndim))
    return [array.part(array.data, shape, strides, ndim)]


def diagonal_of(array: Array, axes: Sequence[int], offset: str) -> View:
    code, first = array.code, ["0"] * array.kind.ndim
    starts = larger(code, code.let(f"sub i64 0, {offset}"), "0"), larger(code, offset, "0")
    for axis, start in zip(axes, starts, strict=True):
        first[axis] = smaller(code, start, array.shape[axis])
    rows, columns = (code.let(f"sub i64 {array.shape[axis]}, {first[axis]}") for axis in axes)
    stride = code.let(f"add i64 {array.strides[axes[0]]}, {array.strides[axes[1]]}")
    others = [axis for axis in range(array.kind.ndim) if axis not in axes]
    shape = [*(array.shape[axis] for axis in others), smaller(code, rows, columns)]
    return array.part(array.element_at(first), shape, [*(array.strides[i] for i in others), stride])


def diagonal(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    op = op_in(node.op)
    view = diagonal_of(as_array(emitter.code, values[0]), (op.axis1, op.axis2), str(op.offset))
    return [view if op.view else copied(emitter, view)]
