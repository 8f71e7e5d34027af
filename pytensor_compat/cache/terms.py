"""A log density as a sum of terms, most of which an edit of the model leaves alone."""

from __future__ import annotations

from collections.abc import Sequence

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.matching import scalar_op_of


def total(terms: Sequence[Variable]) -> Variable:
    return pt.add(*terms) if len(terms) > 1 else terms[0]


def _costly_nodes(term: Variable) -> set[Apply]:
    varying: set[Variable] = set()
    costly = set()
    for node in node_order([term], {}):
        if any(v in varying or not (v.owner or isinstance(v, Constant)) for v in node.inputs):
            varying.update(node.outputs)
            if not isinstance(node.op, Elemwise | DimShuffle):
                costly.add(node)
    return costly


def terms_of(cost: Variable) -> list[Variable]:
    """The summands. Those that share more than elementwise work stay together.

    Apart, each would carry its own gradient back through a shared Cholesky factor or Scan.
    """
    if not isinstance(scalar_op_of(cost), ps.Add) or cost.type.ndim:
        return [cost]
    if any(term.type != cost.type for term in cost.owner.inputs):
        return [cost]
    groups: list[tuple[set[Apply], list[Variable]]] = []
    for term in cost.owner.inputs:
        nodes, members = _costly_nodes(term), [term]
        for group in [group for group in groups if not nodes.isdisjoint(group[0])]:
            groups.remove(group)
            nodes, members = nodes | group[0], [*group[1], *members]
        groups.append((nodes, members))
    return [total(members) for _, members in groups]
