"""Move the data that an inner graph closes over to the inputs of its op."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.scan.op import Scan

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node
from pytensor_compat.conversion.describing import describe, record_payload, stock_class
from pytensor_compat.conversion.model import Body, OpRecord
from pytensor_compat.conversion.op_state import OVERRIDES
from pytensor_compat.conversion.payloads import ArrayData, type_in
from pytensor_compat.conversion.thawing import new_constant, revive
from pytensor_compat.memo.data import holds_data

Lifted = tuple[OpRecord, list[FrozenConstant]]


def as_inputs(
    graph: FrozenFunctionGraph, constants: Sequence[FrozenConstant], position: int | None = None
) -> FrozenFunctionGraph:
    """The graph with some constants as further inputs, at ``position`` or at the end."""
    position = len(graph.inputs) if position is None else position
    sources: list[Any] = [*graph.inputs[:position], *constants, *graph.inputs[position:]]
    inputs = [FrozenInput(index, source.type) for index, source in enumerate(sources)]
    return graph.replace(dict(zip(sources, inputs, strict=True)), inputs=inputs)


def _is_data(constant: FrozenConstant) -> bool:
    data = constant.data.value.thing
    return isinstance(data, ArrayData) and holds_data(data.array(), computed=False)


def _takes_more_inputs(record: Any) -> bool:
    # Subclasses, overrides and patterns all count on the inputs that there are.
    if not isinstance(record, OpRecord) or record.cls not in (OpFromGraph, Scan):
        return False
    fixed = (*OVERRIDES, "_connection_pattern", "shared_inputs")
    return not any(record.state.get(name) for name in fixed)


def lift_data(record: Any) -> Lifted | None:
    """A record that takes its data as last inputs, and those data; None if it has none."""
    if not _takes_more_inputs(record):
        return None
    graph, labels = record.body.graph, record.body.labels
    own = list(labels.nodes) if labels else None
    inner: dict[Any, tuple[Any, list[FrozenConstant]]] = {}
    for position, node in enumerate(graph.nodes):
        if lifted := lift_data(own[position].op if own else node.op.value.thing):
            inner[node.op] = record_payload(lifted[0]), lifted[1]
            if own:
                own[position] = own[position]._replace(op=lifted[0])

    def rebuild(node: FrozenApply, inputs: tuple[Node, ...]) -> FrozenApply:
        op, more = inner.get(node.op, (node.op, ()))
        return FrozenApply(op, (*inputs, *more), node.types, node.occurrence)

    if inner:
        graph = graph.replace({}, rebuild=rebuild)
    if not (constants := [c for c in graph.constants if _is_data(c)]):
        return None
    state = dict(record.state)
    if record.cls is Scan:
        info = state["info"]
        state["info"] = dataclasses.replace(info, n_non_seqs=info.n_non_seqs + len(constants))
        state["n_outer_inputs"] += len(constants)
    else:
        state["input_types"] = [*state["input_types"], *(type_in(c.type) for c in constants)]
    # Only leaves have changed, so the nodes still line up with their labels.
    labels = labels and labels._replace(nodes=tuple(own or ()))
    return OpRecord(record.cls, state, Body(as_inputs(graph, constants), labels)), constants


def lift_all(fgraph: FunctionGraph) -> None:
    """Lift the data out of each op of a graph, in place."""
    for node in [n for n in fgraph.apply_nodes if stock_class(type(n.op)) in (OpFromGraph, Scan)]:
        if lifted := lift_data(describe(node.op).recipe):
            inputs = [*node.inputs, *map(new_constant, lifted[1])]
            new = Apply(revive(lifted[0]), inputs, [output.clone() for output in node.outputs])
            fgraph.replace_all(zip(node.outputs, new.outputs, strict=True), reason="lift_data")
