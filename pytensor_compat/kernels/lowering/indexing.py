"""The rules that unroll reads and updates by slices and by arrays of indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.scalar.basic import add
from pytensor.tensor.type import TensorType

from frozen_graph.nodes import FrozenApply, FrozenConstant, Node
from pytensor_compat.conversion.payloads import data_in, op_in
from pytensor_compat.kernels.llvm.values import Declined
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.body import array_type, dtype_of, op_of
from pytensor_compat.kernels.lowering import arrays
from pytensor_compat.kernels.lowering.arrays import Same
from pytensor_compat.kernels.lowering.cells import (
    Extent,
    Tensor,
    as_node,
    cell_indices,
    cell_shape,
    long_parts,
    short_of,
    short_shape,
)
from pytensor_compat.kernels.lowering.shapes import integer
from pytensor_compat.kernels.lowering.unroll import Unroller, declared, had_static_shape
from pytensor_compat.upstream import numba_ops

_WHOLE = slice(None)
_NOT_BROADCASTABLE = Same(numba_ops.NOT_BROADCASTABLE)
_INDICES_DIFFER = Same(numba_ops.INDICES_DIFFER)


def _filled_in(entries: Sequence[Any], given: Sequence[Node]) -> list[Any]:
    """An op's ``idx_list``, with the node's inputs in their places."""
    values = iter(given)

    def part(own: object) -> Node | None:
        return None if own is None else next(values)

    return [
        slice(*map(part, (e.start, e.stop, e.step))) if isinstance(e, slice) else part(e)
        for e in entries
    ]


def _parts(entry: Any) -> Iterator[Node | None]:
    yield from (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else [entry]


def _window(cells: Unroller, tensor: Tensor, entries: Sequence[Any]) -> Tensor:
    """A view by integers and slices. One slice of equal lengths gives equal lengths."""
    entries = [*entries, *[_WHOLE] * (len(tensor.shape) - len(entries))]
    parts = [[part and integer(cells, part) for part in _parts(entry)] for entry in entries]
    pattern = tuple(tuple(part and 1 for part in own) if own[1:] else 1 for own in parts)
    cuts = [(length, own) for length, own in zip(tensor.shape, parts, strict=True) if own[1:]]
    bounds, type_ = (
        (part for own in parts for part in own if part),
        array_type(tensor.dtype, len(cuts)),
    )
    cells.roots[view := arrays.Window(pattern)([tensor.array, *bounds], type_)] = None  # type: ignore[arg-type]
    lengths = []
    for axis, (length, own) in enumerate(cuts):
        if any(own):
            new = arrays.Length(axis)([view], body.INDEX_TYPE)
            known = cells.slices.setdefault((cells.equal.find(as_node(length)), *own), new)
            length = cells.same([new, known], _NOT_BROADCASTABLE)
        lengths.append(length)
    return cells.stored(view, [None] * len(cuts), lengths)


def _of_short_axes(
    cells: Unroller, tensor: Tensor, entries: Sequence[Any]
) -> tuple[tuple[Any, ...], list[Extent]]:
    """An index for NumPy and the shape that it gives, if only short axes are cut, at constants."""

    def known(part: Node | None) -> int | None:
        if part is not None and not isinstance(part := integer(cells, part), FrozenConstant):
            raise Declined
        return None if part is None else data_in(part.data).item()

    index: list[Any] = []
    shape: list[Extent] = []
    for axis, length in enumerate(tensor.shape):
        entry = entries[axis] if axis < len(entries) else _WHOLE
        if entry == _WHOLE:
            index.append(entry)
            shape.append(length)
        elif not isinstance(length, int):
            raise Declined
        elif isinstance(entry, slice):
            index.append(own := slice(*map(known, _parts(entry))))
            if own.step == 0 or not range(length)[own]:
                raise Declined
            shape.append(len(range(length)[own]))
        else:
            index.append(known(entry))
            if not -length <= index[-1] < length:
                raise Declined
    return (*index, ...), shape


def subtensor(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    tensor, entries = cells.of(node.inputs[0]), op_in(node.op).idx_list
    try:
        index, shape = _of_short_axes(
            cells, tensor, entries := _filled_in(entries, node.inputs[1:])
        )
    except Declined:
        if not short_of(declared(node)):
            raise
        view = _window(cells, tensor, entries)
        return [cells.stored(view.array, short_of(declared(node)), view.shape)]
    if not shape and not tensor.is_stored:
        return [cells.tensor([], lambda _: tensor.cells[index].item())]
    return [_as_declared(cells, node, cells.view(node, shape, tensor.cells[index]))]


def _as_declared(cells: Unroller, node: FrozenApply, tensor: Tensor) -> Tensor:
    """An axis of length 1 is broadcast only if its type says so."""
    pairs = zip(short_of(declared(node)), short_shape(tensor.shape), strict=True)
    short = [new if 1 in (new, old) else old for new, old in pairs]
    if tuple(short) == short_shape(tensor.shape):
        return tensor
    return cells.stored(tensor.array, short, tensor.shape)


def _stretched(cells: Unroller, value: Node, shape: list[Extent], error: Same) -> Tensor:
    """A value that NumPy would broadcast to a shape, with the short axes of that shape.

    The lengths in ``shape`` are replaced by ones that come after the checks.
    """
    tensor = cells.of(value)
    first = len(shape) - len(tensor.shape)
    if first < 0:
        raise Declined
    pairs = list(zip(tensor.shape, shape[first:], strict=True))
    if had_static_shape(value) or all(
        isinstance(own, int) or cells.are_equal(own, length) for own, length in pairs
    ):
        if any(own != 1 and length == 1 for own, length in pairs):
            raise Declined
        tensor = cells.fitted(tensor, short_shape(shape[first:]), error)
        for axis, own in enumerate(tensor.shape, first):
            shape[axis] = shape[axis] if own == 1 else cells.same([shape[axis], own], error)
        return tensor
    lengths = [1 if own == 1 else length for own, length in pairs]
    type_ = array_type(tensor.dtype, len(lengths))
    cells.roots[view := arrays.Stretched(error)([tensor.array, *map(as_node, lengths)], type_)] = (
        None
    )
    return cells.stored(view, short_shape(lengths), lengths)


def _updated_cell(cells: Unroller, old: Node, new: Node, sets: bool) -> Node:
    if not sets:
        dtype = np.result_type(dtype_of(old), dtype_of(new)).name
        (new,) = cells.apply(body.Compute(body.scalar_payload(add)), [old, new], dtype)
    return cells.cast(new, dtype_of(old))


class _Selection(NamedTuple):
    """The elements that indices select. The indices' ``ndim`` axes start at ``first``.

    ``sources`` has for each of the array's axes its checked index, or else its axis here.
    """

    shape: list[Extent]
    sources: list[Tensor | int]
    first: int
    ndim: int

    def source_of(self, cells: Unroller, at: Sequence[Extent]) -> list[Extent]:
        """Where in the array one of the selected elements is."""
        own, rank = at[self.first : self.first + self.ndim], len(long_parts(self.shape))
        return [
            at[source] if isinstance(source, int) else cells.broadcast_at(source, own, rank)
            for source in self.sources
        ]


def _scattered(
    cells: Unroller, node: FrozenApply, target: Node, selection: _Selection, values: Tensor
) -> list[Node]:
    lengths, sets = long_parts(selection.shape), op_in(node.op).set_instead_of_inc
    # A loop may add up some of the values first, which must not be done in a narrower dtype.
    dtype = dtype_of(target) if sets else np.result_type(dtype_of(target), values.dtype).name
    if np.dtype(dtype).kind != np.dtype(dtype_of(target)).kind:
        raise Declined
    store, stores = body.Store(len(lengths), None if sets else body.adding()), list[Node]()
    for at in cell_indices(selection.shape):
        number = cells.cast(cells.broadcast_at(values, at, len(lengths)), dtype)
        inputs = [number, target, *map(as_node, selection.source_of(cells, at)), *lengths]
        stores.append(store(inputs, occurrence=next(cells.occurrences)))
    return stores


def update(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    """An IncSubtensor. One that only copies from memory to memory is left as it is."""
    op, (tensor, values) = op_in(node.op), map(cells.of, node.inputs[:2])
    entries = _filled_in(op.idx_list, node.inputs[2:])
    if tensor.lengths and tensor.cells.size > 1 and node not in cells.volatile:
        try:
            index, shape = _of_short_axes(cells, tensor, entries)
        except Declined:
            pass
        else:
            values = _stretched(cells, node.inputs[1], shape, _NOT_BROADCASTABLE)
            found, lengths = tensor.cells.copy(), iter(long_parts(shape))
            part, rank = found[index], len(tensor.lengths)
            for at, where in zip(cell_indices(shape), np.ndindex(part.shape), strict=True):
                new = cells.broadcast_at(values, at, rank)
                part[where] = _updated_cell(cells, part[where], new, op.set_instead_of_inc)
            whole = [n if isinstance(n, int) else next(lengths) for n in tensor.shape]
            return [Tensor(whole, found, cells.filled)]
    if values.is_stored or not values.lengths:
        raise Declined
    target = cells.own(tensor, op.inplace)
    window = _window(cells, cells.stored(target, [None] * len(tensor.shape), tensor.shape), entries)
    selection = _Selection(list(window.shape), list(range(len(window.shape))), 0, 0)
    _shorten(selection.shape, values)
    values = _stretched(cells, node.inputs[1], selection.shape, _NOT_BROADCASTABLE)
    array = cells.sized(window.array, short_shape(selection.shape), _NOT_BROADCASTABLE)
    stores = _scattered(cells, node, array, selection, values)
    return [cells.stored(cells.after(target, stores), short_shape(tensor.shape), tensor.shape)]


def _shorten(shape: list[Extent], values: Tensor) -> None:
    for axis, own in enumerate(values.shape, len(shape) - len(values.shape)):
        if isinstance(own, int) and own > 1 and axis >= 0:
            shape[axis] = own


def _entries(node: FrozenApply, first: int) -> list[Any]:
    """Slices and arrays of integers. Before 3.0, an op's slices are among its inputs."""
    given = node.inputs[first:]
    if listed := getattr(op_in(node.op), "idx_list", None):
        found = _filled_in(listed, given)
    else:
        found = [
            data_in(v.data) if isinstance(v, FrozenConstant) and _is_other(v) else v for v in given
        ]
        if any(not isinstance(entry, Node) and entry != _WHOLE for entry in found):
            raise Declined
    indices = [entry for entry in found if not isinstance(entry, slice)]
    if not indices or any(_is_other(v) or "int" not in dtype_of(v) for v in indices):
        raise Declined
    return found


