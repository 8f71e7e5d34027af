"""Carrying names, stack traces and op objects across a remembered rewrite.

A graph is rewritten with markers in place of its names and traces. The rewrites copy them
about as usual, and each later user gets their own filled in.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.payload import Payload
from pytensor_compat.conversion.model import Body, Labels, Mark, NodeLabel, OpRecord
from pytensor_compat.conversion.op_state import OVERRIDES, default_name
from pytensor_compat.upstream import lines

#: Tags that no rewrite reads, or that only cache what a constant's bytes say. Others count.
_IRRELEVANT_TAGS = frozenset(
    "observations test_value trace transform used values_eq_approx".split()
).union(lines.TAG_MACHINERY)
_CACHED_FACTS = re.compile("is_.*|.*unique_indices")
_MARKER = re.compile(r"⟦([^⟦⟧]*)⟧")
_ORIGIN = "<origin>"
_MOST_TRACES = 4
_BLANK = Mark(None, {})


def relevant(tags: Any, constant: bool = False) -> dict[str, Any]:
    return {
        name: value
        for name, value in sorted(tags.items())
        if name not in _IRRELEVANT_TAGS and not (constant and _CACHED_FACTS.fullmatch(name))
    }


def _traces(mark: Mark) -> Any:
    return mark.tags.get("trace", ())


def _records(recipe: Any) -> Iterator[OpRecord]:
    if isinstance(recipe, OpRecord):
        yield recipe
        for value in recipe.state.values():
            yield from _records(value)


def _labelled(graph: FrozenFunctionGraph, labels: Labels) -> Iterator[tuple[str, Any, Labels]]:
    """A graph and the bodies in it, each with a path that structure alone decides."""
    pending, seen = [("", graph, labels)], set()
    while pending:
        path, graph, labels = pending.pop()
        yield path, graph, labels
        for position, label in enumerate(labels.nodes):
            for index, record in enumerate(_records(label.op)):
                if record.body and record.body.labels and record.body not in seen:
                    seen.add(record.body)
                    pending.append(
                        (f"{path}{position}.{index}/", record.body.graph, record.body.labels)
                    )


def tags_in(graph: FrozenFunctionGraph, labels: Labels) -> Iterator[tuple[str, dict[str, Any]]]:
    """The tags that a rewrite might read, at every depth."""
    for path, _, own in _labelled(graph, labels):
        for position, label in enumerate(own.nodes):
            if label.flags:
                yield f"node {path}{position}", dict.fromkeys(sorted(label.flags), True)
            for index, mark in enumerate(label.outputs):
                if not _IRRELEVANT_TAGS.issuperset(mark.tags):
                    yield f"{path}{position}.{index}", relevant(mark.tags)
        for digest, mark in own.constants.items():
            if not _IRRELEVANT_TAGS.issuperset(mark.tags):
                yield f"constant {path}{digest.hex()[:8]}", relevant(mark.tags, constant=True)


class Origins:
    """One user's names, traces and ops, by their place in the graph that they asked for."""

    def __init__(self, graph: FrozenFunctionGraph, labels: Labels) -> None:
        self.graph, self.labels = graph, labels
        self.ops: dict[Payload, Any] = {}
        self.marks: dict[str, Mark] = {}
        self.constants: dict[bytes, Mark] = {}
        self._places: dict[int, str] = {}
        for path, body, own in _labelled(graph, labels):
            self.constants = {**own.constants, **self.constants}
            for position, (node, label) in enumerate(zip(body.nodes, own.nodes, strict=True)):
                self.ops.setdefault(node.op, label.op)
                for index, mark in enumerate(label.outputs):
                    self._note(f"{path}{position}:{index}", mark, mark)
                for index, record in enumerate(_records(label.op)):
                    self._note(
                        f"{path}{position}.{index}", record, Mark(record.state.get("name"), {})
                    )

    def _note(self, place: str, owner: object, mark: Mark) -> None:
        self.marks[place] = mark
        self._places.setdefault(id(owner), place)

    def bindings(self) -> dict[str, Any]:
        """What a stored entry refers to, and does not hold: the request's own ops and overrides."""
        found: dict[str, Any] = {}
        for payload, recipe in self.ops.items():
            if payload.value.foreign or payload.graphs:
                found[payload.digest.hex()] = payload
            for index, record in enumerate(_records(recipe)):
                for name in OVERRIDES:
                    if record.state.get(name) is not None:
                        found[f"{payload.digest.hex()}.{index}.{name}"] = record.state[name]
        return found

    def marked(self) -> Labels:
        """The labels with markers in place of names and traces."""

        def mark(own: Mark) -> Mark:
            place = self._places[id(own)]
            tags = {**relevant(own.tags), "trace": [[(_ORIGIN, 0, place, None)]]}
            return Mark(own.name and f"⟦{place}⟧", tags)

        def name(record: OpRecord) -> Any:
            own = record.state["name"]
            anonymous = own == default_name(record.cls) or id(record) not in self._places
            return own if anonymous else f"⟦{self._places[id(record)]}⟧"

        def constant(digest: bytes, own: Mark | None) -> Mark:
            return Mark(None, relevant(own.tags, constant=True) if own else {})

        return _relabel(self.graph, self.labels, mark, name, constant, lambda op, recipe: recipe)

    def stored(self, graph: FrozenFunctionGraph, labels: Labels) -> Labels:
        """The labels of a rewritten graph, with nothing left in them but markers."""

        def mark(own: Mark) -> Mark:
            traces = [t for t in _traces(own) if t and t[0][0] == _ORIGIN]
            places = tuple(dict.fromkeys(trace[0][2] for trace in traces))[:_MOST_TRACES]
            flags = {name: True for name, value in relevant(own.tags).items() if value is True}
            return (
                Mark(own.name, {**flags, "trace": places})
                if places or flags or own.name
                else _BLANK
            )

        def op(payload: Payload, recipe: Any) -> Any:
            is_new = payload not in self.ops and payload.graphs and isinstance(recipe, OpRecord)
            return (
                recipe
                if is_new and any(r.body and r.body.labels for r in _records(recipe))
                else None
            )

        return _relabel(graph, labels, mark, lambda r: r.state["name"], lambda d, m: _BLANK, op)

    def restored(self, graph: FrozenFunctionGraph, labels: Labels) -> Labels:
        """Stored labels, with this user's names, traces and ops filled in."""

        def fill(text: str | None) -> str | None:
            return text and (
                _MARKER.sub(lambda m: self.marks.get(m[1], _BLANK).name or "", text) or None
            )

        def mark(stored: Mark) -> Mark:
            if stored is _BLANK:
                return stored
            own = [self.marks.get(place, _BLANK) for place in _traces(stored)]
            traces = [trace for mark in own for trace in _traces(mark)]
            return Mark(fill(stored.name), {**stored.tags, "trace": traces})

        def name(record: OpRecord) -> Any:
            return fill(record.state["name"]) or default_name(record.cls)

        def constant(digest: bytes, stored: Mark | None) -> Mark:
            return self.constants.get(digest, _BLANK)

        return _relabel(graph, labels, mark, name, constant, lambda op, recipe: recipe, self.ops)


