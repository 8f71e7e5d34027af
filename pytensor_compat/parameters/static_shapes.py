"""Forget static lengths in a frozen graph, at every depth. The graph computes what it did."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from pytensor.scalar.basic import Composite
from pytensor.tensor.type import TensorType

from frozen_graph.nodes import FrozenApply, FrozenInput, Node
from frozen_graph.payload import Payload
from frozen_graph.traversal import first_free
from pytensor_compat.conversion.describing import record_payload
from pytensor_compat.conversion.model import Body, OpRecord
from pytensor_compat.conversion.payloads import type_payload


class Eraser:
    """``forgets(type, length)`` says which lengths go. It must keep 1, which broadcasts."""

    def __init__(self, forgets: Callable[[TensorType, int], bool]) -> None:
        self._forgets = forgets
        self._ops: weakref.WeakKeyDictionary[Payload, Payload | None] = weakref.WeakKeyDictionary()

    def _type(self, type_: Any) -> Any:
        if type(type_) is not TensorType:
            return type_
        shape = tuple([None if n is None or self._forgets(type_, n) else n for n in type_.shape])
        return type_ if shape == type_.shape else TensorType(type_.dtype, shape)

    def _type_payload(self, type_: Payload) -> Payload:
        before, hints = type_.value.thing
        return type_ if (after := self._type(before)) is before else type_payload(after, hints)

    def _record(self, record: Any) -> Any:
        if (
            not isinstance(record, OpRecord)
            or "scalar_op" in record.state
            or record.cls is Composite
        ):
            return record
        state = {name: self._record(value) for name, value in record.state.items()}
        for name in {"input_types", "output_types"}.intersection(state):
            state[name] = type(state[name])(map(self._type, state[name]))
        return OpRecord(record.cls, state, record.body and self.body(record.body))

    def _op(self, op: Payload) -> Payload:
        if not op.graphs:
            return op
        if op not in self._ops:
            erased = record_payload(self._record(op.value.thing))
            self._ops[op] = None if erased is op else erased  # A value must not hold its key.
        return self._ops[op] or op

    def body(self, body: Body) -> Body:
        """The erased body. Each node keeps its place, and so its label."""
        graph, labels = body.graph, body.labels
        inputs = [FrozenInput(i.index, self._type_payload(i.type)) for i in graph.inputs]
        erased: dict[Payload, Payload] = {}
        taken: set[Node] = set()

        def rebuild(node: FrozenApply, operands: tuple[Node, ...]) -> FrozenApply:
            types = [
                erased.get(type_) or erased.setdefault(type_, self._type_payload(type_))
                for type_ in node.types
            ]
            # Two nodes that differed only in a length must not become one buffer.
            new = first_free(
                FrozenApply(self._op(node.op), operands, types, node.occurrence), taken
            )
            taken.add(new)
            return new

        if labels:
            nodes = [
                label if self._op(node.op) is node.op else label._replace(op=self._record(label.op))
                for node, label in zip(graph.nodes, labels.nodes, strict=True)
            ]
            labels = labels._replace(nodes=tuple(nodes))
        renamed: dict[Node, Node] = dict(zip(graph.inputs, inputs, strict=True))
        return Body(graph.replace(renamed, inputs=inputs, rebuild=rebuild), labels)