def _is_other(value: Node) -> bool:
    return type(declared(value)) is not TensorType


def _common_shape(cells: Unroller, indices: Sequence[Node]) -> list[Extent]:
    shape: list[Extent] = [1] * max(declared(index).ndim for index in indices)
    for index in indices:
        lengths = cells.of(index).shape
        for axis, own in enumerate(lengths, len(shape) - len(lengths)):
            known = shape[axis]
            if known == 1 or (isinstance(own, int) and own > 1):
                shape[axis] = own
            elif own != 1 and isinstance(known, Node) and not cells.are_equal(known, own):
                is_exact = had_static_shape(index)
                shape[axis] = own if is_exact else cells.if_equal(known, 1, as_node(own), known)
    return shape


def _checked(cells: Unroller, index: Tensor, shape: list[Extent], length: Extent) -> Tensor:
    """An index at each position of ``shape``. Those along an axis of that length are in range."""
    shape, rank = (shape, len(long_parts(shape))) if index.shape else ([], 0)
    numbers = [cells.broadcast_at(index, at, rank) for at in cell_indices(shape)]
    if len({*numbers}) == 1 and isinstance(op := op_of(numbers[0]), body.Position):
        axis = [a for a, n in enumerate(shape) if isinstance(n, Node)][op.axis]
        if isinstance(length, Node) and cells.are_equal(shape[axis], length):
            shape[axis] = cells.same([shape[axis], length], _NOT_BROADCASTABLE)
            return cells.tensor(shape, lambda _: numbers[0])

    def cell(number: Node) -> Node:
        # With no position at all, no index is checked.
        where = [] if cells.varies(number) else body.positions(rank)
        return cells.apply(body.Checked(), [number, as_node(length), *where], "int64")[0]

    found = map(cell, numbers)
    return cells.may_raise(cells.tensor(shape, lambda _: next(found)))


