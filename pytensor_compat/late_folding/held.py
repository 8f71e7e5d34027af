"""Hold back the folding of a large ``eye``, ``arange`` or ``alloc``."""

from __future__ import annotations

import math
from collections.abc import Callable

from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor.basic import Alloc, ARange, Eye

from pytensor_compat.evaluation import can_evaluate
from pytensor_compat.late_folding.recognition import LARGE

GENERATORS = (Eye, ARange, Alloc)


def hold(fgraph: FunctionGraph) -> None:
    vars(fgraph)["_held_back"] = GENERATORS


def is_held(fgraph: FunctionGraph, node: Apply) -> bool:
    if not isinstance(node.op, getattr(fgraph, "_held_back", ())):
        return False
    values = [given.data for given in node.inputs if isinstance(given, Constant)]
    if len(values) < len(node.inputs):
        return False
    if isinstance(node.op, ARange):
        return (float(values[1]) - float(values[0])) / (float(values[2]) or math.inf) >= LARGE
    return math.prod(map(int, values[:2] if isinstance(node.op, Eye) else values[1:])) >= LARGE


def unless_held(stock: Callable[..., bool]) -> Callable[..., bool]:
    """A replacement for ``do_constant_folding``. It changes nothing for other graphs."""
    return lambda self, fgraph, node: not is_held(fgraph, node) and stock(self, fgraph, node)


def can_evaluate_late(fgraph: FunctionGraph, node: Apply) -> bool:
    return isinstance(node.op, GENERATORS) or can_evaluate(fgraph, node)
