"""Deep graphs of ordinary nodes, where PyTensor or ``pickle`` would recurse through them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph.basic import Variable

from pytensor_compat.conversion.freezing import node_order

_SHALLOW = 100
_DEEPEST = 1_000_000


def with_room_to_recurse(stock: Any) -> Any:
    """Before 3.1, cloning recurses. It does so in pure Python, which needs no C stack."""

    @functools.wraps(stock)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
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

    def __init__(self, nodes: list[Any]) -> None:
        self.nodes = nodes

    def __reduce__(self) -> tuple[Any, ...]:
        return len, (self.nodes,)


def nodes_first(outputs_of: Callable[[Any], Sequence[Variable]]) -> Callable[[Any], Any]:
    """A replacement for ``__getstate__``. Stock PyTensor can load what it writes."""

    def replacement(stock: Any) -> Any:
        def __getstate__(self: Any) -> dict[str, Any]:
            state = {k: v for k, v in stock(self).items() if k != "_nodes_in_order"}
            nodes = node_order(outputs_of(self), {})
            return {"_nodes_in_order": _InOrder(nodes), **state} if len(nodes) > _SHALLOW else state

        return __getstate__

    return replacement


def maker_outputs(maker: Any) -> list[Variable]:
    """A function's graph, before and after rewriting."""
    updates = [given.update for given in maker.inputs if given.update is not None]
    return [*(output.variable for output in maker.outputs), *updates, *maker.fgraph.outputs]
