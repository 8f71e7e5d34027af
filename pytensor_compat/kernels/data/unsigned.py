"""Indices that are known to be in range, in a dtype that needs no wrapping around."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable

from pytensor_compat.kernels.data import graphs
from pytensor_compat.upstream import lines
from pytensor_compat.upstream import operands as upstream


def unsigned(outputs: Sequence[Variable]) -> list[Variable]:
    """The outputs with ``uint32`` for each constant array of indices into a known length."""
    made: dict[tuple[Variable, int], Variable] = {}

    def converted(index: Constant, length: int) -> Variable:
        lowest = index.data.min()
        if not -length <= lowest <= index.data.max() < length < 2**32:
            return index
        if (key := (index, length if lowest < 0 else 0)) not in made:
            values = index.data % np.int64(length) if lowest < 0 else index.data
            values = values.view("uint32") if values.itemsize == 4 else values.astype("uint32")
            made[key] = graphs.constant(values, index.type.shape, index.name)
        return made[key]

    def remake(node: Apply, operands: list[Variable]) -> Sequence[Variable]:
        is_indexing = isinstance(node.op, lines.ARRAY_READS + lines.ARRAY_WRITES)
        for axis, at in (is_indexing and upstream.indices_of(node)) or ():
            if isinstance(at, int) and isinstance(index := operands[at], Constant):
                length = operands[0].type.shape[axis]
                if length and np.size(index.data) > 1 and index.type.dtype != "uint32":
                    operands[at] = converted(index, length)
        return graphs.applied(node, operands)

    return graphs.rebuilt(outputs, {}, remake)
