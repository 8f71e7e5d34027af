"""Ops that only look at values or move them. The driver does these without Numba."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytensor.scalar.basic import ScalarType
from pytensor.tensor.subtensor import Subtensor

from frozen_graph.nodes import FrozenApply, FrozenConstant, type_of
from pytensor_compat.conversion.payloads import data_in, type_in
from pytensor_compat.kernels import runtime
from pytensor_compat.kernels.assembly import Function
from pytensor_compat.kernels.body import DriverBody
from pytensor_compat.kernels.elementwise import only_node
from pytensor_compat.kernels.loops import Loop, Operand, Output, piece_for
from pytensor_compat.kernels.pieces import Declined
from pytensor_compat.kernels.values import INDEX, Array, Number, Value, View, cell
from pytensor_compat.upstream import numba_backend
from pytensor_compat.upstream.numba_layout import Kind


def _array(value: Value) -> Array:
    if not isinstance(value, Array):
        raise Declined
    return value


def _number(value: Value) -> Number:
    """Numba's code gives a number for an array without axes at times, and takes either."""
    if isinstance(value, Number):
        return value
    if value.kind.ndim:
        raise Declined
    return _array(value).read()


def _index(code: Function, value: Value) -> str:
    if not value.kind.dtype.startswith(("int", "uint")):
        raise Declined
    return _number(value).as_index(code)


