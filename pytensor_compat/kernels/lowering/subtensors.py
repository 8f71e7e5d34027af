"""Indexed updates, and reads by arrays of integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pytensor.tensor.type import TensorType

from frozen_graph.nodes import FrozenApply, FrozenConstant, Node, type_of
from pytensor_compat.conversion.payloads import data_in, type_in
from pytensor_compat.kernels.copying import assign, broadcast, copied, sweep
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.integers import positions
from pytensor_compat.kernels.llvm.values import Array, Declined, Value, as_array, as_index
from pytensor_compat.kernels.lowering.views import from_the_end, indexed, require_within
from pytensor_compat.upstream import numba_ops, numba_runtime
from pytensor_compat.upstream.numba_layout import Kind


def _updated(emitter: Emitter, node: FrozenApply, value: Value) -> Array:
    array = as_array(emitter.code, value)
    return array if node.op.value.thing.inplace else copied(emitter, array)


def update(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    """An IncSubtensor."""
    if len(values) != len(node.inputs):
        raise Declined
    op, indices = node.op.value.thing, [as_index(emitter.code, value) for value in values[2:]]
    result = _updated(emitter, node, values[0])
    assign(
        emitter, indexed(result, op.idx_list, iter(indices)), values[1], not op.set_instead_of_inc
    )
    return [result]


class _Selection(NamedTuple):
    """``array[:, ..., :, *indices]``, with ``before`` slices. The indices have one shape."""

    array: Array
    before: int
    indices: Sequence[Array]

    @property
    def shape(self) -> list[str]:
        own, after = self.array.shape, self.before + len(self.indices)
        return [*own[: self.before], *self.indices[0].shape, *own[after:]]


def _entry(index: Node) -> object:
    """Before 3.0, an op's slices are among its inputs."""
    if type(type_in(type_of(index))) is TensorType:
        return 0
    if isinstance(index, FrozenConstant) and data_in(index.data) == slice(None):
        return slice(None)
    raise Declined


def _selection(node: FrozenApply, array: Array, values: Sequence[Value], first: int) -> _Selection:
    """``first`` is the position of the node's first index."""
    code, given = array.code, iter(values[first:])
    listed = getattr(node.op.value.thing, "idx_list", None)
    if numba_runtime.settings()["BOUNDSCHECK"] or (listed and len(values) != len(node.inputs)):
        raise Declined
    entries, bounds, indices = listed or list(map(_entry, node.inputs[first:])), [], []
    for entry in entries:
        if isinstance(entry, slice):
            parts = entry.start, entry.stop, entry.step
            bounds += [as_index(code, next(given)) for part in parts if part is not None]
        else:
            indices.append(as_array(code, next(given)))
    if not indices or not all(index.kind.dtype.startswith(("int", "uint")) for index in indices):
        raise Declined
    axes = [axis for axis, entry in enumerate(entries) if not isinstance(entry, slice)]
    slices = [entry if isinstance(entry, slice) else slice(None) for entry in entries]
    array, before = indexed(array, slices, iter(bounds)), axes[0]
    if axes[-1] - before >= len(axes):  # As in NumPy, indices that a slice parts go first.
        others = [axis for axis in range(array.kind.ndim) if axis not in axes]
        array, before = array.transposed(axes + others), 0
    shape = ["1"] * max(index.kind.ndim for index in indices)
    for index in indices:
        for axis, own in enumerate(index.shape, -index.kind.ndim):
            if shape[axis] != "1":
                is_one = code.let(f"icmp eq i64 {shape[axis]}, 1")
                own = code.let(f"select i1 {is_one}, i64 {own}, i64 {shape[axis]}")
            shape[axis] = own
    indices = [broadcast(index, shape, numba_ops.INDICES_DIFFER) for index in indices]
    return _Selection(array, before, indices)


def _transfer(emitter: Emitter, node: FrozenApply, selection: _Selection, other: Array) -> None:
    """Read the selected elements into ``other``, or update them from it."""
    op, before = node.op.value.thing, selection.before
    with emitter.inner(effort=3) as inner:
        code, other, array = inner.code, *map(inner.take_elements, (other, selection.array))
        outer = other.shape[: before + selection.indices[0].kind.ndim]
        indices = [inner.take_elements(index, outer[before:]) for index in selection.indices]
        with positions(code, outer) as at:
            chosen = at[:before]
            for index, size in zip(indices, array.shape[before:], strict=False):
                position = index.read(at[before:]).as_index(code)
                is_signed = index.kind.dtype.startswith("int")
                chosen.append(from_the_end(code, position, size) if is_signed else position)
                if isinstance(op, numba_ops.CHECKED_READS):
                    require_within(code, chosen[-1], size)
            if hasattr(op, "set_instead_of_inc"):
                sweep(inner, array.row(chosen), other.row(at), not op.set_instead_of_inc)
            else:
                sweep(inner, other.row(at), array.row(chosen), adds=False)


def gather(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    selection = _selection(node, as_array(emitter.code, values[0]), values, 1)
    shape = selection.shape
    result = emitter.allocate(Kind(selection.array.kind.dtype, len(shape), "C"), shape)
    _transfer(emitter, node, selection, result)
    return [result]


def scatter(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    op = node.op.value.thing
    if getattr(op, "ignore_duplicates", False) and not op.set_instead_of_inc:
        raise Declined
    result = _updated(emitter, node, values[0])
    selection = _selection(node, result, values, 2)
    _transfer(
        emitter, node, selection, broadcast(as_array(emitter.code, values[1]), selection.shape)
    )
    return [result]
