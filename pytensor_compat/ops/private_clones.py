"""Private clones for the backends that rewrite an op's graph in place while they link it.

The swap happens in each backend's dispatch function, which every depth of nesting goes
through, as does PyMC's own route to JAX. A compiled function thus holds only frozen ops.
"""

from __future__ import annotations

from collections.abc import Callable

from pytensor.graph.op import Op

from pytensor_compat.ops.holding import holds_frozen, private_clone


def on_private_clone(stock: Callable[..., object]) -> Callable[..., object]:
    """Wrap a backend's handler for an op that holds a graph."""
    stock = getattr(stock, "_stock", stock)

    def handler(op: Op, *arguments: object, **keywords: object) -> object:
        return stock(private_clone(op) if holds_frozen(type(op)) else op, *arguments, **keywords)

    handler._stock = stock  # type: ignore[attr-defined]
    return handler
