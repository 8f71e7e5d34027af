"""A graph as text and as a picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, FrozenOutput, Node, type_of
from frozen_graph.traversal import ancestry

_MOST_LINES = 30
_MOST_NODES_DRAWN_UNASKED = 300
_PLAIN, _SHARED, _NEW = "white", "#e3e3e3", "#ffcf8f"


class Graph(Protocol):
    digest: str
    inputs: tuple[FrozenInput, ...]
    outputs: tuple[Node, ...]
    nodes: tuple[FrozenApply, ...]

    def nested(self) -> Sequence[Graph]: ...


def _short(thing: object, width: int = 60) -> str:
    text = "".join(c if c.isprintable() else " " for c in " ".join(str(thing).split()))
    return text if len(text) <= width else text[: width - 3] + "..."


def listing(graph: Graph) -> str:
    """One line for each node, in order; the middle of a long graph is left out."""
    number = {node: position for position, node in enumerate(graph.nodes)}

    def name(node: Node) -> str:
        match node:
            case FrozenInput():
                return f"i{node.index}"
            case FrozenConstant():
                return _short(node.data, 24)
            case FrozenOutput():
                return f"v{number[node.owner]}.{node.index}"
        assert isinstance(node, FrozenApply)
        return f"v{number[node]}"

    def line(node: FrozenApply) -> str:
        inner = "".join(f"  # holds {nested.digest[:12]}" for nested in node.op.graphs)
        return f"  {name(node)} = {_short(node.op)}({', '.join(map(name, node.inputs))}){inner}"

    half, count = _MOST_LINES // 2, len(graph.nodes)
    if count > _MOST_LINES:
        gap = f"  ... {count - _MOST_LINES} more nodes ..."
        lines = [*map(line, graph.nodes[:half]), gap, *map(line, graph.nodes[-half:])]
    else:
        lines = [line(node) for node in graph.nodes]
    inputs = ", ".join(f"{name(given)}: {given.type}" for given in graph.inputs)
    header = f"FrozenFunctionGraph {graph.digest[:12]}({inputs})"
    return "\n".join([header, *lines, f"  return {', '.join(map(name, graph.outputs))}"])


def _caption(node: Node) -> str:
    if isinstance(node, FrozenApply):
        return _short(node.op)
    if isinstance(node, FrozenInput):
        return _short(f"i{node.index}: {node.type}")
    return _short(node.data, 24) if isinstance(node, FrozenConstant) else _short(type_of(node))


def picture(graph: Graph, original: Graph | None) -> Any:
    """Each distinct graph is one box, with a dashed arrow to every op that holds it."""
    try:
        import graphviz
    except ImportError as error:
        raise ImportError(
            "pictures need the graphviz package: install frozen-graph with its 'viz' extra"
        ) from error

    old = {n for g in original.nested() for n in ancestry(g.outputs)} if original else None
    title = "grey: shared with the original; orange: new" if original else ""
    dot = graphviz.Digraph(
        graph_attr={"compound": "true", "fontname": "Helvetica", "label": title},
        node_attr={"fontname": "Helvetica", "style": "filled"},
    )
    number = {body: position for position, body in enumerate(graph.nested())}
    for body, position in number.items():
        with dot.subgraph(name=f"cluster_{position}") as box:
            role = "graph" if body is graph else "inner graph"
            box.attr(label=f"{role} {body.digest[:12]}", style="rounded")
            for node in ancestry([*body.inputs, *body.outputs]):
                key = f"g{position}_{node.digest.hex()}"
                colour = _PLAIN if old is None else _SHARED if node in old else _NEW
                shape = "box" if isinstance(node, FrozenApply) else "ellipse"
                # Graphviz would decode the entities in a label, so "&" is written as one.
                caption = graphviz.escape(_caption(node).replace("&", "&amp;"))
                box.node(key, caption, shape=shape, fillcolor=colour)
                for operand in node.inputs:
                    box.edge(f"g{position}_{operand.digest.hex()}", key)
                for inner in node.op.graphs if isinstance(node, FrozenApply) else ():
                    tail = number[inner]
                    dot.edge(f"out{tail}", key, style="dashed", ltail=f"cluster_{tail}")
            box.node(f"out{position}", "outputs", shape="plain", style="")
            for output in body.outputs:
                box.edge(f"g{position}_{output.digest.hex()}", f"out{position}")
    return dot


def svg(graph: Graph) -> str | None:
    """The picture for a notebook, or None where it should show the text instead."""
    if sum(len(body.nodes) for body in graph.nested()) > _MOST_NODES_DRAWN_UNASKED:
        return None
    try:
        import graphviz
    except ImportError:
        return None
    try:
        return picture(graph, None).pipe(format="svg", encoding="utf-8")
    except graphviz.ExecutableNotFound:
        return None