def _selection(
    cells: Unroller,
    tensor: Tensor,
    entries: Sequence[Any],
    short: Sequence[int | None],
    is_volatile: bool = False,
) -> tuple[Tensor, _Selection]:
    """``short`` has lengths that the last selected axes are to have, or None for any.

    The tensor is given back too, with the short axes that this needs.
    """
    indices = {axis: e for axis, e in enumerate(entries) if not isinstance(e, slice)}
    others = [axis for axis in range(len(tensor.shape)) if axis not in indices]
    # As in NumPy, indices that a slice parts go first.
    first = min(indices) if max(indices) - min(indices) < len(indices) else 0
    common = _common_shape(cells, list(indices.values()))
    ndim = len(others) + len(common)
    short = [*[None] * ndim, *short][len(short) :]
    axes = {axis: k if k < first else k + len(common) for k, axis in enumerate(others)}
    wanted = [
        (short[axes[axis]] if axis in axes else None) or own
        for axis, own in enumerate(short_shape(tensor.shape))
    ]
    tensor = cells.fitted(tensor, wanted, _NOT_BROADCASTABLE)
    for axis, (own, n) in enumerate(zip(common, short[first:], strict=False)):
        common[axis] = own if own == 1 or not n else cells.same([own, n], _NOT_BROADCASTABLE)
    given = {axis: _stretched(cells, v, common, _INDICES_DIFFER) for axis, v in indices.items()}
    checked = {axis: _checked(cells, v, common, tensor.shape[axis]) for axis, v in given.items()}
    if is_volatile:  # An error must come before the first write.
        checked = {axis: cells.in_memory(index) for axis, index in checked.items()}
    lengths = [tensor.shape[axis] for axis in others]
    sources: dict[int, Tensor | int] = {**axes, **checked}
    shape = [*lengths[:first], *common, *lengths[first:]]
    return tensor, _Selection(shape, [sources[a] for a in sorted(sources)], first, len(common))


