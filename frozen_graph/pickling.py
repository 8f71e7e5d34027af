"""The pickle format: a version, then a flat table with one row for each node.

A row names its inputs by their row numbers, so depth costs no stack. Pickles name
`load_graph`, `load_node` and `Payload`, which must therefore keep their import paths.
"""

from __future__ import annotations

import copyreg
from collections.abc import Callable, Iterable
from typing import Any

from frozen_graph.errors import FormatVersionError
from frozen_graph.graph import FrozenFunctionGraph, assemble
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, FrozenOutput, Node
from frozen_graph.traversal import ancestry

FORMAT_VERSION = 1

Row = tuple[Any, ...]


class _Version:
    """Unpickles first, so that a format is refused before any of its content is read."""

    def __reduce__(self) -> tuple[object, ...]:
        return check_version, (FORMAT_VERSION,)


def check_version(version: object) -> object:
    if version != FORMAT_VERSION:
        raise FormatVersionError(
            f"this pickle holds a frozen graph of format version {version!r}, and this release "
            f"reads version {FORMAT_VERSION}. Upgrade frozen-graph to open it."
        )
    return version


def _tabulate(roots: Iterable[Node]) -> tuple[list[Row], dict[Node, int]]:
    rows: list[Row] = []
    number: dict[Node, int] = {}
    for node in ancestry(roots):
        number[node] = len(rows)
        match node:
            case FrozenApply():
                inputs = tuple(number[operand] for operand in node.inputs)
                rows.append(("apply", node.op, inputs, node.types, node.occurrence))
            case FrozenOutput():
                rows.append(("output", number[node.owner], node.index))
            case FrozenConstant():
                rows.append(("constant", node.data, node.type))
            case FrozenInput():
                rows.append(("input", node.index, node.type))
    return rows, number


def _build(rows: list[Row]) -> list[Any]:
    nodes: list[Any] = []
    for row in rows:
        match row:
            case ("apply", op, inputs, types, occurrence):
                nodes.append(FrozenApply(op, [nodes[i] for i in inputs], types, occurrence))
            case ("output", owner, index):
                nodes.append(FrozenOutput(nodes[owner], index))
            case ("constant", data, type_):
                nodes.append(FrozenConstant(data, type_))
            case ("input", index, type_):
                nodes.append(FrozenInput(index, type_))
    return nodes


def reduce_graph(graph: FrozenFunctionGraph) -> tuple[Callable[..., FrozenFunctionGraph], Row]:
    rows, number = _tabulate([*graph.inputs, *graph.nodes, *graph.outputs])
    outputs = [number[output] for output in graph.outputs]
    return load_graph, (_Version(), rows, len(graph.inputs), outputs, graph.scheduled)


def load_graph(
    version: object, rows: list[Row], n_inputs: int, outputs: list[int], scheduled: bool
) -> FrozenFunctionGraph:
    built = _build(rows)
    nodes = [node for node in built if isinstance(node, FrozenApply)]
    return assemble(built[:n_inputs], [built[i] for i in outputs], nodes, scheduled)


def reduce_node(node: Node) -> tuple[Callable[..., Node], Row]:
    return load_node, (_Version(), _tabulate([node])[0])


def load_node(version: object, rows: list[Row]) -> Node:
    return _build(rows)[-1]


copyreg.pickle(FrozenFunctionGraph, reduce_graph)
for _kind in (FrozenApply, FrozenConstant, FrozenInput, FrozenOutput):
    copyreg.pickle(_kind, reduce_node)
