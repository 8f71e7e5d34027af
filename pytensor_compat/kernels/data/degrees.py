"""Which columns enter the sums over rows only as a polynomial of degree two or less."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pytensor.graph.basic import Variable

from pytensor_compat.kernels.data.rows import RowStep

Columns = frozenset[int]


class Roles(NamedTuple):
    """A sum over rows that agree in all other columns depends only on their count, the means of
    ``linear`` and ``squared``, and the covariance of ``squared``."""

    linear: Columns
    squared: Columns


def _polynomial_in(step: RowStep) -> set[int]:
    """The positions of the operands that may take any real values, in double precision."""
    positions = {position for term in step.terms for position in term}
    dtypes = [step.node.inputs[position].type.dtype for position in positions]
    is_wide = all(output.type.dtype == "float64" for output in step.node.outputs)
    # Two integers may meet as integers, and wrap around.
    return positions if is_wide and sum("float" not in dtype for dtype in dtypes) < 2 else set()


def roles(
    steps: Sequence[RowStep], columns: Mapping[Variable, int], variety: Callable[[int], float]
) -> Roles:
    """Where the degree would be higher, the column of the least ``variety`` is left out."""
    sources: dict[Variable, Columns] = {data: frozenset([i]) for data, i in columns.items()}
    free = set(columns.values())
    for step in steps:
        node, path, allowed = step.node, step.path, _polynomial_in(step)
        given = {position: sources[node.inputs[position]] for position in path.inputs}
        free.difference_update(*(own for at, own in given.items() if at not in allowed))
        if path.output is not None:
            sources |= dict.fromkeys(node.outputs, frozenset().union(*given.values()))

    def attempt() -> Roles | None:
        degrees: dict[Variable, int] = {data: int(i in free) for data, i in columns.items()}
        squared: set[int] = set()
        for node, path, terms in steps:
            highest = 0
            for term in terms:
                operands = (node.inputs[position] for position in term if position in path.inputs)
                factors = [operand for operand in operands if degrees[operand]]
                involved = free.intersection(frozenset().union(*map(sources.__getitem__, factors)))
                if (highest := max(highest, sum(map(degrees.__getitem__, factors)))) > 2:
                    free.remove(min(sorted(involved), key=variety))
                    return None
                squared.update(involved if len(factors) > 1 else ())
            degrees |= dict.fromkeys(node.outputs, highest)
        return Roles(frozenset(free - squared), frozenset(squared))

    while (found := attempt()) is None:
        pass
    return found
