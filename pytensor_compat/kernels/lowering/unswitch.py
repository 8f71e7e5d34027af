"""The second pass: a total need not wait for a condition on all rows.

PyMC checks parameters as in ``sum(switch(all(p >= 0), log(p), -inf))``, which takes one loop for
the check and one for the sum. Here the sum is taken for both outcomes, in the loop that checks,
and the condition then picks one.
"""

from __future__ import annotations

from collections.abc import Sequence

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, Node
from frozen_graph.traversal import ancestry, copy_paths, postorder, same_op
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.body import dtype_of, op_of
from pytensor_compat.kernels.lowering.fuse import depths_of


def _for_both(total: FrozenApply, condition: Node, cells: Sequence[Node]) -> FrozenApply | None:
    """None unless all that follows the condition is cheap, and cannot raise."""
    following = {condition}
    for cell in cells:
        if not following.isdisjoint(cell.inputs):
            if not body.is_cheap(cell) or isinstance(op_of(cell), body.Load | body.Checked):
                return None
            following.add(cell)
    kept = {
        given: given for node in (*cells, total) for given in node.inputs if given not in following
    }
    outcomes = (
        copy_paths([total], {**kept, condition: body.constant(holds, "bool")}, same_op, False)[
            total
        ]
        for holds in (True, False)
    )
    number = body.Cast()([condition], body.INDEX_TYPE)
    return body.IfEqual()([number, body.index(1), *outcomes], total.type)


def unswitched(graph: FrozenFunctionGraph) -> FrozenFunctionGraph:
    nodes = ancestry(graph.outputs)
    axes, (depths, domains) = body.axes_of(nodes), depths_of(nodes)
    conditions: dict[Node, Node] = {}
    for total, domain in domains.items():
        if isinstance(op_of(total), body.Total) and domain in depths[total.inputs[0]]:
            used = postorder(total.inputs[:1], lambda node: node.inputs if axes[node] else ())
            late = [node for node in used if not axes[node] and domain in depths[node]]
            if len(late) == 1 and body.is_number(late[0]) and dtype_of(late[0]) == "bool":
                conditions[total] = late[0]
    if not conditions:
        return graph
    varying: set[Node] = set()
    new: dict[Node, Node] = {}

    def rebuild(node: FrozenApply, inputs: tuple[Node, ...]) -> FrozenApply:
        rebuilt = same_op(node, inputs)
        if node in conditions:
            cells = postorder(inputs[:1], lambda own: own.inputs if own in varying else ())
            condition = new.get(conditions[node], conditions[node])
            rebuilt = _for_both(rebuilt, condition, [c for c in cells if c in varying]) or rebuilt
        new.update(zip(node.outputs, rebuilt.outputs, strict=True))
        varying.update([rebuilt, *rebuilt.outputs] if axes[node] else ())
        return rebuilt

    return graph.replace({}, rebuild=rebuild)
