"""Ops whose inner graph can take its parameters as further inputs."""

from __future__ import annotations

import dataclasses

from pytensor.compile.builders import OpFromGraph
from pytensor.scan.op import Scan
from pytensor.tensor.optimize import ScipyWrapperOp

from pytensor_compat.conversion.model import Body, OpRecord
from pytensor_compat.conversion.op_state import OVERRIDES
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.upstream.rewriting import FIXED_INPUTS


def takes_more_inputs(record: OpRecord) -> bool:
    """Subclasses, overrides and connection patterns all count on the inputs that there are."""
    if record.body is None or record.body.graph.scheduled:
        return False
    if record.cls not in (OpFromGraph, Scan) and not issubclass(record.cls, ScipyWrapperOp):
        return False
    return not any(record.state.get(name) for name in (*OVERRIDES, *FIXED_INPUTS))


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
