"""``infer_static_shape`` copies and rewrites all the ancestors of a shape.

Every gradient descends from ``ones_like(cost)``, so that is the whole model for each ``Alloc``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.basic import as_tensor_variable
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.type import TensorType

from pytensor_compat.matching import scalar_op_of

Infer = Callable[[Iterable[Any]], tuple[Sequence[Variable], Sequence[int | None]]]


def _reads_only_a_type(node: Apply) -> bool:
    """Whether all that a node takes from its first input is in that input's type."""
    if not node.inputs or (given := node.inputs[0]).owner is None:
        return False
    if type(given.type) is not TensorType or None in given.type.shape:
        return False
    if isinstance(node.op, Shape | Shape_i):
        return True
    # Stock may fold ``ones_like`` of a constant, or of a length, where it would not fold ours.
    return (
        isinstance(scalar_op_of(node.outputs[0]), ps.Second)
        and given.type.dtype.startswith("float")
        and not all(isinstance(root, Constant) for root in graph_inputs([given]))
    )


def _pruned(lengths: Sequence[Variable]) -> list[Variable]:
    """The same graph, with a new input wherever only a type is read."""
    new: dict[Variable, Variable] = {}
    pending: list[tuple[Variable, int | None]] = [(length, None) for length in lengths]
    while pending:
        variable, n_cut = pending.pop()
        if (node := variable.owner) is None or variable in new:
            continue
        if n_cut is None:
            n_cut = int(_reads_only_a_type(node))
            pending += [(variable, n_cut), *((given, None) for given in node.inputs[n_cut:])]
            continue
        inputs = [v.type() if at < n_cut else new.get(v, v) for at, v in enumerate(node.inputs)]
        twin = node
        if inputs != node.inputs:
            twin = node.clone()
            twin.inputs = inputs
        new.update(zip(node.outputs, twin.outputs, strict=True))
    return [new.get(length, length) for length in lengths]


def of_what_matters(stock: Infer) -> Infer:
    def infer_static_shape(shape: Iterable[Any]) -> tuple[Sequence[Variable], Sequence[int | None]]:
        lengths = [as_tensor_variable(length, ndim=0) for length in shape]
        return lengths, stock(_pruned(lengths))[1]

    return infer_static_shape
