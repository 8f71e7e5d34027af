"""Move the data that an inner graph closes over to the inputs of its op."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.scalar.basic import ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenInput, Node, type_of
from frozen_graph.traversal import Rebuild, postorder, same_op
from pytensor_compat.conversion.describing import describe, record_payload, stock_class
from pytensor_compat.conversion.model import Body, Mark, NodeLabel, OpRecord
from pytensor_compat.conversion.op_state import OVERRIDES
from pytensor_compat.conversion.payloads import ArrayData, type_in
from pytensor_compat.conversion.thawing import instantiate, revive
from pytensor_compat.parameters.policy import holds_data

Lifted = tuple[OpRecord, list[Any]]


def as_inputs(
    graph: FrozenFunctionGraph,
    values: Sequence[Node],
    position: int | None = None,
    rebuild: Rebuild = same_op,
) -> FrozenFunctionGraph:
    """The graph with some of its values as further inputs, at ``position`` or at the end."""
    position = len(graph.inputs) if position is None else position
    sources = [*graph.inputs[:position], *values, *graph.inputs[position:]]
    inputs = [FrozenInput(index, type_of(source)) for index, source in enumerate(sources)]
    return graph.replace(dict(zip(sources, inputs, strict=True)), inputs=inputs, rebuild=rebuild)


class Policy(NamedTuple):
    """Which ops give up which constants, and whether the work on those goes with them.

    Stock folds the work on data alone inside a body. Once the data are inputs it cannot, so
    before rewriting, that work has to move out too.
    """

    classes: tuple[type, ...]
    wants: Callable[[np.ndarray], bool]
    with_work: bool


DATA = Policy((OpFromGraph, Scan), lambda array: holds_data(array, computed=False), with_work=True)


def _takes_more_inputs(record: Any, policy: Policy) -> bool:
    # Other subclasses, overrides and patterns all count on the inputs that there are.
    if not isinstance(record, OpRecord) or record.cls not in policy.classes:
        return False
    fixed = (*OVERRIDES, "_connection_pattern", "shared_inputs")
    return not any(record.state.get(name) for name in fixed)


def _data_in(graph: FrozenFunctionGraph, policy: Policy) -> list[Node]:
    """The data that a graph uses, or the results of what it does to them alone."""
    arrays = {c: c.data.value.thing for c in graph.constants}
    data: set[Node] = {
        c
        for c, held in arrays.items()
        if isinstance(held, ArrayData) and policy.wants(held.array())
    }
    if not data:
        return []
    closed: set[Node] = set(graph.constants)
    for node in graph.nodes if policy.with_work and not graph.scheduled else ():
        if closed.issuperset(node.inputs) and all(
            isinstance(type_in(type_), TensorType | ScalarType) for type_ in node.types
        ):
            closed.update((node, *node.outputs))
            if not data.isdisjoint(node.inputs):
                data.update((node, *node.outputs))
    # An op's inputs are tensors, so a scalar stays inside with the node that makes it.
    movable = {v for v in data if not isinstance(v, FrozenApply) or len(v.types) == 1}
    movable = {v for v in movable if isinstance(type_in(type_of(v)), TensorType)}
    reached = postorder(graph.outputs, lambda node: () if node in movable else node.inputs)
    return [node for node in reached if node in movable]


def lift_data(record: Any, policy: Policy) -> Lifted | None:
    """A record that takes its data as last inputs, and those data; None if it has none."""
    if not _takes_more_inputs(record, policy):
        return None
    graph, labels = record.body.graph, record.body.labels
    label_of = dict(zip(graph.nodes, labels.nodes, strict=True)) if labels else {}
    inner: dict[FrozenApply, tuple[Any, list[Node]]] = {}
    for node in graph.nodes:
        if lifted := lift_data(label_of[node].op if labels else node.op.value.thing, policy):
            inner[node] = record_payload(lifted[0]), lifted[1]
            if labels:
                label_of[node] = label_of[node]._replace(op=lifted[0])

    def rebuild(node: FrozenApply, inputs: tuple[Node, ...]) -> FrozenApply:
        op, more = inner.pop(node, (node.op, ()))
        new = FrozenApply(op, (*inputs, *more), node.types, node.occurrence)
        if node in label_of:
            label_of[new] = label_of[node]
        return new

    if inner:
        graph = graph.replace({}, rebuild=rebuild)
    if not (values := _data_in(graph, policy)):
        return None
    graph, state = as_inputs(graph, values, rebuild=rebuild), dict(record.state)
    if record.cls is Scan:
        info = state["info"]
        state["info"] = dataclasses.replace(info, n_non_seqs=info.n_non_seqs + len(values))
        state["n_outer_inputs"] += len(values)
    else:
        state["input_types"] = [*state["input_types"], *(type_in(type_of(v)) for v in values)]
    if labels:
        blank = [NodeLabel(None, (), (Mark(None, {}),) * len(node.types)) for node in graph.nodes]
        labels = labels._replace(nodes=tuple(map(label_of.get, graph.nodes, blank)))
    return OpRecord(record.cls, state, Body(graph, labels)), values


def lift_all(fgraph: FunctionGraph) -> None:
    """Lift the data out of each op of a graph, in place."""
    for node in [n for n in fgraph.apply_nodes if stock_class(type(n.op)) in DATA.classes]:
        if lifted := lift_data(describe(node.op).recipe, DATA):
            inputs = [*node.inputs, *instantiate(FrozenFunctionGraph([], lifted[1]), []).outputs]
            new = Apply(revive(lifted[0]), inputs, [output.clone() for output in node.outputs])
            fgraph.replace_all(zip(node.outputs, new.outputs, strict=True), reason="lift_data")
