"""Ops that make a new array out of lengths, numbers or other arrays, without arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from frozen_graph.nodes import FrozenApply, FrozenConstant
from pytensor_compat.conversion.payloads import data_in, type_in
from pytensor_compat.kernels.copying import assign, copied, zero
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.integers import larger
from pytensor_compat.kernels.llvm.values import (
    INDEX,
    Array,
    Declined,
    Number,
    Value,
    as_array,
    as_index,
)
from pytensor_compat.kernels.lowering.views import axis_of, diagonal_of
from pytensor_compat.upstream import numba_ops
from pytensor_compat.upstream.numba_layout import Kind


def _new(emitter: Emitter, node: FrozenApply, shape: Sequence[str]) -> Array:
    return emitter.allocate(Kind(type_in(node.type).dtype, len(shape), "C"), shape)


def empty(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return [_new(emitter, node, [as_index(emitter.code, length) for length in values])]


def deep_copy(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    if not values or values[0].kind.layout == "other":
        raise Declined
    return [copied(emitter, values[0]) if isinstance(values[0], Array) else values[0]]


def _joined(emitter: Emitter, node: FrozenApply, values: Sequence[Value], axis: int) -> Array:
    """A number counts as a vector of one element."""
    code, ndim = emitter.code, type_in(node.type).ndim
    parts = [value if isinstance(value, Number) else as_array(code, value) for value in values]
    shapes = [part.shape if isinstance(part, Array) and part.shape else ["1"] for part in parts]
    if any(len(shape) != ndim for shape in shapes):
        raise Declined
    whole, starts = list(shapes[0]) if shapes else ["0"], ["0"]
    for shape in shapes:
        for other in sorted({*range(ndim)} - {axis}):
            code.require_equal(shape[other], whole[other], numba_ops.NOT_JOINABLE)
        starts.append(code.let(f"add i64 {starts[-1]}, {shape[axis]}"))
    whole[axis] = starts[-1]
    result = _new(emitter, node, whole)
    for part, shape, start in zip(parts, shapes, starts, strict=False):
        target = result.window(axis, start, shape[axis])
        if isinstance(part, Number):
            code.store(emitter.arithmetic.cast(part, result.kind.dtype).argument, target.data)
        else:
            target.shape = shape
            assign(emitter, target, part)
    return result


def vector(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    """Numbers and vectors, one after another. Their count is new after most edits."""
    return [_joined(emitter, node, values, 0)]


def join(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    axis, parts = axis_of(node, values, 0)
    return [_joined(emitter, node, parts, axis)]


def shape_vector(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    shape = as_array(emitter.code, values[0]).shape
    return vector(emitter, node, [Number(INDEX, length) for length in shape])


def arange(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    """Consecutive integers. Numba counts any others in floating point."""
    code, (start, stop, _) = emitter.code, (as_index(emitter.code, value) for value in values)
    is_consecutive = isinstance(step := node.inputs[2], FrozenConstant) and data_in(step.data) == 1
    if not is_consecutive or "uint64" in (value.kind.dtype for value in values):
        raise Declined
    result = _new(emitter, node, [larger(code, code.let(f"sub i64 {stop}, {start}"), "0")])
    with emitter.inner(effort=3) as inner:
        first, own = inner.take(start), inner.take_elements(result)
        own.strides = result.strides
        with inner.code.counting(own.shape[0]) as i:
            number = Number(INDEX, inner.code.let(f"add i64 {first}, {i}"))
            inner.code.store(
                inner.arithmetic.cast(number, own.kind.dtype).argument, own.element_at([i])
            )
    return [result]


def eye(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    *shape, offset = (as_index(emitter.code, value) for value in values)
    zero(result := _new(emitter, node, shape))
    one = emitter.arithmetic.constant(result.kind.dtype, 1)
    assign(emitter, diagonal_of(result, (0, 1), offset), one)
    return [result]


def nonzero(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    """Of a vector, as the mask of missing observations is."""
    if values[0].kind.ndim != 1:
        raise Declined
    with emitter.inner(effort=2) as inner:
        code, array = inner.code, inner.take_elements(as_array(emitter.code, values[0]))
        # Room for all, so that the array lasts while the count changes from step to step.
        found, count = inner.allocate(Kind("int64", 1, "C"), array.shape), code.alloca("i64")
        code.store("i64 0", count)
        with code.counting(array.shape[0]) as i:
            flag, so_far = inner.arithmetic.cast(array.read([i]), "bool"), code.load("i64", count)
            code.store(f"i64 {i}", found.element_at([so_far]))
            is_set = code.let(f"zext i1 {code.let(f'icmp ne {flag.argument}, 0')} to i64")
            code.store(f"i64 {code.let(f'add i64 {so_far}, {is_set}')}", count)
        (total,) = inner.reserve([INDEX])
        code.store(f"i64 {code.load('i64', count)}", total)
    length = as_index(emitter.code, emitter.left_by(inner, total))
    return [as_array(emitter.code, emitter.left_by(inner, found.address)).window(0, "0", length)]
