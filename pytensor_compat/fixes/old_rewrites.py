"""Two rewrites of PyTensor 2.38 that give wrong numbers."""

from __future__ import annotations

from collections.abc import Callable

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph

from pytensor_compat.matching import scalar_op_of

Rule = Callable[[FunctionGraph, Apply], object]


def with_full_weights(stock: Rule) -> Rule:
    """Mend the gradient of ``log(softmax(x))``, which sums one weight that stands for all."""

    def rule(fgraph: FunctionGraph, node: Apply) -> object:
        quotient, softmax = node.inputs
        if isinstance(scalar_op_of(quotient), ps.TrueDiv):
            weights, below = quotient.owner.inputs
            if weights.type.broadcastable != quotient.type.broadcastable:
                node = node.op.make_node(pt.second(below, weights) / below, softmax)
        return stock(fgraph, node)

    return rule


def root_of_square(stock: Rule) -> Rule:
    """Mend ``sqrt(sqr(x))``, which stock makes NaN for a negative ``x``."""

    def rule(fgraph: FunctionGraph, node: Apply) -> object:
        result, old = stock(fgraph, node), node.outputs[0]
        if result and isinstance(scalar_op_of(old), ps.Sqrt):
            return [abs(pt.cast(node.inputs[0].owner.inputs[0], old.type.dtype))]
        return result

    return rule
