"""Which of a function's constants may be held on to after a call."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenOutput, Node
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.kernels.dependencies import aliases_of
from pytensor_compat.kernels.runtime.arguments import likely_kind
from pytensor_compat.upstream.numba_layout import GENERATOR


class Escapes(NamedTuple):
    """The positions of those constants, and of the results that may be views of one."""

    constants: frozenset[int]
    results: frozenset[int]


def _viewed(values: Iterable[Node]) -> set[Node]:
    """These values, and all that they are views of."""
    waiting, found = list(values), set()
    while waiting:
        value = waiting.pop()
        node, index = (value.owner, value.index) if isinstance(value, FrozenOutput) else (value, 0)
        if value not in found and isinstance(node, FrozenApply):
            waiting += [node.inputs[i] for i in aliases_of(node, "view_map").get(index, ())]
        found.add(value)
    return found


def _may_hold_arrays(node: FrozenApply) -> bool:
    """Whether a result is a container, such as a sparse matrix."""
    kinds = [likely_kind(type_in(type_)) for type_ in node.types]
    return any(kind is None or (kind.layout == "other" and kind != GENERATOR) for kind in kinds)


def escapes_of(graph: FrozenFunctionGraph, n_arguments: int) -> Escapes:
    """For a graph whose inputs are the arguments, and then the constants."""
    constants = graph.inputs[n_arguments:]
    contained = [given for node in graph.nodes if _may_hold_arrays(node) for given in node.inputs]
    held = _viewed([*graph.outputs, *contained])
    return Escapes(
        frozenset(i for i, constant in enumerate(constants) if constant in held),
        frozenset(i for i, v in enumerate(graph.outputs) if not _viewed([v]).isdisjoint(constants)),
    )
