"""``scan_push_out_non_seq`` takes every output of a Scan to have one row for each step.

If no step differs from another, it replaces the outputs by ``n_steps`` copies of one value. But a
state also has its initial rows, and a loop with ``until`` may stop sooner.
"""

from __future__ import annotations

from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph

from pytensor_compat.fixes.pushed_out_sums import Rule


def of_plain_outputs_only(stock: Rule) -> Rule:
    """Keep the rewrite away from a Scan that it would replace, unless that is a plain map."""

    def rule(fgraph: FunctionGraph, node: Apply) -> object:
        op = node.op
        if op.info.as_while or op.info.n_nit_sot < len(node.outputs):
            varying = set(op.inner_inputs) - set(op.inner_non_seqs(op.inner_inputs))
            if all(varying.isdisjoint(inner.inputs) for inner in op.fgraph.apply_nodes):
                return None
        return stock(fgraph, node)

    return rule
