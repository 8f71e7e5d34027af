"""A Scan over constants is run on every call, where one run while compiling would do."""

from __future__ import annotations

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.scan.op import Scan

from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.evaluation import can_evaluate, closed_variables, evaluate


@node_rewriter([Scan])
def fold_constant_loop(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    """Run a loop over constants once, now. Stock stops at its buffer, which is never folded."""
    order = node_order(node.outputs, {})
    if node.outputs[0] not in closed_variables(order, (), lambda n: can_evaluate(fgraph, n)):
        return None
    used = [output for output in node.outputs if fgraph.clients[output]]
    return dict(zip(used, evaluate(used), strict=True))
