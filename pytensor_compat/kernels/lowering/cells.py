"""Tensors as expressions: a NumPy array over the short axes, with one expression in each *cell*.

A cell is a function of the positions along the long axes. So ``exp(x)`` of shape ``(rows, 3)`` has
cells of shape ``(1, 3)``, and the last is ``exp(Load(x, Position(0), 2))``. NumPy then does the
slices, joins and transposes of the short axes while compiling.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from pytensor.scalar.basic import ScalarType

from frozen_graph.nodes import FrozenApply, Node
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.body import INDEX_TYPE, array_type, dtype_of, number_type, op_of
from pytensor_compat.kernels.lowering import arrays
from pytensor_compat.kernels.lowering.arrays import Same
from pytensor_compat.parameters.short_axes import short_lengths

#: A short axis has its length, and a long one has the node that gives it. So has an index.
Extent = int | Node
OTHER_THAN_DECLARED = Same("an array does not have the shape that its type declares")


def as_node(extent: Extent) -> Node:
    return body.index(extent) if isinstance(extent, int) else extent


def long_parts(shape: Sequence[Extent], of: Sequence[Extent] | None = None) -> list[Node]:
    """The lengths of the long axes, or the entries of an index ``of`` those."""
    pairs = zip(shape, shape if of is None else of, strict=True)
    return [as_node(part) for extent, part in pairs if isinstance(extent, Node)]


def short_shape(shape: Sequence[Extent]) -> tuple[int | None, ...]:
    return tuple(n if isinstance(n, int) else None for n in shape)


def cell_shape(shape: Sequence[Extent]) -> tuple[int, ...]:
    return tuple(n if isinstance(n, int) else 1 for n in shape)


def cell_indices(shape: Sequence[Extent]) -> Iterator[list[Extent]]:
    """The index of each cell: numbers along the short axes, and positions along the long ones."""
    axes = itertools.count()
    choices: list[Sequence[Extent]] = [
        range(n) if isinstance(n, int) else [body.position(next(axes))] for n in shape
    ]
    return map(list, itertools.product(*choices))


class Tensor:
    """``array`` has its elements in memory. That costs nothing if it ``is_stored``."""

    def __init__(
        self,
        shape: Sequence[Extent],
        cells: np.ndarray,
        store: Callable[[Tensor], Node],
        is_stored: bool = False,
    ) -> None:
        self.shape, self.cells, self._store, self.is_stored = list(shape), cells, store, is_stored
        self.lengths, self.dtype = long_parts(shape), dtype_of(cells.flat[0])

    @functools.cached_property
    def array(self) -> Node:
        return self._store(self)

    def items(self) -> Iterator[tuple[list[Extent], Node]]:
        return zip(cell_indices(self.shape), self.cells.flat, strict=True)


class Cells:
    """Makes the nodes of one lowered graph.

    Attributes
    ----------
    roots
        The nodes that must run whether or not a result needs them.
    """

    def __init__(self) -> None:
        self.roots: dict[Node, None] = {}
        self.equal = arrays.EqualLengths()
        #: For each cell that may raise, the lengths over which it must be computed.
        self.fallible: dict[Node, Sequence[Node]] = {}
        #: For a sum into an array by indices, that array and the stores so far.
        self.sums: dict[Node, tuple[Node, list[Node]]] = {}
        #: The length that each slice has given, by the length that it cut.
        self.slices: dict[object, Node] = {}
        self._varying: set[Node] = set(body.positions(32))
        self._computed: set[Node] = set()
        self._checked_against: dict[Node, frozenset[Node]] = {}
        #: For nodes that must stay apart, however alike: two buffers, or two sums into one.
        self.occurrences = itertools.count()

    def apply(self, op: body.Op, inputs: Sequence[Node], *dtypes: str) -> Sequence[Node]:
        """A node that gives numbers. It is *computed* if it varies, and is more than a load."""
        outputs = op(inputs, *map(number_type, dtypes)).outputs
        if not self._varying.isdisjoint(inputs):
            self._varying.update(outputs)
            if not (isinstance(op, body.Load) and self._computed.isdisjoint(inputs)):
                self._computed.update(outputs)
        return outputs

    def varies(self, cell: Node) -> bool:
        return cell in self._varying

    def cast(self, cell: Node, dtype: str) -> Node:
        return cell if dtype_of(cell) == dtype else self.apply(body.Cast(), [cell], dtype)[0]

    def if_equal(self, a: Extent, b: Extent, then: Node, otherwise: Node) -> Node:
        if isinstance(a, int) and isinstance(b, int):
            return then if a == b else otherwise
        inputs = [as_node(a), as_node(b), then, otherwise]
        return self.apply(body.IfEqual(), inputs, dtype_of(then))[0]

    def same(self, extents: Sequence[Extent], error: Same) -> Extent:
        """One of some lengths, once they have been found equal. It is short if one of them is."""
        found, *others = sorted(extents, key=lambda extent: isinstance(extent, int))
        for other in others:
            first, second = as_node(found), as_node(other)
            known, new = (self._checked_against.get(n, frozenset([n])) for n in (first, second))
            if known < new:
                found = second
            elif not known >= new:
                self.roots[found := error([first, second], INDEX_TYPE)] = None
                self._checked_against[found] = known | new
                self.equal.note(found)
        return next((extent for extent in extents if isinstance(extent, int)), found)

    def are_equal(self, a: Extent, b: Extent) -> bool:
        """Whether a call in which two lengths differ is known to raise."""
        return self.equal.find(as_node(a)) is self.equal.find(as_node(b))

    def is_length(self, number: Node) -> bool:
        """Whether a number is known not to be negative."""
        equals = self._checked_against.get(number, [number])
        return any(isinstance(op_of(own), arrays.Length | arrays.Size) for own in equals)

    def after(self, value: Node, steps: Sequence[Node]) -> Node:
        if not steps:
            return value
        self.equal.note(node := arrays.After()([value, *steps], value.type))  # type: ignore[attr-defined]
        return node

    def unique(self, op: body.Op, inputs: Sequence[Node], dtype: str, ndim: int) -> FrozenApply:
        """A node for an array that is no other, however alike."""
        return op(inputs, array_type(dtype, ndim), occurrence=next(self.occurrences))

    def empty(self, dtype: str, shape: Sequence[Extent]) -> Node:
        return self.unique(arrays.Empty(), list(map(as_node, shape)), dtype, len(shape))

    def tensor(self, shape: Sequence[Extent], cell: Callable[[list[Extent]], Node]) -> Tensor:
        cells = np.fromiter(map(cell, cell_indices(shape)), object)
        return Tensor(shape, cells.reshape(cell_shape(shape)), self.filled)

    def filled(self, tensor: Tensor) -> Node:
        """A new array with a tensor's elements."""
        if not tensor.lengths:
            pack = arrays.Pack(cell_shape(tensor.shape))
            return self.unique(pack, list(tensor.cells.flat), tensor.dtype, len(tensor.shape))
        array = self.empty(tensor.dtype, tensor.shape)
        return self.after(array, self.stores(tensor, array))

    def stores(self, tensor: Tensor, array: Node) -> list[Node]:
        store, lengths = body.Store(len(tensor.lengths)), tensor.lengths
        return [store([cell, array, *map(as_node, at), *lengths]) for at, cell in tensor.items()]

    def own(self, tensor: Tensor, given_up: bool) -> Node:
        """An array with a tensor's elements, which the caller may write to."""
        array = tensor.array if tensor.is_stored else self.filled(tensor)
        op = arrays.Own(given_up or not tensor.is_stored)
        return self.unique(op, [array], tensor.dtype, len(tensor.shape))

    def load(self, array: Node, index: Sequence[Extent]) -> Node:
        return self.apply(body.Load(), [array, *map(as_node, index)], dtype_of(array))[0]

    def sized(self, array: Node, short: Sequence[int | None], error: Same) -> Node:
        if not any(short):
            return array
        return arrays.Sized(tuple(short), error)([array], array.type)  # type: ignore[attr-defined]

    def stored(
        self,
        array: Node,
        short: Sequence[int | None],
        lengths: Sequence[Extent] | None = None,
        error: Same = OTHER_THAN_DECLARED,
    ) -> Tensor:
        """An array in memory, whose ``short`` lengths are checked before it is read."""
        checked = self.sized(array, short, error)
        if checked is not array and max(filter(None, short)) > 1:
            self.roots[checked] = None
        if lengths is None:
            lengths = [arrays.Length(axis)([array], INDEX_TYPE) for axis in range(len(short))]
        shape = [n or as_node(length) for n, length in zip(short, lengths, strict=True)]
        cells = self.tensor(shape, lambda index: self.load(checked, index)).cells
        return Tensor(shape, cells, lambda _: array, is_stored=True)

    def in_memory(self, tensor: Tensor) -> Tensor:
        return self.stored(tensor.array, short_shape(tensor.shape), tensor.shape)

    def fitted(self, tensor: Tensor, short: Sequence[int | None], error: Same) -> Tensor:
        """The tensor with these axes short. Those of length 1 stay so."""
        own = short_shape(tensor.shape)
        short = tuple(1 if old == 1 else new for old, new in zip(own, short, strict=True))
        return tensor if short == own else self.stored(tensor.array, short, tensor.shape, error)

    def at(self, tensor: Tensor, index: Sequence[Extent], rank: int) -> Node:
        """One element, within a loop over ``rank`` axes.

        A cell that is computed serves only at its own position. Elsewhere it is read from memory.
        """
        moved = long_parts(tensor.shape, index)
        is_in_place = moved == body.positions(rank)
        pairs = zip(tensor.shape, index, strict=True)
        own: list[Any] = [i if isinstance(n, int) else 0 for n, i in pairs]
        if all(isinstance(i, int) for i in own):
            cell: Node = tensor.cells.item(*own)
            if isinstance(op_of(cell), body.Checked) and moved == body.positions(len(moved)):
                if not self._computed.intersection(cell.inputs):
                    return cell  # A row's index is checked where the row starts.
            if is_in_place or cell not in self._computed:
                return cell if is_in_place else self._moved(cell, moved)
        elif is_in_place and rank and not tensor.is_stored:
            return self._chosen(tensor.cells, own)
        checked = self.sized(tensor.array, short_shape(tensor.shape), OTHER_THAN_DECLARED)
        return self.load(checked, index)

    def broadcast_at(self, tensor: Tensor, index: Sequence[Extent], rank: int) -> Node:
        """The same for an index with more axes in front, and any number along an axis of one."""
        own = index[len(index) - len(tensor.shape) :]
        pairs = zip(tensor.shape, own, strict=True)
        return self.at(tensor, [0 if n == 1 else i for n, i in pairs], rank)

    def _chosen(self, cells: np.ndarray, index: Sequence[Extent]) -> Node:
        if not index:
            return cells.item()
        first, *rest = index
        *others, found = range(len(cells)) if isinstance(first, Node) else [first]
        cell = self._chosen(cells[found, ...], rest)
        for k in others:
            cell = self.if_equal(first, k, self._chosen(cells[k, ...], rest), cell)
        return cell

    def _moved(self, cell: Node, positions: Sequence[Node]) -> Node:
        if isinstance(op := op_of(cell), body.Position):
            return positions[op.axis]
        if cell not in self._varying:
            return cell
        array, *indices = cell.inputs
        return self.load(array, [self._moved(index, positions) for index in indices])

    def may_raise(self, tensor: Tensor) -> Tensor:
        for cell in tensor.cells.flat:
            self.fallible.setdefault(cell, tensor.lengths if cell in self._varying else ())
        return tensor


def short_of(type_: object) -> tuple[int | None, ...]:
    """The lengths in a type that are unrolled."""
    return () if isinstance(type_, ScalarType) else short_lengths(type_.shape)  # type: ignore[attr-defined]
