"""Constant arrays with few columns, stored by column, so that a vector of rows is one read.

A gradient holds a design matrix twice, as ``X`` and as ``X.T``. Both become one constant.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenInput, Node, type_of
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import op_in, type_in
from pytensor_compat.kernels.data.groups import are_equal, blocks
from pytensor_compat.upstream import lines, numba_runtime
from pytensor_compat.upstream.numba_layout import Kind

#: A loop reads each column as a stream of its own.
MOST_COLUMNS = 32
#: A matrix of more bytes is read where it lies. That is slower, and gives the same numbers.
MOST_BYTES_COPIED = 10**8


def _uses(graph: FrozenFunctionGraph) -> dict[Node, list[tuple[FrozenApply, int]]]:
    found: dict[Node, list[tuple[FrozenApply, int]]] = {}
    for node in graph.nodes:
        for position, value in enumerate(node.inputs):
            found.setdefault(value, []).append((node, position))
    return found


def _multiplies_few(node: FrozenApply, side: int) -> bool:
    """Whether a node is the product of its input at ``side`` and a known number of vectors."""
    if class_of(op_in(node.op)) is not Dot:
        return False
    matrix, other = (type_in(type_of(node.inputs[i])) for i in (side, 1 - side))
    result, free = type_in(node.type), 1 - side
    if matrix.broadcastable != (False, False) or other.ndim != 2 or other.shape[side] == 1:
        return False
    is_float = matrix.dtype == other.dtype == result.dtype in ("float32", "float64")
    return is_float and bool(other.shape[free] or result.shape[free])


def _is_unrolled(node: FrozenApply) -> bool:
    """Whether a loop over the rows of a node's input reads each of its columns in turn."""
    if not isinstance(op_in(node.op), (Elemwise, Join, *lines.ARRAY_WRITES)):
        return False
    rows, *others = type_in(node.types[0]).shape or (1,)
    return rows is None and None not in others and max(others, default=1) > 1


def _layout(tall: np.ndarray) -> Literal["F", "A"]:
    return "F" if tall.nbytes <= MOST_BYTES_COPIED or tall.flags.f_contiguous else "A"


def taken(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """``array[rows]`` of a matrix, in the layout that it is likely to be stored in."""
    order: Literal["C", "F"] = "F" if array.shape[1] <= MOST_COLUMNS else "C"
    result = np.empty((len(rows), array.shape[1]), array.dtype, order)
    for block in blocks(*result.shape):
        result[block] = array[rows[block]]
    return result


def by_column(
    graph: FrozenFunctionGraph, values: Sequence[object], kinds: Sequence[Kind]
) -> tuple[FrozenFunctionGraph, Sequence[object], Sequence[Kind]]:
    """The graph, and the values and kinds of its last inputs, with thin matrices tall and not "C".

    A matrix that only multiplies, and only as it is, is left alone to save the memory.
    """
    first = len(graph.inputs) - len(values)
    arrays = {i: np.asarray(values[i]) for i, kind in enumerate(kinds) if kind.ndim > 1}
    if not arrays or numba_runtime.lanes() == 1:
        return graph, values, kinds
    uses, kinds, thin = _uses(graph), list(kinds), {}
    for i, array in arrays.items():
        own = uses.get(graph.inputs[first + i], ())
        if 1 < array[:1].size <= MOST_COLUMNS and any(_is_unrolled(node) for node, _ in own):
            kinds[i] = kinds[i]._replace(layout=_layout(array))
        if min(array.shape) <= MOST_COLUMNS and any(_multiplies_few(*use) for use in own):
            thin[i] = array
    wide = {i: array.T for i, array in thin.items() if array.shape[0] < array.shape[1]}
    if not wide:
        return graph, values, kinds
    stored = {i: i for i in range(len(values))}
    for i, array in thin.items():
        twins = (j for j, tall in wide.items() if are_equal(wide.get(i, array), tall))
        stored[i] = next(twins, i)
    kept = [i for i in stored if stored[i] == i]
    inputs = {i: FrozenInput(first + k, graph.inputs[first + i].type) for k, i in enumerate(kept)}
    transpose = describe(DimShuffle(input_ndim=2, new_order=(1, 0))).payload
    replacements: dict[Node, Node] = {}
    for i, old in enumerate(graph.inputs[first:]):
        new = inputs[stored[i]]
        replacements[old] = FrozenApply(transpose, [new], [old.type]) if i in wide else new
    return (
        graph.replace(replacements, inputs=[*graph.inputs[:first], *inputs.values()]),
        [wide.get(i, values[i]) for i in kept],
        [kinds[i]._replace(layout=_layout(wide[i])) if i in wide else kinds[i] for i in kept],
    )
