"""An op's identity: a payload that covers all that changes a value or a gradient."""

from __future__ import annotations

import copy
import weakref
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op, io_connection_pattern
from pytensor.scalar.basic import ScalarInnerGraphOp, ScalarOp
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.payload import Payload
from pytensor_compat.conversion import dispatch, freezing, op_state, overrides
from pytensor_compat.conversion.encoding import Encoder, is_a
from pytensor_compat.conversion.model import Body, Description, Draft, OpRecord
from pytensor_compat.conversion.payloads import intern, type_in
from pytensor_compat.conversion.provenance import package_of
from pytensor_compat.upstream import lines
from pytensor_compat.upstream.attributes import CONNECTION_PATTERN

# The commonest ops, whose other attributes all follow from their __props__.
_COMPLETE_PROPS = (DimShuffle, Elemwise)
_GRAPH_OPS = (*lines.HOLDERS, ScalarInnerGraphOp)


def stock_class(cls: type) -> type:
    """The class that a drop-in stands in for. A user's subclass stands for itself."""
    return vars(cls).get("_stands_for", cls)


def holds_graph(op: Op) -> bool:
    """Whether an op has an inner graph, or wraps an op that does."""
    if is_a(op, *_GRAPH_OPS):
        return "fgraph" in vars(op) or is_a(op, ScalarInnerGraphOp)
    values = op_state.attributes_of(op).values()
    return any(is_a(value, Op) and holds_graph(value) for value in values)


class _Derived:
    """What is slow to work out about an op, kept for as long as the op or its graph lives."""

    def __init__(self) -> None:
        self.patterns = weakref.WeakKeyDictionary[FrozenFunctionGraph, list[list[bool]]]()
        # By id: hashing a scalar op generates its C code on 2.38.
        self._scalar_graphs: dict[int, tuple[weakref.ref[Op], FrozenFunctionGraph]] = {}

    def scalar_graph(self, op: Op) -> FrozenFunctionGraph | None:
        return self._scalar_graphs.get(id(op), (None, None))[1]

    def remember_scalar_graph(self, op: Op, graph: FrozenFunctionGraph) -> None:
        key, forget = id(op), self._scalar_graphs.pop
        self._scalar_graphs[key] = (weakref.ref(op, lambda _: forget(key, None)), graph)


derived = _Derived()


def body_of(op: Op) -> Body | None:
    """The body that an op holds itself, frozen now if need be."""
    if isinstance(op, ScalarInnerGraphOp):
        if (graph := derived.scalar_graph(op)) is None:
            inputs, outputs = op.inputs, op.outputs  # type: ignore[attr-defined]
            graph = freezing.capture(inputs, outputs, labelled=False, merge=True).graph
            derived.remember_scalar_graph(op, graph)
        return Body(graph)
    held = vars(op).get("fgraph") if isinstance(op, lines.HOLDERS) else None
    if held is None or isinstance(held, Body):
        return held
    return freezing.body_from(held.view if isinstance(held, Draft) else held)


@dispatch.describe.register
def describe(op: Op) -> Description:
    if not holds_graph(op):
        return Description(_plain_payload(op), op)
    state = op_state.detach(op_state.attributes_of(op))
    if scalar := isinstance(op, ScalarInnerGraphOp):
        state = {
            name: value for name, value in state.items() if name not in op_state.SCALAR_GRAPH_STATE
        }
    known = {}
    for name, value in state.items():
        if is_a(value, Op) and name not in op_state.OVERRIDES and holds_graph(value):
            known[name], state[name] = describe(value)
    body = body_of(op)
    if body is not None and state.get(CONNECTION_PATTERN) is not None:
        # PyTensor caches the derived pattern in the attribute that holds a user's own.
        if state[CONNECTION_PATTERN] == _derived_pattern(op, body):
            state[CONNECTION_PATTERN] = None
    record = OpRecord(stock_class(type(op)), state, body, [op] if scalar else [])
    return Description(record_payload(record, known, op), record)


def _plain_payload(op: Op) -> Payload:
    encoder, cls = Encoder(), stock_class(type(op))
    ours, props = package_of(cls) == "pytensor", getattr(op, "__props__", None)
    # Stock forgives __props__ that miss some state, so long as two such ops never meet in
    # one graph. Here all graphs meet.
    attributes = {} if cls in _COMPLETE_PROPS else op_state.attributes_of(op)
    state = {k: v for k, v in attributes.items() if k not in op_state.NEVER_IDENTITY}
    if ours and props is not None:
        state = {k: v for k, v in state.items() if k != "name" and not k.startswith("_")}
    state["__props__"] = [getattr(op, name, None) for name in props or ()]
    content = encoder.sequence(b"op", (cls, state, op.destroy_map, op.view_map))
    if not ours and props is None and not isinstance(op, ScalarOp):
        return intern(encoder, content + encoder.opaque(op), lambda: op)
    # The caller may change their own op later, which must not reach other graphs.
    shareable = ours or type(op).__eq__ is object.__eq__ or not encoder.portable
    return intern(encoder, content, lambda: op if shareable else copy.copy(op))


def record_payload(
    record: OpRecord, known: dict[str, Payload] | None = None, op: Op | None = None
) -> Payload:
    """The payload of a record. ``known`` has those of the records in its state, if at hand."""
    encoder, state = Encoder(), _anonymous_state(record)
    identity = {k: v for k, v in state.items() if k not in op_state.NOT_HOLDER_IDENTITY}
    for name, value in record.state.items():
        if isinstance(value, OpRecord):
            identity[name] = (known or {}).get(name) or record_payload(value)
            state[name] = identity[name].value.thing
        elif name in op_state.OVERRIDES and value is not None:
            identity[name] = overrides.encode(encoder, record, name, op)
    for name in getattr(record.cls, "__props__", ()):
        if name in record.state and name not in identity:
            identity[name] = state[name] = record.state[name]
    graph = record.body.graph if record.body else None
    body = Body(graph) if graph else None
    content = encoder.sequence(b"record", (record.cls, identity, graph))
    return intern(encoder, content, lambda: OpRecord(record.cls, state, body, record.built))


def _anonymous_state(record: OpRecord) -> dict[str, Any]:
    """A record's state without all that belongs to one user."""
    state = op_state.detach(record.state)
    if "name" in state and not issubclass(record.cls, ScalarOp):
        state["name"] = op_state.default_name(record.cls)
    if issubclass(record.cls, OpFromGraph) and record.body is not None:
        state["kwargs"] = {**state.get("kwargs", {}), "on_unused_input": "ignore"}
        if state.get("shared_inputs"):
            state["shared_inputs"] = []
            state["input_types"] = [type_in(given.type) for given in record.body.graph.inputs]
    return state


def _derived_pattern(op: Op, body: Body) -> list[list[bool]]:
    if body.graph not in derived.patterns:
        inner = op.fgraph  # type: ignore[attr-defined]
        derived.patterns[body.graph] = io_connection_pattern([*inner.inputs], [*inner.outputs])
    return derived.patterns[body.graph]
