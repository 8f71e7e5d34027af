"""Constant matrices with few columns that only multiply vectors, as a design matrix does.

A gradient holds such a matrix twice, as ``X`` and as ``X.T``. Both become one constant that is
stored by column, so that a vector of rows is one read.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenInput, Node, type_of
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.upstream import numba_runtime
from pytensor_compat.upstream.numba_layout import Kind

#: A loop reads each column as a stream of its own.
MOST_COLUMNS = 32
#: A matrix of more bytes is read where it lies. That is slower, and gives the same numbers.
_MOST_BYTES_BY_COLUMN = 10**8


def clients_in(graph: FrozenFunctionGraph) -> dict[Node, list[tuple[FrozenApply | None, int]]]:
    """Each use of each value: a node and a position. None stands for the graph's outputs."""
    found: dict[Node, list[tuple[FrozenApply | None, int]]] = {}
    for node, used in [*((node, node.inputs) for node in graph.nodes), (None, graph.outputs)]:
        for position, value in enumerate(used):
            found.setdefault(value, []).append((node, position))
    return found


def multiplies_vector(node: FrozenApply | None, side: int) -> bool:
    """Whether a node is the product of its input at ``side`` and a vector of the same dtype."""
    if node is None or class_of(node.op.value.thing) is not Dot:
        return False
    matrix, vector = (type_in(type_of(node.inputs[i])) for i in (side, 1 - side))
    if (matrix.broadcastable, vector.broadcastable) != ((False, False), (side == 1, side == 0)):
        return False
    return matrix.dtype == vector.dtype == type_in(node.type).dtype in ("float32", "float64")


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    if (first.ctypes.data, first.strides) == (second.ctypes.data, second.strides):
        return True
    bits = f"i{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))


def _layout(tall: np.ndarray) -> Literal["F", "A"]:
    return "F" if tall.nbytes <= _MOST_BYTES_BY_COLUMN or tall.flags.f_contiguous else "A"


def by_column(
    graph: FrozenFunctionGraph, values: Sequence[object], kinds: Sequence[Kind]
) -> tuple[FrozenFunctionGraph, Sequence[object], Sequence[Kind]]:
    """The graph, and the values and kinds of its last inputs, with thin matrices tall and not "C".

    A matrix that occurs only tall is left alone, since storing it anew would take more memory.
    """
    first = len(graph.inputs) - len(values)
    arrays = {i: np.asarray(values[i]) for i, kind in enumerate(kinds) if kind.ndim == 2}
    if not arrays or numba_runtime.lanes() == 1:
        return graph, values, kinds
    clients = clients_in(graph)
    thin = {
        i: array
        for i, array in arrays.items()
        if min(array.shape) <= MOST_COLUMNS
        and all(multiplies_vector(*use) for use in clients.get(graph.inputs[first + i], ()))
    }
    wide = {i: array.T for i, array in thin.items() if array.shape[0] < array.shape[1]}
    if not wide:
        return graph, values, kinds
    stored = {i: i for i in range(len(values))}
    for i, array in thin.items():
        twins = (j for j, tall in wide.items() if _are_equal(wide.get(i, array), tall))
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
