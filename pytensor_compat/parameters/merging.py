"""Merging the nodes that stock would, had it seen their parameters as constants."""

from __future__ import annotations

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from frozen_graph.nodes import Node
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.matching import op_of
from pytensor_compat.parameters.trace import REASON, Parameter, Trace, is_single, parameter_of
from pytensor_compat.parameters.values import is_dense


def _unpadded(variable: Variable) -> Variable:
    while isinstance(op_of(variable), DimShuffle):
        variable = variable.owner.inputs[0]
    return variable


def _numbers_in(operands: Sequence[Variable]) -> list[Node]:
    return [p.formula for v in operands if (p := parameter_of(v)) and is_single(v)]


def _place_holder(variable: Variable, any_rank: bool) -> object:
    is_number = isinstance(variable, Constant) or parameter_of(variable)
    if not (is_number and is_dense(variable.type) and is_single(variable)):
        return variable
    type_ = variable.type.dtype if any_rank else variable.type
    return (type_, variable.data.tobytes()) if isinstance(variable, Constant) else type_


def merge(fgraph: FunctionGraph, trace: Trace, across_ranks: bool = False) -> None:
    """Merge nodes that differ only in parameters, if those are equal.

    Equality is asked of no others, so it is no part of the key that two priors have one scale.

    ``across_ranks`` also takes ``exp(s[None])`` for ``exp(s)[None]``. A term that is simplified
    alone gets the first where the whole model gets the second, and all that follows is then
    computed twice. It can hide a pattern from rewrites, so it comes after stabilizing.
    """
    alike: dict[object, list[tuple[list[Variable], list[Node]]]] = {}
    for node in node_order(fgraph.outputs, {}):
        op, outputs = node.op, node.outputs
        if type(op) is Parameter and outputs[0] is not op.variable:  # A rewrite has cloned it.
            fgraph.replace(outputs[0], op.variable, reason=REASON)
        if not node.inputs or op.destroy_map:
            continue
        any_rank = across_ranks and type(op) is Elemwise and is_single(outputs[0])
        operands = [_unpadded(v) for v in node.inputs] if any_rank else node.inputs
        signature = (op, any_rank, *(_place_holder(v, any_rank) for v in operands))
        peers, numbers = alike.setdefault(signature, []), _numbers_in(operands)
        twins = peers[0][0] if peers else None
        if peers and numbers != peers[0][1]:
            group = trace.groups.setdefault(signature, len(trace.groups))
            asked = [*(theirs for _, theirs in peers), numbers]
            places = [trace.ask("first_equal", *formulas, group=group) for formulas in asked]
            twins = [*(theirs for theirs, _ in peers), None][places.index(places[-1])]
        if twins and any_rank:
            twins = [pt.as_tensor(v).dimshuffle(["x"] * outputs[0].type.ndim) for v in twins]
        if twins and [v.type for v in twins] == [v.type for v in outputs]:
            fgraph.replace_all(zip(outputs, twins, strict=True), reason=REASON)
        else:
            peers.append((outputs, numbers))