def _sliced(cells: Unroller, tensor: Tensor, entries: Sequence[Any]) -> Tensor:
    slices = [entry if isinstance(entry, slice) else _WHOLE for entry in entries]
    if all(entry == _WHOLE for entry in slices):
        return tensor
    return _window(cells, tensor, slices)


def _gathered(cells: Unroller, tensor: Tensor, selection: _Selection) -> Tensor:
    rank = len(long_parts(selection.shape))
    return cells.tensor(
        selection.shape, lambda at: cells.at(tensor, selection.source_of(cells, at), rank)
    )


def gather(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    entries = _entries(node, 1)
    tensor = _sliced(cells, cells.of(node.inputs[0]), entries)
    tensor, selection = _selection(cells, tensor, entries, short_of(declared(node)))
    return [_as_declared(cells, node, _gathered(cells, tensor, selection))]


def _within_rows(cells: Unroller, node: FrozenApply, entries: Sequence[Any]) -> Tensor | None:
    """An update that each row makes to its own cells, as in ``p[arange(n), y] += d``."""
    tensor, sets = cells.of(node.inputs[0]), op_in(node.op).set_instead_of_inc
    indices = (cells.of(entry).cells.flat[0] for entry in entries if isinstance(entry, Node))
    if tensor.is_stored or not any(isinstance(op_of(i), body.Position) for i in indices):
        return None
    _, selection = _selection(cells, tensor, entries, ())
    values = _stretched(cells, node.inputs[1], selection.shape, _NOT_BROADCASTABLE)
    lengths, found = long_parts(selection.shape), tensor.cells.copy()
    for at in cell_indices(selection.shape):
        index = selection.source_of(cells, at)
        if long_parts(tensor.shape, index) != body.positions(len(lengths)):
            return None
        short = [i if isinstance(n, int) else 0 for n, i in zip(tensor.shape, index, strict=True)]
        value = cells.broadcast_at(values, at, len(lengths))
        for where in np.ndindex(found.shape):
            new = _updated_cell(cells, old := found.item(where), value, sets)
            for own, k, count in zip(short, where, found.shape, strict=True):
                new = cells.if_equal(own, k, new, old) if count > 1 else new
            found[where] = new
    rows = iter(lengths)
    shape = [n if isinstance(n, int) else next(rows) for n in tensor.shape]
    return Tensor(shape, found, cells.filled)


def scatter(cells: Unroller, node: FrozenApply) -> list[Tensor]:
    op, entries = op_in(node.op), _entries(node, 2)
    if getattr(op, "ignore_duplicates", False) and not op.set_instead_of_inc:
        raise Declined
    has_slices = any(isinstance(entry, slice) and entry != _WHOLE for entry in entries)
    if not has_slices and (found := _within_rows(cells, node, entries)):
        return [found]
    # Sums into one array may be made in one loop.
    tensor, values = map(cells.of, node.inputs[:2])
    is_sum = not (op.set_instead_of_inc or has_slices)
    is_sum &= max(cell_shape(values.shape), default=1) == 1 == tensor.cells.size
    begun = cells.sums.get(node.inputs[0]) if is_sum and cells.uses[node.inputs[0]] == 1 else None
    target, earlier = begun or (cells.own(tensor, op.inplace), [])
    array = _sliced(cells, cells.stored(target, short_shape(tensor.shape), tensor.shape), entries)
    short = [n if n != 1 else None for n in short_shape(values.shape)]
    array, selection = _selection(cells, array, entries, short, node in cells.volatile)
    values = _stretched(cells, node.inputs[1], selection.shape, _NOT_BROADCASTABLE)
    indices = selection.shape[selection.first : selection.first + selection.ndim]
    if op.set_instead_of_inc and any(isinstance(n, int) and n > 1 for n in indices):
        raise Declined  # Of two writes to one element, the later might come first.
    view = cells.sized(array.array, short_shape(array.shape), _NOT_BROADCASTABLE)
    stores = [*earlier, *_scattered(cells, node, view, selection, values)]
    if is_sum and view is target:
        cells.sums[node] = target, stores
    return [cells.stored(cells.after(target, stores), short_shape(tensor.shape), tensor.shape)]
