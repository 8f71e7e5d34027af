"""Ops that hold a graph, with a body that takes its parameters as further inputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.scan.op import Scan

from frozen_graph.graph import FrozenFunctionGraph, assemble
from frozen_graph.nodes import FrozenInput, Node, type_of
from frozen_graph.payload import Payload
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.model import Body, OpRecord
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.conversion.provenance import package_of
from pytensor_compat.ops.holding import REWRITTEN
from pytensor_compat.parameters.lengths import without_lengths
from pytensor_compat.upstream import lines, numba_backend
from pytensor_compat.upstream.attributes import CONNECTION_PATTERN


def compiles_to_body(cls: type) -> bool:
    """Whether Numba's code for a class of ops is that of the inner graph."""
    if not issubclass(cls, OpFromGraph | Scan) or issubclass(cls, lines.LOWERED_OPS):
        return False
    handlers = numba_backend.handlers_of(cls)
    return all(package_of(handler) in ("pytensor", "pytensor_compat") for handler in handlers)


@functools.cache
def _plain_state() -> Mapping[str, object]:
    x = pt.dscalar()
    return describe(OpFromGraph([x], [-x])).recipe.state


def _types(nodes: Sequence[Node]) -> list[object]:
    return [type_in(type_of(node)) for node in nodes]


def with_graph(record: OpRecord, graph: FrozenFunctionGraph) -> OpRecord:
    """The op for a body that has other types, and may have more inputs at the end."""
    assert record.body is not None
    cls, state = record.cls, dict(record.state)
    if issubclass(cls, Scan):
        more, info = len(graph.inputs) - len(record.body.graph.inputs), state["info"]
        state["info"] = dataclasses.replace(info, n_non_seqs=info.n_non_seqs + more)
        state["n_outer_inputs"] += more
        state["output_types"] = [without_lengths(type_) for type_ in state["output_types"]]
        state.pop(CONNECTION_PATTERN, None)
        return OpRecord(cls, state, Body(graph))
    if compiles_to_body(cls):  # A subclass and its gradients mean nothing to machine code.
        kept = {name: state[name] for name in ("destroy_map", REWRITTEN) if name in state}
        cls, state = OpFromGraph, {**_plain_state(), **kept}
    state.update(input_types=_types(graph.inputs), output_types=_types(graph.outputs))
    return OpRecord(cls, state, Body(graph))


def with_unused_inputs(record: OpRecord, types: Sequence[Payload]) -> OpRecord:
    """An OpFromGraph that ignores further inputs, as a branch ignores the other's parameters."""
    assert record.body is not None
    graph = record.body.graph
    more = [FrozenInput(at, type_) for at, type_ in enumerate(types, len(graph.inputs))]
    padded = assemble([*graph.inputs, *more], graph.outputs, graph.nodes, graph.scheduled)
    return with_graph(record, padded)


def with_core_op(blockwise: OpRecord, core: OpRecord, ranks: Sequence[int]) -> OpRecord:
    """A Blockwise whose core op takes further inputs, with these numbers of dimensions."""
    state = {**blockwise.state, "core_op": core}
    more = [tuple(f"p{at}_{axis}" for axis in range(rank)) for at, rank in enumerate(ranks)]
    state["inputs_sig"] = type(state["inputs_sig"])([*state["inputs_sig"], *more])
    spelled = "".join(f",({','.join(names)})" for names in more)
    state["signature"] = state["signature"].replace("->", f"{spelled}->")
    return OpRecord(blockwise.cls, state)


def with_last_inputs_at(graph: FrozenFunctionGraph, count: int, at: int) -> FrozenFunctionGraph:
    """The graph with its last ``count`` inputs moved forward."""
    first = len(graph.inputs) - count
    order = [*graph.inputs[:at], *graph.inputs[first:], *graph.inputs[at:first]]
    inputs = [FrozenInput(position, given.type) for position, given in enumerate(order)]
    return graph.replace(dict(zip(order, inputs, strict=True)), inputs=inputs)
