"""The same rule for a rewritten graph: its constants become the inputs of a kernel."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.conversion.freezing import capture, node_order
from pytensor_compat.parameters import policy
from pytensor_compat.parameters.extraction import without_lengths
from pytensor_compat.parameters.values import Value, is_dense


class General(NamedTuple):
    """``graph`` takes the function's inputs, and then one hidden input for each of ``values``."""

    graph: FrozenFunctionGraph
    values: list[Value]


def _is_parameter(fgraph: FunctionGraph, variable: Constant) -> bool:
    if not is_dense(variable.type):
        return False
    if (value := np.asarray(variable.data)).size != 1:
        return value.size > 1
    return not policy.is_recognised(value) and not any(
        policy.stays(client.op, position, abs(value))  # An index's sign matters only to rewrites.
        for client, position in fgraph.clients[variable]
        if position not in policy.length_positions(client.op, len(client.inputs))
    )


def _returned_views(fgraph: FunctionGraph) -> set[Variable]:
    """What the outputs are views of. A caller may keep those longer than the function."""
    roots = set()
    for variable in fgraph.outputs:
        while variable.owner and variable.index in variable.owner.op.view_map:
            variable = variable.owner.inputs[variable.owner.op.view_map[variable.index][0]]
        roots.add(variable)
    return roots


def generalize(fgraph: FunctionGraph) -> General:
    used = dict.fromkeys(v for node in node_order(fgraph.outputs, {}) for v in node.inputs)
    returned = _returned_views(fgraph)
    hidden = [
        v
        for v in used
        if isinstance(v, Constant) and v not in returned and _is_parameter(fgraph, v)
    ]
    # As inputs, the data are neither hashed nor copied.
    inputs = [*fgraph.inputs, *hidden]
    graph = capture(inputs, fgraph.outputs, labelled=False, keep_duplicates=True).graph
    return General(without_lengths(graph), [constant.data for constant in hidden])
