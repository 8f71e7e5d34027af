"""Why a lookup missed: how its key differs from the nearest one that was seen before."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node
from frozen_graph.traversal import ancestry
from pytensor_compat.cache import memory
from pytensor_compat.cache.key import Key

_KEPT = 6
# These speak of places in the graph, so they say nothing when the graph is another.
_PLACED = ("hidden arguments", "hidden data", "protected inputs", "tags", "updates", "user code")


class Sketch(NamedTuple):
    """What is kept of a past key. It holds checksums only, and none of the user's values."""

    parts: dict[str, dict[str, int]]
    nodes: frozenset[bytes]


def _nodes(graph: FrozenFunctionGraph) -> list[Node]:
    return [node for body in graph.nested() for node in ancestry([*body.inputs, *body.outputs])]


def _first_new(graph: FrozenFunctionGraph, old: Sketch) -> str:
    new = [node for node in _nodes(graph) if node.digest[:6] not in old.nodes]
    for node in new:
        match node:
            case FrozenInput():
                return f"input {node.index} is now {node.type}"
            case FrozenConstant():
                return f"the constant {' '.join(str(node.data).split())[:60]} is new"
            case FrozenApply():
                return f"the op {str(node.op)[:80]} is new, or has other inputs"
    return "other outputs"


def _difference(graph: FrozenFunctionGraph, new: Sketch, old: Sketch) -> str:
    found = []
    for ingredient, parts in new.parts.items():
        before = old.parts.get(ingredient, {})
        changed = [name for name in {**parts, **before} if parts.get(name) != before.get(name)]
        if changed and ingredient == "graph":
            found.append(f"graph ({_first_new(graph, old)})")
        elif changed and not (ingredient in _PLACED and new.parts["graph"] != old.parts["graph"]):
            more = f" and {len(changed) - 3} more" if len(changed) > 3 else ""
            found.append(f"{ingredient} ({'; '.join(changed[:3])}{more})")
    return "differs in " + ", ".join(found) if found else "its entry is gone, or damaged"


def explain_miss(
    kind: str, key: Key, graph: FrozenFunctionGraph, on_disk: bool, inputs: Sequence[object] = ()
) -> str:
    """Say why ``key`` missed, and note it for the misses to come."""
    slot = sha256(f"{kind} {len(graph.outputs)}".encode()).hexdigest() + ".keys"
    past = memory.entries.get(slot) or memory.load(slot, {}) or []
    new = Sketch(key.checksums(), frozenset(node.digest[:6] for node in _nodes(graph)))

    def likeness(old: Sketch) -> tuple[float, int]:
        alike = sum(parts == old.parts.get(name) for name, parts in new.parts.items())
        return len(old.nodes & new.nodes) / (len(old.nodes | new.nodes) or 1), alike

    reason = _difference(graph, new, max(past, key=likeness)) if past else "first of its kind"
    # The table of rewrites is large, and nearly always the same: share it in the pickle.
    for old in past[:1]:
        new.parts.update({k: v for k, v in old.parts.items() if new.parts.get(k) == v})
    past = [new, *past][:_KEPT]
    memory.entries.put(slot, past)
    if on_disk and memory.store is not None:
        memory.store.write(slot, pickle.dumps(past))
    return reason
