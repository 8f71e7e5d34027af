"""The order in which nodes must run when some overwrite their inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from pytensor.graph.basic import Apply, Variable

from frozen_graph.traversal import postorder


def schedule(order: Sequence[Apply], parents: Callable[[Apply], list[Apply]]) -> list[Apply]:
    """Reorder nodes so that each that overwrites a buffer follows all that read it.

    The result depends on structure alone, so equal graphs get equal schedules.
    """
    buffer: dict[Variable, Variable] = {}
    readers: dict[Variable, list[Apply]] = defaultdict(list)
    for node in order:
        for variable in node.inputs:
            readers[buffer.get(variable, variable)].append(node)
        for output, viewed in node.op.view_map.items():
            source = node.inputs[viewed[0]]
            buffer[node.outputs[output]] = buffer.get(source, source)

    def predecessors(node: Apply) -> list[Apply]:
        overwritten = [node.inputs[i] for inputs in node.op.destroy_map.values() for i in inputs]
        earlier = [reader for v in overwritten for reader in readers[buffer.get(v, v)]]
        return [*parents(node), *earlier]

    return postorder(order, predecessors)