def to_scalar(body: DriverBody, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return [_number(values[0])]


def to_tensor(body: DriverBody, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return [cell(body.code, _number(values[0]), 0)]


def length(body: DriverBody, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return [cell(body.code, Number(INDEX, _array(values[0]).shape[node.op.value.thing.i]), 0)]


def dimshuffle(body: DriverBody, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    code, op = body.code, node.op.value.thing
    array = cell(code, values[0], 0) if isinstance(values[0], Number) else _array(values[0])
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


def specify_shape(body: DriverBody, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    code, array, lengths = body.code, _array(values[0]), iter(values[1:])
    for axis, given in enumerate(node.inputs[1:]):
        if isinstance(given, FrozenConstant) and data_in(given.data) is None:
            continue
        found, expected = array.shape[axis], _index(code, next(lengths))
        message = body.module.constant(
            f"{numba_backend.NOT_AS_SPECIFIED}\0".format(axis=axis).encode()
        )
        with code.when(code.let(f"icmp ne i64 {found}, {expected}"), "br label %exit"):
            numbers = f"i64 {found}", f"i64 {expected}"
            code.call(runtime.COMPLAIN, "ptr %error", f"ptr {message}", *numbers)
    return [array]


def check(body: DriverBody, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    op, conditions = node.op.value.thing, list(map(_number, values[1:]))
    if any(condition.kind.dtype != "bool" for condition in conditions):
        raise Declined
    for condition in conditions:
        fails = body.code.let(f"icmp eq {condition.argument}, 0")
        body.code.fail_if(fails, body.module.error(op.exc_type, op.msg))
    return [values[0]]


def _from_the_end(code: Function, index: str, size: str) -> str:
    if index.isdecimal():
        return index
    is_negative, wrapped = (
        code.let(f"icmp slt i64 {index}, 0"),
        code.let(f"add i64 {index}, {size}"),
    )
    return code.let(f"select i1 {is_negative}, i64 {wrapped}, i64 {index}")


def _clamped(code: Function, index: str, low: str, high: str) -> str:
    index = code.call("llvm.smax.i64", f"i64 {index}", f"i64 {low}", returns="i64")
    return code.call("llvm.smin.i64", f"i64 {index}", f"i64 {high}", returns="i64")


def _sliced(code: Function, entry: slice, size: str, indices: Iterator[str]) -> tuple[str, str]:
    """A slice's first position, and its length."""
    start, stop = "0", size
    if entry.start is not None:
        start = _clamped(code, _from_the_end(code, next(indices), size), "0", size)
    if entry.stop is not None:
        stop = _clamped(code, _from_the_end(code, next(indices), size), start, size)
    return start, stop if start == "0" else code.let(f"sub i64 {stop}, {start}")


def _subtensor(
    body: DriverBody, node: FrozenApply, op: Subtensor, values: Sequence[Value]
) -> Value:
    code, array, entries = body.code, _array(values[0]), list(op.idx_list)
    if len(values) != len(node.inputs) or any(
        getattr(e, "step", None) is not None for e in entries
    ):
        raise Declined
    indices = iter([_index(code, value) for value in values[1:]])
    entries += [slice(None)] * (array.kind.ndim - len(entries))
    shape: list[str] = []
    first, strides, is_dense = [], [], array.kind.layout == "C"
    for entry, size, stride in zip(entries, array.shape, array.strides, strict=True):
        is_dense &= not shape or entry == slice(None)
        if isinstance(entry, slice):
            start, size = _sliced(code, entry, size, indices)
            shape.append(size)
            strides.append(stride)
        else:
            start = _from_the_end(code, next(indices), size)
            outside = body.module.error(IndexError, numba_backend.OUT_OF_BOUNDS)
            code.fail_if(code.let(f"icmp uge i64 {start}, {size}"), outside)
        first.append(start)
    if not shape:
        number = array.read(first)
        return number if isinstance(type_in(node.type), ScalarType) else cell(code, number, 0)
    kind = Kind(array.kind.dtype, len(shape), "C" if is_dense else "A")
    return View(code, kind, array.place(first), shape, strides, array)


def subtensor(body: DriverBody, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return [_subtensor(body, node, node.op.value.thing, values)]


def scalar_subtensor(body: DriverBody, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return [_subtensor(body, node, only_node(node, Subtensor).op.value.thing, values)]


def vector(body: DriverBody, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    """Numbers and vectors, one after another. Their count is new after most edits."""
    code, kind = body.code, Kind(type_in(node.type).dtype, 1, "C")
    parts = [
        _array(value) if value.kind.ndim else body.arithmetic.cast(_number(value), kind.dtype)
        for value in values
    ]
    if any(part.kind.ndim > 1 or part.kind.dtype != kind.dtype for part in parts):
        raise Declined
    starts = ["0"]
    for part in parts:
        size = part.shape[0] if isinstance(part, Array) else "1"
        starts.append(code.let(f"add i64 {starts[-1]}, {size}"))
    (place,) = body.reserve([kind])
    runtime.allocate(code, place, kind, starts[-1:])
    result = Array(code, kind, place, owner=place)
    result.prepare()
    for part, start in zip(parts, starts, strict=False):
        target = result.place([start])
        if isinstance(part, Number):
            code.store(part.argument, target)
        elif part.kind.layout != "A":
            code.copy(target, part.data, code.let(f"mul i64 {part.shape[0]}, {kind.itemsize}"))
        else:
            part.prepare()
            with code.counting(part.shape[0]) as i:
                code.store(
                    part.read([i]).argument, result.place([code.let(f"add i64 {start}, {i}")])
                )
    return [result]


def join(body: DriverBody, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    if type_in(node.type).ndim != 1:
        raise Declined
    if not hasattr(node.op.value.thing, "axis"):  # Before 3.1 it is the first input.
        axis, values = node.inputs[0], values[1:]
        if not isinstance(axis, FrozenConstant) or data_in(axis.data) not in (0, -1):
            raise Declined
    return vector(body, node, values)


def filled(body: DriverBody, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    """An Alloc of one number, which the gradient of nearly any indexed variable starts from."""
    code, (value, *lengths), type_ = body.code, values, type_in(node.type)
    if not lengths or not all(type_in(type_of(node.inputs[0])).broadcastable):
        raise Declined
    number = value if isinstance(value, Number) else _array(value).read()
    kind, spread = Kind(type_.dtype, type_.ndim, "C"), (False,) * type_.ndim
    shape = [_index(code, length) for length in lengths]
    (place,) = body.reserve([kind])
    runtime.allocate(code, place, kind, shape)
    result = Array(code, kind, place, owner=place)
    operands = [Operand(number.kind), Operand(kind, spread)]
    loop = Loop(None, [number.kind.dtype], operands, [Output(kind.dtype, spread, into=1)])
    body.call(piece_for(loop, body.library), [number, result])
    return [result]
