"""Copies of an op with another body."""

from __future__ import annotations

from collections.abc import Callable

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op
from pytensor.scalar.basic import ScalarOp
from pytensor.scan.op import Scan

from pytensor_compat.conversion.describing import describe, holds_graph
from pytensor_compat.conversion.model import Body, OpRecord
from pytensor_compat.conversion.nesting import is_its_graph
from pytensor_compat.conversion.thawing import revive


def with_body(op: Op, body: Body, **changes: object) -> Op:
    """A copy of ``op`` that holds ``body``, with ``changes`` made to its attributes."""
    record = describe(op).recipe
    return revive(OpRecord(record.cls, {**record.state, **changes}, body))


def map_bodies(op: Op, edit: Callable[[Body], Body | None]) -> Op:
    """Edit the tensor graphs that an op holds or wraps. If none changes, return ``op``."""

    def edited(record: object) -> object:
        if not isinstance(record, OpRecord) or issubclass(record.cls, ScalarOp):
            return record
        if issubclass(record.cls, OpFromGraph | Scan) and not is_its_graph(record):
            return record
        state = {name: edited(value) for name, value in record.state.items()}
        body = record.body and (edit(record.body) or record.body)
        if body is record.body and all(state[name] is v for name, v in record.state.items()):
            return record
        return OpRecord(record.cls, state, body)

    if not holds_graph(op):
        return op
    before = describe(op).recipe
    after = edited(before)
    return revive(after) if isinstance(after, OpRecord) and after is not before else op
