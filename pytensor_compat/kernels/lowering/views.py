"""Ops that only look at values, or give a view of one. The driver does these without Numba."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytensor.scalar.basic import ScalarType
from pytensor.tensor.subtensor import Subtensor

from frozen_graph.nodes import FrozenApply, FrozenConstant
from pytensor_compat.conversion.payloads import data_in, type_in
from pytensor_compat.kernels.copying import copied, in_c_order
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.llvm.integers import larger, smaller
from pytensor_compat.kernels.llvm.values import (
    INDEX,
    Array,
    Declined,
    Number,
    Value,
    View,
    as_array,
    as_index,
    as_indices,
    as_number,
    cell,
    product,
)
from pytensor_compat.kernels.lowering.elementwise import only_node
from pytensor_compat.kernels.runtime import runtime
from pytensor_compat.upstream import numba_backend, numba_ops
from pytensor_compat.upstream.numba_layout import Kind


def identity(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    if len(values) != 1:
        raise Declined
    return [values[0]]


def to_scalar(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return [as_number(values[0])]


def to_tensor(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return [cell(emitter.code, as_number(values[0]), 0)]


def length(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    shape = as_array(emitter.code, values[0]).shape
    return [cell(emitter.code, Number(INDEX, shape[node.op.value.thing.i]), 0)]


def dimshuffle(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    code, op = emitter.code, node.op.value.thing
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


def specify_shape(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    code, array, lengths = emitter.code, as_array(emitter.code, values[0]), iter(values[1:])
    for axis, given in enumerate(node.inputs[1:]):
        if isinstance(given, FrozenConstant) and data_in(given.data) is None:
            continue
        found, expected = array.shape[axis], as_index(code, next(lengths))
        message = emitter.module.constant(
            f"{numba_backend.NOT_AS_SPECIFIED}\0".format(axis=axis).encode()
        )
        with code.when(code.let(f"icmp ne i64 {found}, {expected}"), "br label %exit"):
            numbers = f"i64 {found}", f"i64 {expected}"
            code.call(runtime.COMPLAIN, "ptr %error", f"ptr {message}", *numbers)
    return [array]


def check(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    op, conditions = node.op.value.thing, list(map(as_number, values[1:]))
    if any(condition.kind.dtype != "bool" for condition in conditions):
        raise Declined
    for condition in conditions:
        fails = emitter.code.let(f"icmp eq {condition.argument}, 0")
        emitter.code.fail_if(fails, emitter.module.error(op.exc_type, op.msg))
    return [values[0]]


def from_the_end(code: Function, index: str, size: str) -> str:
    if index.isdecimal():
        return index
    is_negative = code.let(f"icmp slt i64 {index}, 0")
    wrapped = code.let(f"add i64 {index}, {size}")
    return code.let(f"select i1 {is_negative}, i64 {wrapped}, i64 {index}")


def require_within(code: Function, index: str, size: str) -> None:
    outside = code.module.error(IndexError, numba_backend.OUT_OF_BOUNDS)
    code.fail_if(code.let(f"icmp uge i64 {index}, {size}"), outside)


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
            start, step = from_the_end(code, next(indices), size), ""
            require_within(code, start, size)
        first.append(start)
        if not is_whole[-1]:
            dense = ndim - len(first) + (step == "1")
    if all(is_whole):
        return View(code, array.kind, array.data, shape, strides, array)
    return array.part(array.place(first), shape, strides, min(dense, array.dense))


def _subtensor(
    emitter: Emitter, node: FrozenApply, op: Subtensor, values: Sequence[Value]
) -> Value:
    if len(values) != len(node.inputs):
        raise Declined
    code, indices = emitter.code, [as_index(emitter.code, value) for value in values[1:]]
    view = indexed(as_array(code, values[0]), op.idx_list, iter(indices))
    if view.shape:
        return view
    return view.read() if isinstance(type_in(node.type), ScalarType) else cell(code, view.read(), 0)


def subtensor(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return [_subtensor(emitter, node, node.op.value.thing, values)]


def scalar_subtensor(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return [_subtensor(emitter, node, only_node(node, Subtensor).op.value.thing, values)]


def axis_of(node: FrozenApply, values: Sequence[Value], position: int) -> tuple[int, list[Value]]:
    """The axis of a Join or a Split, which is an input before 3.1, and the other inputs."""
    others, op = list(values), node.op.value.thing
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
    return array.part(array.place(first), shape, [*(array.strides[i] for i in others), stride])


def diagonal(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    op = node.op.value.thing
    view = diagonal_of(as_array(emitter.code, values[0]), (op.axis1, op.axis2), str(op.offset))
    return [view if op.view else copied(emitter, view)]
