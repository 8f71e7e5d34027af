"""Why a lookup missed: how it differs from an earlier compile of the same model or function."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from pytensor.graph.basic import Variable

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node
from frozen_graph.traversal import ancestry
from pytensor_compat.cache import memory, origin, report
from pytensor_compat.cache.key import Key

_KEPT = 8
# The other ingredients speak of places in a graph, so they say nothing when the graph is another.
_EVERYWHERE = ("config", "machine", "mode", "options", "rewrites", "versions")


class _Sketch(NamedTuple):
    """What is kept of a past key. It holds checksums only, and none of the user's names or values.

    ``variables`` maps each name to its definition: a model's variables, or a function's inputs.
    """

    digest: str
    parts: dict[str, dict[str, int]]
    contents: frozenset[bytes]
    variables: dict[int, int]
    instance: str


def _checksum(name: object) -> int:
    return zlib.crc32(repr(name).encode())


def _contents(graph: FrozenFunctionGraph) -> dict[bytes, Node]:
    """The ops, constants and inputs of a graph, apart from how they are connected."""
    found: dict[bytes, Node] = {}
    for body in graph.nested():
        for node in ancestry([*body.inputs, *body.outputs]):
            found[(node.op if isinstance(node, FrozenApply) else node).digest[:6]] = node
    return found


def _likeness(new: _Sketch, old: _Sketch) -> float:
    """Above one half if ``old`` is an earlier form of the same model or function."""
    if new.digest == old.digest:
        return 2.0
    if not (new.instance or old.instance):
        same_inputs = new.variables.keys() == old.variables.keys()
        size = max(len(new.contents), len(old.contents), 1)
        return len(new.contents & old.contents) / size if same_inputs else 0.0
    if (new.instance, new.variables) == (old.instance, old.variables):
        return 0.0  # Another function of this very model.
    names = len(new.variables.keys() & old.variables.keys())
    if not (new.instance and old.instance) or 2 * names <= min(
        map(len, (new.variables, old.variables))
    ):
        return 0.0
    return 1 + names / (1 + len(new.variables | old.variables))


def _listed(names: Sequence[str], predicate: str) -> str:
    shown = ", ".join(f"`{name}`" for name in names[:4])
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return f"{shown}{more} {'is' if len(names) == 1 else 'are'} {predicate}"


def _model_edits(definitions: dict[str, int], old: _Sketch) -> Iterator[str]:
    before = {name: old.variables.get(_checksum(name)) for name in definitions}
    if added := [name for name, was in before.items() if was is None]:
        yield _listed(added, "new")
    if changed := [name for name, was in before.items() if was not in (None, definitions[name])]:
        yield _listed(changed, "defined differently")
    if gone := len(old.variables) - len(definitions) + len(added):
        yield "a variable is gone" if gone == 1 else f"{gone} variables are gone"


def _function_edit(graph: FrozenFunctionGraph, inputs: Sequence[Variable], old: _Sketch) -> str:
    for node in (node for short, node in _contents(graph).items() if short not in old.contents):
        match node:
            case FrozenInput() if node.index < len(inputs) and node in graph.inputs:
                given = inputs[node.index]
                return f"the input `{given.name or node.index}` is now a {given.type}"
            case FrozenConstant():
                return f"the constant {' '.join(str(node.data).split())[:60]} is new"
            case FrozenApply():
                return f"the op {str(node.op)[:80]} is new"
    return "the formula is arranged differently, or its data have another type or shape"


def _settings(new: _Sketch, old: _Sketch) -> Iterator[str]:
    for ingredient, parts in new.parts.items():
        before = old.parts.get(ingredient, {})
        changed = [name for name in {**parts, **before} if parts.get(name) != before.get(name)]
        if new.digest != old.digest:
            changed = [name for name in changed if ingredient in _EVERYWHERE and name != "purpose"]
        if changed:
            more = f" and {len(changed) - 3} more" if len(changed) > 3 else ""
            yield f"a change in {ingredient} ({', '.join(changed[:3])}{more})"


def _past(slot: str) -> list[_Sketch]:
    past = memory.entries.get(slot) or memory.load(slot)
    return past or []


def explain_miss(
    kind: str, key: Key, graph: FrozenFunctionGraph, on_disk: bool, inputs: Sequence[Variable] = ()
) -> str:
    """Say why ``key`` missed, and note it for the misses to come."""
    record = report.current() or report.Record("")
    where, kind = (
        record.origin,
        f"{kind.partition(' ')[0]} {0 if record.origin.model else len(graph.outputs)}",
    )
    if kind in record.causes:
        return record.causes[kind]
    definitions = origin.definitions(where)
    variables = definitions or dict.fromkeys((str(given.name) for given in inputs), 0)
    new = _Sketch(
        graph.digest,
        key.checksums(),
        frozenset(() if definitions else _contents(graph)),
        {_checksum(name): value for name, value in variables.items()},
        where.instance if definitions else "",
    )
    # Only what one script compiles for one purpose is ever compared.
    slot = repr((kind, where.script, where.callers, where.purpose, _Sketch._fields))
    slot = f"{sha256(slot.encode()).hexdigest()}.keys"
    past = _past(slot)
    old = max(past, key=lambda old: _likeness(new, old), default=None)
    if old is None or _likeness(new, old) <= 0.5:
        reason = f"first time for this {'model' if definitions else 'function'}"
        reason += "" if memory.store else ", and there is no cache folder"
    else:
        edits = list(_model_edits(definitions, old)) if definitions else []
        if new.digest != old.digest and not definitions:
            edits.append(_function_edit(graph, inputs, old))
        reason = "; ".join([*edits, *_settings(new, old)]) or (
            "its entry is gone, or damaged"
            if new.digest == old.digest
            else "the same variables, but with other shapes, types of data or options"
        )
    if definitions:
        record.causes[kind] = reason
    # The table of rewrites is large, and nearly always the same: share it in the pickle.
    for old in past[:1]:
        new.parts.update({k: v for k, v in old.parts.items() if new.parts.get(k) == v})
    past = [new, *past][:_KEPT]
    memory.entries.put(slot, past)
    if on_disk and memory.store is not None:
        memory.store.write(slot, pickle.dumps(past))
    return reason
