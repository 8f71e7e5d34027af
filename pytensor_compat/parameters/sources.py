"""Whose code an op is made from, and the real nodes that other people's code is given."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import attrs
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.payload import Payload
from pytensor_compat.conversion.encoding import is_a
from pytensor_compat.conversion.model import Content, OpRecord
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.op_state import attributes_of
from pytensor_compat.conversion.payloads import op_in
from pytensor_compat.conversion.provenance import is_released, is_users, package_of
from pytensor_compat.ops.holding import REWRITTEN
from pytensor_compat.upstream import lines, numba_backend

STOCK = ("pytensor", "pytensor_compat")


def state_of(thing: object) -> Mapping[str, Any]:
    return thing.state if isinstance(thing, OpRecord) else attributes_of(thing)


def is_ready(thing: object) -> bool:
    """False for an op whose inner graph is yet to be rewritten, by whatever compiles the op."""
    if not (lines.REWRITES_WHILE_LINKING and isinstance(thing, OpRecord)):
        return True
    return REWRITTEN in thing.state or not issubclass(thing.cls, lines.HOLDERS)


class Sources(NamedTuple):
    """Whose code an op's machine code is made from, at any depth."""

    #: Whether some of it must be compiled every time, as a user's own code must.
    is_users: bool
    #: Whether code that is not PyTensor's gets a node: a user's, or an installed package's.
    is_foreign: bool
    packages: frozenset[str]


class Provenance:
    """Finds the `Sources` of ops, from the dispatch tables as they are now."""

    def __init__(self) -> None:
        self._ops: dict[Payload, Sources] = {}
        self._classes: dict[type, Sources] = {}

    def of_class(self, cls: type) -> Sources:
        if cls not in self._classes:
            others = [h for h in numba_backend.handlers_of(cls) if package_of(h) not in STOCK]
            # We write the code for some of PyTensor's ops, so a package must not replace theirs.
            replaced = bool(others) and package_of(cls) == "pytensor"
            own = replaced or not all(map(is_released, [cls, *others]))
            performer = next((base for base in cls.__mro__ if "perform" in vars(base)), Op)
            is_foreign = own or bool(others) or package_of(performer) not in STOCK
            packages = frozenset(map(package_of, [cls, *others]))
            self._classes[cls] = Sources(own, is_foreign, packages)
        return self._classes[cls]

    def of_op(self, op: Payload) -> Sources:
        if op not in self._ops:
            things = [op_in(op)]
            for thing in things:  # The list grows by the ops that other ops wrap.
                things += [v for v in state_of(thing).values() if is_a(v, Op, OpRecord)]
            own = is_users(op) or not all(map(is_ready, things))
            found = [Sources(own, own, frozenset(map(package_of, op.value.foreign)))]
            found += [self.of_class(class_of(thing)) for thing in things]
            found += [self.of_graph(graph) for graph in op.graphs]
            self._ops[op] = _joined(found)
        return self._ops[op]

    def of_graph(self, graph: FrozenFunctionGraph) -> Sources:
        ops = dict.fromkeys(node.op for node in graph.nodes)
        return _joined([self.of_class(FunctionGraph), *map(self.of_op, ops)])


def _joined(found: Iterable[Sources]) -> Sources:
    own, foreign, packages = zip(*found, strict=True)
    return Sources(any(own), any(foreign), frozenset().union(*packages))


@attrs.frozen(eq=False, kw_only=True)
class _Pinned(Content):
    node: Apply


def pinned(op: Payload, node: Apply) -> Payload:
    """An op for one node alone, which brings the real ``node`` through any edit of a graph."""
    content = _Pinned(op_in(op), op.value.foreign, node=node)
    return Payload(os.urandom(len(op.digest)), content, False, op.graphs)


def real_node(op: Payload) -> Apply | None:
    """The node that an op is `pinned` to. It lacks the inputs that were added for parameters."""
    return op.value.node if isinstance(op.value, _Pinned) else None
