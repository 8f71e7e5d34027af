"""Why a lookup missed: how it differs from an earlier compile of the same model or function."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, Node
from frozen_graph.traversal import ancestry
from pytensor_compat.cache import memory, origin, report
from pytensor_compat.cache.key import Key
from pytensor_compat.cache.report import Cause
from pytensor_compat.conversion.provenance import is_users

_KEPT = 8
#: The ingredients of a key that can be compared between two graphs, and what to do about each.
_SETTINGS = {
    "config": "Keep PyTensor's flags the same between runs.",
    **dict.fromkeys(("machine", "mode", "versions"), ""),
}
_NO_FOLDER = "there is no cache folder", "For later runs to reuse this, use --cache or cache=True."
_GONE = "its entry is gone, or damaged", "If this recurs, see whether `cache info` is at a limit."


class _Compile(NamedTuple):
    """What is kept of a compile. It holds checksums only, and none of the user's names or values.

    ``variables`` maps the name of each of a model's variables to its definition.
    """

    digest: str
    parts: dict[str, dict[str, int]]
    contents: frozenset[bytes]
    variables: dict[int, int]
    instance: str

    def likeness(self, old: _Compile) -> float:
        """Above one half if ``old`` is an earlier form of the same model or function."""
        if self.digest == old.digest:
            return 2.0
        if not (self.instance or old.instance):
            size = max(len(self.contents), len(old.contents), 1)
            return len(self.contents & old.contents) / size
        if (self.instance, self.variables) == (old.instance, old.variables):
            return 0.0  # Another function of this very model.
        names = len(self.variables.keys() & old.variables.keys())
        fewest = min(len(self.variables), len(old.variables))
        is_akin = self.instance and old.instance and 2 * names > fewest
        return 1 + names / (1 + len(self.variables | old.variables)) if is_akin else 0.0


def _checksum(name: object) -> int:
    return zlib.crc32(repr(name).encode())


def _contents(graph: FrozenFunctionGraph) -> dict[bytes, Node]:
    """The ops, constants and inputs of a graph, apart from how they are connected."""
    nodes = (node for body in graph.nested() for node in ancestry([*body.inputs, *body.outputs]))
    return {(n.op if isinstance(n, FrozenApply) else n).digest[:6]: n for n in nodes}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _model_edits(definitions: dict[str, int], old: _Compile) -> Iterator[str]:
    before = {name: old.variables.get(_checksum(name)) for name in definitions}
    added = [f"`{name}`" for name, was in before.items() if was is None]
    changed = [f"`{name}`" for name, was in before.items() if was not in (None, definitions[name])]
    for names, predicate in (added, "new"), (changed, "defined differently"):
        if names:
            yield f"{_listed(names)} {'is' if len(names) == 1 else 'are'} {predicate}"
    if gone := len(old.variables) - len(definitions) + len(added):
        yield "a variable is gone" if gone == 1 else f"{gone} variables are gone"


def _function_edit(graph: FrozenFunctionGraph, old: _Compile) -> str:
    for node in (node for short, node in _contents(graph).items() if short not in old.contents):
        match node:
            case FrozenConstant():
                return f"the constant {' '.join(str(node.data).split())[:60]} is new"
            case FrozenApply():
                return f"the op {str(node.op)[:80]} is new"
    return "the graph is arranged differently, or its data have another type or shape"


def _settings(new: _Compile, old: _Compile) -> Iterator[Cause]:
    for ingredient, parts in new.parts.items():
        before = old.parts.get(ingredient, {})
        changed = [name for name in {**parts, **before} if parts.get(name) != before.get(name)]
        if changed and (new.digest == old.digest or ingredient in _SETTINGS):
            reason = f"a change in {ingredient} ({_listed(changed)})"
            yield Cause(reason, _SETTINGS.get(ingredient, ""))


def _kept_in_memory(graph: FrozenFunctionGraph) -> Iterator[Cause]:
    ops = (node.op for body in graph.nested() for node in body.nodes)
    for op in dict.fromkeys(op for op in ops if not op.portable and not op.graphs):
        advice = f"Give {op} `__props__`, and define it in a module that can be imported."
        reason = f"kept in memory only, since another process could not recognise the op {op}"
        yield Cause(reason, advice if is_users(op) else "")


def explain_miss(stage: str, key: Key, graph: FrozenFunctionGraph, is_made: bool = True) -> Cause:
    """Say why ``key`` missed. If its entry has now been made, later misses are told by it."""
    where = (report.current() or report.Record("")).origin
    definitions = origin.definitions(where) or {}
    new = _Compile(
        graph.digest,
        key.checksums(),
        frozenset(() if definitions else _contents(graph)),
        {_checksum(name): value for name, value in definitions.items()},
        where.instance if definitions else "",
    )
    # Only what one script compiles for one purpose is ever compared.
    purpose = where.script, where.callers, where.purpose, 0 if definitions else len(graph.outputs)
    slot = f"{sha256(repr((stage, purpose, _Compile._fields)).encode()).hexdigest()}.keys"
    past: list[_Compile] = memory.entries.get(slot) or memory.load(slot) or []
    old = max(past, key=new.likeness, default=None)
    if old is None or new.likeness(old) <= 0.5:
        causes = [Cause(f"first time for this {'model' if definitions else 'function'}")]
        causes += [] if memory.store else [Cause(*_NO_FOLDER)]
    else:
        causes = list(map(Cause, _model_edits(definitions, old))) if definitions else []
        if new.digest != old.digest and not definitions:
            causes.append(Cause(_function_edit(graph, old)))
        causes += _settings(new, old)
        other_data = Cause("the same variables, but with other shapes, types of data or options")
        causes = causes or [Cause(*_GONE) if new.digest == old.digest else other_data]
    if is_made:
        memory.entries.put(slot, past := [new, *past][:_KEPT])
        if graph.portable:
            memory.save(slot, past)
    if memory.store is not None and not graph.portable:
        causes += _kept_in_memory(graph)
    reasons, advice = zip(*causes, strict=True)
    return Cause("; ".join(reasons), " ".join(filter(None, advice)))
