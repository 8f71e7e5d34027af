"""A FunctionGraph copies the set of all its variables each time that it takes in a node."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator

from pytensor.graph.basic import Apply, Variable

Toposort = Callable[..., Iterator[Apply]]


def with_nearest_blockers(stock: Toposort) -> Toposort:
    """Give ``toposort`` only those blockers that it will meet."""

    def toposort(
        graphs: Iterable[Variable], blockers: Collection[Variable] | None = None
    ) -> Iterator[Apply]:
        if not (blockers and isinstance(blockers, set)):
            return stock(graphs, blockers)
        outputs, met, seen = list(graphs), [], set()
        pending = outputs.copy()
        while pending:
            if (variable := pending.pop()) in blockers:
                met.append(variable)
            elif (node := variable.owner) is not None and node not in seen:
                seen.add(node)
                pending += node.inputs
        return stock(outputs, met)

    return toposort
