"""The one traversal and the one path-copying replacement that all else is built on."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from frozen_graph.nodes import FrozenApply, FrozenOutput, Node

T = TypeVar("T", bound=Hashable)
Rebuild = Callable[[FrozenApply, tuple[Node, ...]], FrozenApply]


def postorder(roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> list[T]:
    """List all that is reachable from ``roots``, each once, children first, left to right."""
    order: list[T] = []
    seen: set[T] = set()
    path: list[T] = []
    pending: list[Iterator[T]] = [iter(roots)]
    while pending:
        for item in pending[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                pending.append(iter(children(item)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def ancestry(roots: Iterable[Node]) -> list[Node]:
    """All nodes that ``roots`` depend on, and the roots, in canonical order."""
    return postorder(roots, lambda node: node.inputs)


def same_op(node: FrozenApply, inputs: tuple[Node, ...]) -> FrozenApply:
    """Apply a node's op to other inputs."""
    if inputs == node.inputs:
        return node
    return FrozenApply(node.op, inputs, node.types, node.occurrence)


def copy_paths(
    roots: Iterable[Node], replacements: Mapping[Node, Node], rebuild: Rebuild, distinct: bool
) -> dict[Node, Node]:
    """Map each node that ``roots`` need to its counterpart after simultaneous replacements.

    With ``distinct``, two nodes that were different stay different.
    """
    counterpart = dict(replacements)
    taken: set[Node] = set()
    for node in postorder(roots, lambda n: () if n in replacements else n.inputs):
        if node in replacements:
            continue
        if isinstance(node, FrozenApply):
            new = rebuild(node, tuple([counterpart[i] for i in node.inputs]))
            if distinct:
                new = first_free(new, taken)
                taken.add(new)
            counterpart[node] = new
        elif isinstance(node, FrozenOutput):
            owner = counterpart[node.owner]
            assert isinstance(owner, FrozenApply)
            counterpart[node] = FrozenOutput(owner, node.index)
        else:
            counterpart[node] = node
    return counterpart


def first_free(node: FrozenApply, taken: set[Node] | Mapping[FrozenApply, object]) -> FrozenApply:
    """Return ``node``, or its first later occurrence that is not taken."""
    while node in taken:
        node = FrozenApply(node.op, node.inputs, node.types, node.occurrence + 1)
    return node
