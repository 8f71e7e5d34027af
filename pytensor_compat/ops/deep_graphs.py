"""Deep graphs of ordinary nodes, where PyTensor or ``pickle`` would recurse through them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence

from pytensor.graph.basic import Apply, Variable
from pytensor.scalar.basic import Composite

from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.patching import P, R, Replacement
from pytensor_compat.upstream.lines import FunctionMaker

State = dict[str, object]
_SHALLOW = 100
_DEEPEST = 1_000_000


def with_room_to_recurse(stock: Callable[P, R]) -> Callable[P, R]:
    """Before 3.1, cloning recurses. It does so in pure Python, which needs no C stack."""

    @functools.wraps(stock)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            return stock(*arguments, **keywords)
        except RecursionError:
            limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _DEEPEST))
        try:
            return stock(*arguments, **keywords)
        finally:
            sys.setrecursionlimit(limit)

    return wrapper


class _InOrder:
    """Pickles nodes inputs first, so that each finds its inputs in the pickler's memo."""

    def __init__(self, nodes: list[Apply]) -> None:
        self.nodes = nodes

    def __reduce__(self) -> tuple[object, ...]:
        return len, (self.nodes,)


def nodes_first(outputs_of: Callable[[R], Sequence[Variable]]) -> Replacement:
    """A replacement for ``__getstate__``. Stock PyTensor can load what it writes."""

    def replacement(stock: Callable[[R], State]) -> Callable[[R], State]:
        def __getstate__(self: R) -> State:
            state = {k: v for k, v in stock(self).items() if k != "_nodes_in_order"}
            nodes = node_order(outputs_of(self), {})
            return {"_nodes_in_order": _InOrder(nodes), **state} if len(nodes) > _SHALLOW else state

        return __getstate__

    return replacement


def scalar_outputs(op: Composite) -> Sequence[Variable]:
    return op.outputs


def maker_outputs(maker: FunctionMaker) -> list[Variable]:
    """A function's graph, before and after rewriting."""
    updates = [given.update for given in maker.inputs if given.update is not None]
    return [*(output.variable for output in maker.outputs), *updates, *maker.fgraph.outputs]
