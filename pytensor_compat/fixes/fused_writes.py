"""Before 3.4, the pass that fuses indexed writes into a loop takes on too much.

All writes by one index become sets or increments, as the first one is. An increment that is to
count a repeated index once counts it each time.
"""

from __future__ import annotations

from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import DimShuffle

from pytensor_compat.matching import op_of


def _has_siblings(write: Apply) -> bool:
    """Whether the loop that computes what is written has other results too."""
    value = write.inputs[1]
    while isinstance(op_of(value), DimShuffle):
        value = value.owner.inputs[0]
    return value.owner is not None and len(value.owner.outputs) > 1


def _is_safe(node: Apply) -> bool:
    op = node.op
    if getattr(op, "set_instead_of_inc", False):
        return not _has_siblings(node)
    return not getattr(op, "ignore_duplicates", False)


def of_safe_nodes_only(stock: staticmethod) -> staticmethod:
    """The pass leaves a node alone if it is told of no indices in it."""
    return staticmethod(lambda node, **options: stock(node, **options) if _is_safe(node) else None)
