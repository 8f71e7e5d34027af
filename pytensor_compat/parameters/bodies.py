"""Inner graphs: which can take their parameters as further inputs, and which need lengths."""

from __future__ import annotations

import dataclasses

from pytensor.compile.builders import OpFromGraph
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.optimize import ScipyWrapperOp
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import Subtensor

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, Node
from pytensor_compat.conversion.model import Body, OpRecord
from pytensor_compat.conversion.nesting import class_of, nested_ops
from pytensor_compat.conversion.op_state import OVERRIDES
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.parameters.lengths import static_shape
from pytensor_compat.upstream import lines
from pytensor_compat.upstream.rewriting import FIXED_INPUTS


def _holds_any_formula(record: OpRecord) -> bool:
    return record.cls in (OpFromGraph, Scan) or issubclass(record.cls, ScipyWrapperOp)


def takes_more_inputs(record: OpRecord) -> bool:
    """Subclasses, overrides and connection patterns all count on the inputs that there are."""
    if record.body is None or record.body.graph.scheduled or not _holds_any_formula(record):
        return False
    return not any(record.state.get(name) for name in (*OVERRIDES, *FIXED_INPUTS))


def _class(node: Node) -> type:
    return class_of(node.op.value.thing) if isinstance(node, FrozenApply) else type(None)


def _rearranges(node: Node) -> bool:
    if _class(node) is Subtensor:
        return any(isinstance(index, slice) for index in node.op.value.thing.idx_list)  # type: ignore[attr-defined]
    return issubclass(_class(node), (Reshape, *lines.ARRAY_READS))


def _parts_two_formulas(operand: Node) -> bool:
    has_length = False
    while _rearranges(operand) or _class(operand) is DimShuffle:
        moved, operand = _rearranges(operand), operand.inputs[0]
        has_length |= moved and any(n and n > 1 for n in static_shape(operand))
    return has_length and _class(operand) is Elemwise


def need_lengths(graph: FrozenFunctionGraph) -> bool:
    """Whether an inner graph slices, indexes or reshapes between two elementwise ops.

    With its lengths, stock may find the ``log(exp(x))`` in ``log(exp(x)[index])``. We cannot:
    no parameter stands for the length of an inner graph's input.
    """
    return any(
        _parts_two_formulas(operand)
        for op in nested_ops(graph)
        if isinstance(op, OpRecord) and op.body is not None and _holds_any_formula(op)
        for node in op.body.graph.nodes
        if _class(node) is Elemwise
        for operand in node.inputs
    )


def passed_through(record: OpRecord) -> int:
    """How many of an op's last inputs its inner graph gets as they are."""
    assert record.body is not None
    if record.cls is Scan:
        return record.state["info"].n_non_seqs
    return len(record.body.graph.inputs) - (record.cls is not OpFromGraph)


def with_body(record: OpRecord, body: Body) -> OpRecord:
    """The op with a body that differs in its types, or in the inputs that are passed through."""
    assert record.body is not None
    graph, state = body.graph, dict(record.state)
    if record.cls is Scan and (more := len(graph.inputs) - len(record.body.graph.inputs)):
        info = state["info"]
        state["info"] = dataclasses.replace(info, n_non_seqs=info.n_non_seqs + more)
        state["n_outer_inputs"] += more
    if issubclass(record.cls, OpFromGraph):
        own = len(graph.inputs) - len(record.body.graph.inputs) + len(state["input_types"])
        state["input_types"] = [type_in(given.type) for given in graph.inputs[:own]]
        state["output_types"] = [type_in(output.type) for output in graph.outputs]  # type: ignore[attr-defined]
    return OpRecord(record.cls, state, body)
