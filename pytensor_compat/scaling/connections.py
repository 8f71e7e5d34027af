"""``grad`` works out a node's whole connection pattern again for each of the node's inputs."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from pytensor.graph.basic import Apply

Pattern = list[list[bool]]
_known = contextvars.ContextVar[dict[Apply, Pattern] | None]("patterns", default=None)


@contextlib.contextmanager
def keeping_patterns() -> Iterator[None]:
    """A block in which no node changes."""
    reset = _known.set({})
    try:
        yield
    finally:
        _known.reset(reset)


def once_for_each_node(stock: Callable[[Apply], Pattern]) -> Callable[[Apply], Pattern]:
    def pattern(node: Apply) -> Pattern:
        if (known := _known.get()) is None:
            return stock(node)
        if node not in known:
            known[node] = stock(node)
        return known[node]

    return pattern
