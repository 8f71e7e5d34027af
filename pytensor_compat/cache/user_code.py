"""Telling a user's own code, which has to run on every compile, from a released package's."""

from __future__ import annotations

from collections.abc import Collection

from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.op import Op
from pytensor.link.c.op import COp, ExternalCOp

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.nesting import nested_ops
from pytensor_compat.conversion.op_state import OVERRIDES
from pytensor_compat.conversion.provenance import is_released, is_users

_PLAIN = frozenset({Op, COp, ExternalCOp, FromFunctionOp})


class UnkeyableError(Exception):
    """A compile depends on something that no key can stand for, such as a user's own code."""


def needs_stand_ins(graph: FrozenFunctionGraph, users_rewrites: Collection[str]) -> bool:
    """Whether a graph has ops of the user's own. Raises if no stand-in can do for one.

    None can if a rewrite might know the op: by a base class, as the op that another wraps or
    holds, or because the user wrote a rewrite too.
    """
    own = {payload for payload in graph.payloads if is_users(payload)}
    for payload in own:
        thing = payload.value.thing
        known = [cls for cls in type(thing).__mro__ if is_released(cls) and issubclass(cls, Op)]
        plain = isinstance(thing, Op) and _PLAIN.issuperset(known) and not payload.graphs
        if users_rewrites or not plain or graph.scheduled:
            raise UnkeyableError(f"{thing} has your own code, which runs on every compile")
    return bool(own)


def refuse_own_gradients(graph: FrozenFunctionGraph) -> None:
    """Raise if differentiating a graph might call the user's code."""
    records = [op for op in nested_ops(graph) if isinstance(op, OpRecord)]
    overridden = any(record.state.get(name) for record in records for name in OVERRIDES)
    if overridden or any(map(is_users, graph.payloads)):
        raise UnkeyableError("it has a gradient of your own, which is taken on every compile")
