"""Copying or adding one array's elements to another's, in any layouts and dtypes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from pytensor.scalar.basic import add

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenInput
from pytensor_compat.kernels.emitter import ZERO, Emitter
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.llvm.integers import all_of, same_shape
from pytensor_compat.kernels.llvm.values import (
    INDEX,
    Array,
    Declined,
    Number,
    Value,
    View,
    as_array,
    cell,
    product,
)
from pytensor_compat.kernels.loops import body, calling
from pytensor_compat.upstream.numba_layout import Kind
from pytensor_compat.upstream.numba_ops import NOT_BROADCASTABLE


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


@functools.cache
def _copying(source: str, target: str, rank: int, adds: bool) -> FrozenFunctionGraph:
    """The body of a loop that takes its lengths, a source and a target of these dtypes."""
    types = [*[body.INDEX_TYPE] * rank, *(body.array_type(d, rank) for d in (source, target))]
    *lengths, first, second = inputs = list(itertools.starmap(FrozenInput, enumerate(types)))
    number = body.Load()([first, *body.positions(rank)], body.number_type(source))
    store = body.Store(rank, body.adding() if adds else None)
    return FrozenFunctionGraph(inputs, [store([number, second, *body.positions(rank), *lengths])])


def _by_elements(emitter: Emitter, target: Array, source: Array, adds: bool) -> None:
    if target.is_single:
        number, arithmetic = source.read(), emitter.arithmetic
        number = arithmetic.combine(add, target.read(), number) if adds else number
        return emitter.code.store(arithmetic.cast(number, target.kind.dtype).argument, target.data)
    axes = [axis for axis, length in enumerate(target.shape) if length != "1"]
    lengths = [Number(INDEX, target.shape[axis]) for axis in axes]
    graph = _copying(source.kind.dtype, target.kind.dtype, len(axes), adds)
    calling.run(emitter, graph, [*lengths, source.along(axes), target.along(axes)])


def assign(emitter: Emitter, target: Array, value: Value, adds: bool = False) -> None:
    """``target[...] = value``, or ``+=``. They may overlap only if both are dense and alike."""
    code, source = emitter.code, as_array(emitter.code, value)
    _ = source.data, source.strides, target.data, target.strides
    if target.is_single or source.kind.ndim != target.kind.ndim or source.is_single:
        return _by_elements(emitter, target, broadcast(source, target.shape), adds)
    with code.either(fits := same_shape(code, source.shape, target.shape)) as otherwise:
        if adds or source.kind != target.kind or target.kind.layout == "A":
            _by_elements(emitter, target, source, adds)
        else:
            with code.when(code.let(f"icmp ne ptr {source.data}, {target.data}")):
                move(code, target.data, source.data, byte_count(target))
        otherwise()
        if fits != "true":
            _by_elements(emitter, target, broadcast(source, target.shape), adds)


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
