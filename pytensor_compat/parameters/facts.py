"""The one stabilizing rewrite that reads the data's sign: the logarithm of a quotient.

Stock splits it if one side is a positive constant, which keeps ``log(exp(x) / y)`` finite and
lets ``log(y)`` fold. So the sign of just those data is in the key, and we split it the same way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import copy_stack_trace, node_rewriter

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenInput, Node
from pytensor_compat.conversion.payloads import tags_of
from pytensor_compat.editing.rewriting import rewrite
from pytensor_compat.late_folding.structure import scalar_op_of

TAG = "is_positive_data"


def _applies(node: Node, cls: type) -> bool:
    op = node.op.value.thing if isinstance(node, FrozenApply) else None
    return isinstance(getattr(op, "scalar_op", None), cls)


def positive_in_logs(graph: FrozenFunctionGraph, data: Sequence[Any]) -> set[int]:
    """Which of a graph's last inputs, ``data``, are positive and in a logarithm's quotient."""
    first = len(graph.inputs) - len(data)
    logs = [node.inputs[0] for node in graph.nodes if _applies(node, ps.Log)] if data else []
    sides = [side for node in logs if _applies(node, ps.TrueDiv) for side in node.inputs]
    places = {side.index for side in sides if isinstance(side, FrozenInput) and side.index >= first}
    arrays = {place: data[place - first].data for place in places}
    return {p for p, array in arrays.items() if array.dtype.kind != "c" and (array > 0).all()}


@node_rewriter([pt.log])
def _split_log(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    (quotient,), (old,) = node.inputs, node.outputs
    if not isinstance(scalar_op_of(quotient), ps.TrueDiv) or old.type.dtype.startswith("complex"):
        return None
    if not any(TAG in tags_of(side) for side in quotient.owner.inputs):
        return None
    above, below = (pt.log(side.astype(old.type.dtype)) for side in quotient.owner.inputs)
    return [copy_stack_trace(old, above - below)]


def with_split_logs(outputs: Sequence[Variable]) -> list[Variable]:
    """A copy with the logarithms split wherever an input has `TAG`."""
    return rewrite(outputs, _split_log)
