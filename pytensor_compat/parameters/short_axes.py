"""The lengths that stay in a graph's types, so that its loops can be unrolled over them.

**An array that is computed for each row keeps its short lengths**: the components of a mixture,
or the classes of a softmax. Rows are an axis of unknown length, or the long axis of some data.
The columns of a design matrix and the groups of an effect are in no such array.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join, Split
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, Node, type_of
from frozen_graph.payload import Payload
from pytensor_compat.conversion.payloads import op_in, tensor_type_payload, type_in
from pytensor_compat.parameters.lengths import erased
from pytensor_compat.upstream import lines, numba_runtime

#: The longest axis that is unrolled, and the most elements of all such axes together.
MOST_SHORT, MOST_CELLS = 12, 48
#: The hint on a type whose lengths were all known, so that none that is erased was 1.
ALL_STATIC = "all_static"

_COMPUTING = (
    Alloc,
    CAReduce,
    Dot,
    Elemwise,
    IncSubtensor,
    Join,
    *lines.ARRAY_READS,
    *lines.ARRAY_WRITES,
)
_VIEWING = (CheckAndRaise, DimShuffle, SpecifyShape, Split, Subtensor)
Shape = Sequence[int | None]


def short_lengths(shape: Shape) -> tuple[int | None, ...]:
    """A static shape, with None for each axis that is not unrolled."""
    most = MOST_SHORT if math.prod(n for n in shape if n and n <= MOST_SHORT) <= MOST_CELLS else 1
    return tuple(n if n and n <= most else None for n in shape)


def _shape(value: Node) -> Shape:
    type_ = lines.unnamed(type_in(type_of(value)))
    return type_.shape if type(type_) is TensorType else ()


def _first_index(node: FrozenApply) -> int | None:
    op = op_in(node.op)
    if isinstance(op, (Subtensor, *lines.ARRAY_READS)):
        return 1
    return 2 if isinstance(op, (IncSubtensor, *lines.ARRAY_WRITES)) else None


class ShortAxes:
    """What one graph keeps. Without lanes that is nothing, since sums then keep their order."""

    def __init__(self, graph: FrozenFunctionGraph) -> None:
        longest = (max(filter(None, _shape(given)), default=0) for given in graph.inputs)
        rows = {None, *(length for length in longest if length > MOST_SHORT)}
        self._kept: set[Node] = set()
        self._broadcast: set[Node] = set()
        for node in graph.nodes:
            op = op_in(node.op)
            if not isinstance(op, Subtensor) and _first_index(node):
                self._broadcast.update(node.inputs[1:])
            is_view = isinstance(op, _VIEWING) or lines.only_renames(op)
            if isinstance(op, _COMPUTING) or (is_view and node.inputs[0] in self._kept):
                self._kept.update(v for v in node.outputs if not rows.isdisjoint(_shape(v)))
        if numba_runtime.lanes() == 1:
            self._kept.clear()

    def type_of(self, value: Node) -> Payload:
        """A value's type without the lengths that are parameters."""
        shape, general = _shape(value), erased(type_of(value))
        is_static = value in self._broadcast and None not in shape and max(shape, default=0) > 1  # type: ignore[type-var, operator]
        if value not in self._kept and not is_static:
            return general
        type_ = type_in(general)
        short = short_lengths(shape) if value in self._kept else type_.shape
        return tensor_type_payload(type_.dtype, short, (ALL_STATIC,) * is_static)

    def keeps_indices(self, node: FrozenApply) -> bool:
        """Whether a node's integers and slices only pick among the cells of a row."""
        op = op_in(node.op)
        if not isinstance(op, Subtensor | IncSubtensor) or node.inputs[0] not in self._kept:
            return False
        pairs = zip(op.idx_list, short_lengths(_shape(node.inputs[0])), strict=False)
        return all(length or entry == slice(None) for entry, length in pairs)

    def aranges(self, node: FrozenApply, data: Mapping[Node, np.ndarray]) -> dict[int, int]:
        """The inputs that count through all rows, as in ``p[arange(n), y]``, with their axes."""
        if (first := _first_index(node)) is None or node.inputs[0] not in self._kept:
            return {}
        entries = getattr(op_in(node.op), "idx_list", None) or ()
        if any(isinstance(entry, slice) and entry != slice(None) for entry in entries):
            return {}
        axes = [axis for axis, entry in enumerate(entries) if not isinstance(entry, slice)]
        indices, shape = node.inputs[first:], _shape(node.inputs[0])
        if len(axes) != len(indices) or any(type_in(type_of(v)).dtype == "bool" for v in indices):
            return {}
        return {
            position: axis
            for position, (axis, index) in enumerate(zip(axes, indices, strict=True), first)
            if index in data and max(data[index].shape) == data[index].size == shape[axis]
            if np.array_equal(data[index].ravel(), np.arange(data[index].size))
        }
