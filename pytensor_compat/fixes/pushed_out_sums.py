"""``scan_push_out_add`` takes a sum in a Scan to have two terms, and drops any others."""

from __future__ import annotations

from collections.abc import Callable

import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor.math import Dot

from pytensor_compat.matching import op_of, scalar_op_of

Rule = Callable[[FunctionGraph, Apply], object]


def _is_long_sum_with_product(update: Variable) -> bool:
    terms = update.owner.inputs if isinstance(scalar_op_of(update), ps.Add) else ()
    return len(terms) > 2 and any(isinstance(op_of(term), Dot) for term in terms)


def of_two_terms_only(stock: Rule) -> Rule:
    """Keep the rewrite away from a Scan in which it could meet a longer sum."""

    def rule(fgraph: FunctionGraph, node: Apply) -> object:
        updates = node.op.inner_sitsot_outs(node.op.inner_outputs)
        return None if any(map(_is_long_sum_with_product, updates)) else stock(fgraph, node)

    return rule
