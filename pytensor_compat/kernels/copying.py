"""Copying or adding one array's elements to another's, in any layouts and dtypes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytensor.scalar.basic import add

from pytensor_compat.kernels.emitter import ZERO, Emitter
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.llvm.integers import all_of, negated, positions, same_shape
from pytensor_compat.kernels.llvm.values import (
    Array,
    Declined,
    Number,
    Value,
    View,
    as_array,
    cell,
    product,
)
from pytensor_compat.upstream.numba_layout import Kind
from pytensor_compat.upstream.numba_ops import NOT_BROADCASTABLE

_SHORT_ROW = 5


def byte_count(array: Array) -> str:
    return product(array.code, [*array.shape, str(array.kind.itemsize)])


def move(code: Function, target: str, source: str, size: str) -> None:
    """Copy bytes, which may overlap."""
    code.call("llvm.memmove.p0.p0.i64", f"ptr {target}", f"ptr {source}", f"i64 {size}", "i1 0")


def zero(array: Array) -> None:
    """Clear a dense array."""
    array.code.call(ZERO, f"ptr {array.data}", "i8 0", f"i64 {byte_count(array)}", "i1 0")


def broadcast(source: Array, shape: Sequence[str], error: str = NOT_BROADCASTABLE) -> View:
    """A view with a shape. As in NumPy, any axis of length 1 is repeated."""
    code, new = source.code, len(shape) - source.kind.ndim
    if new < 0:
        raise Declined
    strides = ["0"] * new
    for own, stride, length in zip(source.shape, source.strides, shape[new:], strict=True):
        if own not in (length, "1"):
            differs = code.let(f"icmp ne i64 {own}, {length}")
            fails = all_of(code, [differs, code.let(f"icmp ne i64 {own}, 1")])
            code.fail_if(fails, code.module.error(ValueError, error))
            stride = code.let(f"select i1 {differs}, i64 0, i64 {stride}")
        strides.append("0" if own == "1" else stride)
    return source.part(source.data, shape, strides)


def _store(emitter: Emitter, target: Array, at: Sequence[str], number: Number, adds: bool) -> None:
    if adds:
        number = emitter.arithmetic.combine(add, target.read(at), number)
    emitter.code.store(
        emitter.arithmetic.cast(number, target.kind.dtype).argument, target.place(at)
    )


def sweep(emitter: Emitter, target: Array, source: Array, adds: bool) -> None:
    """The loops over two arrays of one shape. LLVM vectorizes only for strides that it knows."""
    code, (*outer, length) = emitter.code, target.shape or ["1"]
    if not target.shape:
        return _store(emitter, target, (), source.read(), adds)

    def along(rows: Sequence[Array], strides: Sequence[str]) -> None:
        into, out_of = (r.part(r.data, [length], [s]) for r, s in zip(rows, strides, strict=True))
        repeated = out_of.read() if strides[1] == "0" else None
        with code.counting(length) as i:
            _store(emitter, into, [i], repeated or out_of.read([i]), adds)

    given, sizes = ([target.strides[-1], source.strides[-1]], [target.kind, source.kind])
    dense = [str(kind.itemsize) for kind in sizes]
    others = [code.let(f"icmp ne i64 {length}, 0")]
    for strides in (dense, [dense[0], "0"], given):
        applies = same_shape(code, given, strides)
        with code.when(all_of(code, [*others, applies])), positions(code, outer) as at:
            along([target.row(at), source.row(at)], strides)
        others.append(negated(code, applies))


def _long_axis_last(*arrays: View) -> Iterator[View]:
    """Exchange the last two axes if the rows are so short that starting each is the main cost."""
    code, (*_, rows, columns) = arrays[0].code, arrays[0].shape
    limits = (code.let(f"icmp ult i64 {columns}, {limit}") for limit in (rows, _SHORT_ROW))
    is_short = all_of(code, list(limits))

    def turned(counts: Sequence[str]) -> list[str]:
        pairs = (counts[-1], counts[-2]), (counts[-2], counts[-1])
        return [
            *counts[:-2],
            *(code.let(f"select i1 {is_short}, i64 {a}, i64 {b}") for a, b in pairs),
        ]

    shape = turned(arrays[0].shape)
    return (array.part(array.data, shape, turned(array.strides)) for array in arrays)


def _by_elements(emitter: Emitter, target: Array, source: Array, adds: bool) -> None:
    source = broadcast(source, target.shape)
    axes = [axis for axis, length in enumerate(target.shape) if length != "1"]
    axes = axes[::-1] if target.kind.layout == "F" else axes
    if not axes:
        return _store(emitter, target, (), source.read(), adds)
    shape = [target.shape[axis] for axis in axes]
    into, out_of = (a.part(a.data, shape, [a.strides[i] for i in axes]) for a in (target, source))
    if len(axes) > 1:
        into, out_of = _long_axis_last(into, out_of)
    with emitter.inner(effort=3) as inner:
        into = inner.take_elements(into)
        sweep(inner, into, inner.take_elements(out_of, into.shape), adds)


def assign(emitter: Emitter, target: Array, value: Value, adds: bool = False) -> None:
    """``target[...] = value``, or ``+=``. They may overlap only if both are dense and alike."""
    code, source = emitter.code, as_array(emitter.code, value)
    if adds or target.is_single or source.kind != target.kind or target.kind.layout == "A":
        return _by_elements(emitter, target, source, adds)
    _ = source.data, source.strides, target.data, target.strides
    fits = same_shape(code, source.shape, target.shape)
    with code.when(all_of(code, [fits, code.let(f"icmp ne ptr {source.data}, {target.data}")])):
        move(code, target.data, source.data, byte_count(target))
    if fits != "true":
        with code.when(negated(code, fits)):
            _by_elements(emitter, target, source, adds)


def copied(emitter: Emitter, array: Array, kind: Kind | None = None) -> Array:
    """A dense copy. Unless ``kind`` says otherwise, it is in Fortran's order if the array is."""
    kind = kind or array.kind._replace(layout="F" if array.kind.layout == "F" else "C")
    if array.is_single:
        return cell(emitter.code, emitter.arithmetic.cast(array.read(), kind.dtype), kind.ndim)
    assign(emitter, copy := emitter.allocate(kind, array.shape), array)
    return copy


def in_c_order(emitter: Emitter, array: Array, dtype: str = "") -> Array:
    """The array itself, or a copy if it has another layout or dtype."""
    kind = Kind(dtype or array.kind.dtype, array.kind.ndim, "C")
    return array if array.kind == kind else copied(emitter, array, kind)
