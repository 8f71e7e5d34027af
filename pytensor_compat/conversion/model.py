"""The data that stands for an op or a graph once it is frozen.

Pickles name these classes, so they keep their import path and their fields.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import attrs
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.payload import Payload


@attrs.frozen(eq=False)
class Content:
    """The value of every payload: an op's recipe, a type or a constant's data.

    ``foreign`` lists what it depends on beyond PyTensor; see `Encoder`.
    """

    thing: Any
    foreign: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return str(self.thing)


class Mark(NamedTuple):
    """What one user wrote on a variable."""

    name: str | None
    tags: Mapping[str, object]


class NodeLabel(NamedTuple):
    """One user's side of a node. ``op`` is their own op or its record; None is the payload's."""

    op: Op | OpRecord | None
    flags: tuple[str, ...]
    outputs: tuple[Mark, ...]


class Labels(NamedTuple):
    """Names, stack traces and op objects, which travel beside a graph, outside its identity."""

    nodes: tuple[NodeLabel, ...]
    constants: Mapping[bytes, Mark]


class Body:
    """A frozen graph with one user's labels: what an op holds."""

    __slots__ = ("__weakref__", "graph", "labels", "views")

    def __init__(self, graph: FrozenFunctionGraph, labels: Labels | None = None) -> None:
        self.graph = graph
        self.labels = labels
        self.views: dict[bool, FunctionGraph] = {}  # Filled by ops.view.

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return Body, (self.graph, self.labels)


@attrs.frozen(eq=False)
class Draft:
    """A mutable graph in place of a `Body`: in a backend's private op, or one being built."""

    view: FunctionGraph


def _read_only(state: Mapping[str, object]) -> Mapping[str, object]:
    return MappingProxyType(dict(state))


@attrs.frozen(eq=False)
class OpRecord:
    """An op that holds a graph, or that wraps one which does, as data.

    ``built`` remembers a scalar op, which is slow to construct and is never rewritten in place.
    """

    cls: type[Op]
    state: Mapping[str, Any] = attrs.field(converter=_read_only)
    body: Body | None = None
    built: list[Op] = attrs.field(factory=list)

    def __reduce__(self) -> tuple[object, ...]:
        return OpRecord, (self.cls, dict(self.state), self.body)

    def __str__(self) -> str:
        wrapped = [str(value) for value in self.state.values() if isinstance(value, OpRecord)]
        return self.cls.__name__ + (f"{{{', '.join(wrapped)}}}" if wrapped else "")


class Description(NamedTuple):
    """An op's payload, and a recipe (the op, or a record) that keeps its owner's names."""

    payload: Payload
    recipe: Any
