"""All that machine code depends on, besides the ops and the kinds of their arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply
from pytensor_compat.cache import environment, key
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.payloads import op_in
from pytensor_compat.parameters.sources import STOCK, Sources
from pytensor_compat.parameters.sources import Provenance as Provenance
from pytensor_compat.parameters.sources import state_of as state_of
from pytensor_compat.upstream import numba_backend, numba_runtime
from pytensor_compat.upstream.numba_layout import Kind


def aliases_of(
    node: FrozenApply, name: Literal["view_map", "destroy_map"]
) -> Mapping[int, Sequence[int]]:
    op = op_in(node.op)
    if isinstance(op, OpRecord):
        return op.state.get(name, getattr(op.cls, name))
    return getattr(op, name)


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
    others = sources.packages - {*STOCK, "scipy"}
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