def _relabel(
    graph: FrozenFunctionGraph,
    labels: Labels,
    mark: Callable[[Mark], Mark],
    name: Callable[[OpRecord], Any],
    constant: Callable[[bytes, Mark | None], Mark],
    choose: Callable[[Payload, Any], Any],
    ready: dict[Payload, Any] | None = None,
) -> Labels:
    """Map all labels at every depth. The ops in ``ready`` are taken as they are."""
    done: dict[int, Any] = {}

    def recipe(record: Any) -> Any:
        if not isinstance(record, OpRecord) or record.built:
            return record
        if id(record) not in done:
            state = {key: recipe(value) for key, value in record.state.items()}
            if isinstance(state.get("name"), str) and "name" not in getattr(
                record.cls, "__props__", ()
            ):
                state["name"] = name(record)
            body = record.body
            if body and body.labels:
                body = Body(body.graph, whole(body.graph, body.labels))
            done[id(record)] = OpRecord(record.cls, state, body)
        return done[id(record)]

    def whole(graph: FrozenFunctionGraph, labels: Labels) -> Labels:
        nodes = [
            NodeLabel(
                ready[node.op] if ready and node.op in ready else recipe(choose(node.op, label.op)),
                label.flags,
                tuple([mark(own) for own in label.outputs]),
            )
            for node, label in zip(graph.nodes, labels.nodes, strict=True)
        ]
        constants = {digest: constant(digest, own) for digest, own in labels.constants.items()}
        return Labels(tuple(nodes), constants)

    return whole(graph, labels)
