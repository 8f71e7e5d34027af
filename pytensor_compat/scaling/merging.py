"""When one input of a node changes, the search for its duplicates sorts all of its inputs."""

from __future__ import annotations

from collections.abc import Callable

from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import MergeFeature

Search = Callable[[MergeFeature, FunctionGraph, Apply], None]


def unless_sole_client(stock: Search) -> Search:
    """A node that has an input to itself has no duplicate."""

    def process_node(feature: MergeFeature, fgraph: FunctionGraph, node: Apply) -> None:
        for given in node.inputs:
            if len(clients := fgraph.clients[given]) == 1 and clients[0][0] is node:
                return feature.nodes_seen.add(node)
        return stock(feature, fgraph, node)

    return process_node
