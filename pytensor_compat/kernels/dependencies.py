"""All that machine code depends on, besides the ops and the kinds of their arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply
from frozen_graph.payload import Payload
from pytensor_compat.cache import environment, key
from pytensor_compat.conversion.encoding import is_a
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.op_state import attributes_of
from pytensor_compat.conversion.provenance import is_released, is_users, package_of
from pytensor_compat.ops.holding import REWRITTEN
from pytensor_compat.upstream import lines, numba_backend, numba_runtime
from pytensor_compat.upstream.numba_layout import Kind

_STOCK = ("pytensor", "pytensor_compat")


def state_of(thing: object) -> Mapping[str, Any]:
    return thing.state if isinstance(thing, OpRecord) else attributes_of(thing)


def aliases_of(
    node: FrozenApply, name: Literal["view_map", "destroy_map"]
) -> Mapping[int, Sequence[int]]:
    op = node.op.value.thing
    if isinstance(op, OpRecord):
        return op.state.get(name, getattr(op.cls, name))
    return getattr(op, name)


class Sources(NamedTuple):
    """Whose code an op's machine code is made from, at any depth."""

    #: Whether some of it must run at every compile, as a user's own code must.
    is_users: bool
    packages: frozenset[str]


def is_ready(thing: object) -> bool:
    """False for an op whose inner graph is yet to be rewritten, by whatever compiles the op."""
    if not (lines.REWRITES_WHILE_LINKING and isinstance(thing, OpRecord)):
        return True
    return REWRITTEN in thing.state or not issubclass(thing.cls, lines.HOLDERS)


class Provenance:
    """Finds the `Sources` of ops, from the dispatch tables as they are now."""

    def __init__(self) -> None:
        self._ops: dict[Payload, Sources] = {}
        self._classes: dict[type, Sources] = {}

    def of_class(self, cls: type) -> Sources:
        if cls not in self._classes:
            others = [h for h in numba_backend.handlers_of(cls) if package_of(h) not in _STOCK]
            # We write the code for some of PyTensor's ops, so a package must not replace theirs.
            replaced = bool(others) and package_of(cls) == "pytensor"
            own = replaced or not all(map(is_released, [cls, *others]))
            packages = frozenset(map(package_of, [cls, *others]))
            self._classes[cls] = Sources(own, packages)
        return self._classes[cls]

    def of_op(self, op: Payload) -> Sources:
        if op not in self._ops:
            things = [op.value.thing]
            for thing in things:  # The list grows by the ops that other ops wrap.
                things += [v for v in state_of(thing).values() if is_a(v, Op, OpRecord)]
            packages = frozenset(map(package_of, op.value.foreign))
            found = [Sources(is_users(op) or not all(map(is_ready, things)), packages)]
            found += [self.of_class(class_of(thing)) for thing in things]
            found += [self.of_graph(graph) for graph in op.graphs]
            self._ops[op] = _joined(found)
        return self._ops[op]

    def of_graph(self, graph: FrozenFunctionGraph) -> Sources:
        ops = dict.fromkeys(node.op for node in graph.nodes)
        return _joined([self.of_class(FunctionGraph), *map(self.of_op, ops)])


def _joined(found: Iterable[Sources]) -> Sources:
    own, packages = zip(*found, strict=True)
    return Sources(any(own), frozenset().union(*packages))


def _machine(subject: object) -> key.Parts:
    return {**numba_runtime.processor(), **numba_runtime.interfaces(), **numba_runtime.settings()}


def _config(subject: object) -> key.Parts:
    helpers = {"numba__fastmath at import": numba_backend.helpers_use_fastmath()}
    return {**environment.flags(), **helpers}


#: What every piece depends on.
SURROUNDINGS: dict[str, Callable[[object], key.Parts]] = {
    "config": _config,
    "machine": _machine,
    "versions": lambda subject: {**environment.versions(()), **numba_runtime.releases()},
}


def versions_of(sources: Sources) -> key.Parts:
    """The versions of the packages that an op comes from, beyond those in `SURROUNDINGS`."""
    others = sources.packages - {*_STOCK, "scipy"}
    found = environment.versions(others) if others else {}
    return {name: version for name, version in found.items() if name in others}


class KernelSpec(NamedTuple):
    graph: FrozenFunctionGraph
    #: The graph's inputs are both of these, but its machine code finds them in different places.
    arguments: tuple[Kind, ...]
    constants: tuple[Kind, ...]
    sources: Sources
    surroundings: key.Key


#: What a whole function depends on.
INGREDIENTS: dict[str, Callable[[KernelSpec], key.Parts]] = {
    "graph": lambda spec: {"digest": spec.graph.digest},
    "arguments": lambda spec: {"memory layouts": spec.arguments, "constants": spec.constants},
    "packages": lambda spec: versions_of(spec.sources),
    "config": lambda spec: spec.surroundings.ingredients["config"],
    "machine": lambda spec: spec.surroundings.ingredients["machine"],
    "versions": lambda spec: spec.surroundings.ingredients["versions"],
}
