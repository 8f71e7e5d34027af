"""The axes of rows in a graph, each followed from the data to where it ends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.type import TensorType

from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.kernels.data import axes
from pytensor_compat.kernels.data.graphs import value_of
from pytensor_compat.parameters.short_axes import MOST_SHORT
from pytensor_compat.parameters.sources import Provenance

#: A shorter axis is one that loops are unrolled over.
FEWEST_ROWS = MOST_SHORT + 1


class RowStep(NamedTuple):
    node: Apply
    path: axes.Path
    terms: axes.Terms


@attrs.define
class Rows:
    """One axis, in every array that has it.

    Attributes
    ----------
    data
        The axis in each constant that has it.
    steps
        The nodes that work along it, in order.
    obstacle
        Why the rows must stay as they are. If it is empty, they end only in sums and the like,
        so the graph gives the same for any order of them.
    """

    count: int = 0
    data: dict[Variable, int] = attrs.field(factory=dict)
    steps: list[RowStep] = attrs.field(factory=list)
    obstacle: str = ""

    def stop(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def has_length(self, length: int) -> None:
        if self.count not in (0, length) or not length:
            self.stop("arrays of different lengths meet")
        self.count = max(self.count, length)


class _Joined:
    """Disjoint sets. SciPy's class for them takes half a second to import."""

    def __init__(self) -> None:
        self._parents: dict[object, object] = {}

    def __getitem__(self, member: object) -> object:
        while (parent := self._parents.get(member, member)) != member:
            self._parents[member] = member = self._parents.get(parent, parent)
        return member

    def merge(self, first: object, second: object) -> None:
        self._parents[self[second]] = self[first]


def _slots(variable: Variable) -> list[tuple[Variable, int]]:
    return [(variable, axis) for axis in range(getattr(variable.type, "ndim", 0))]


def _is_data(variable: Variable) -> bool:
    is_array = isinstance(variable, Constant) and type(variable.type) is TensorType
    return is_array and "complex" not in variable.type.dtype


def _on_path(node: Apply, path: axes.Path) -> list[tuple[Variable, int]]:
    outputs = [] if path.output is None else [(output, path.output) for output in node.outputs]
    return [*((node.inputs[position], axis) for position, axis in path.inputs.items()), *outputs]


def _follow(rows: Rows, step: RowStep) -> None:
    node, path, _ = step
    if rows.steps and rows.steps[-1].node is node:
        rows.stop("rows meet other rows")
    rows.steps.append(step)
    if path.counter is not None:
        given = np.asarray(value_of(node.inputs[path.counter]))
        rows.has_length(given.size if given.ndim else int(given))
    sums = [variable for at, _ in path.summed for variable in (node.inputs[at], *node.outputs)]
    if any(variable.type.dtype not in ("float32", "float64") for variable in sums):
        rows.stop("a sum over them is not of floats")


def find(outputs: Sequence[Variable]) -> list[Rows]:
    """The long axes of a graph's constants, the longest first."""
    order, provenance = node_order(outputs, ()), Provenance()
    leaves = dict.fromkeys(v for node in order for v in node.inputs if v.owner is None)
    if not any(_is_data(v) and max(value_of(v).shape, default=0) >= FEWEST_ROWS for v in leaves):
        return []
    behaviours = {node: axes.behaviour_of(node, provenance) for node in order}
    joined = _Joined()
    for node, behaviour in behaviours.items():
        for first, *others in (_on_path(node, path) for path in behaviour.paths):
            for slot in others:
                joined.merge(first, slot)

    found: dict[object, Rows] = defaultdict(Rows)
    counters: set[Variable] = set()
    for variable in leaves:
        for slot in _slots(variable):
            rows = found[joined[slot]]
            if not _is_data(variable):
                rows.stop(f"{variable.name or 'an input'} has them too, and may change")
                continue
            if rows.data.setdefault(variable, slot[1]) != slot[1]:
                rows.stop("rows meet other rows")
            rows.has_length(value_of(variable).shape[slot[1]])
    for slot in (slot for output in outputs for slot in _slots(output)):
        found[joined[slot]].stop("a result has a value for each")
    for node, (paths, terms) in behaviours.items():
        name = type(getattr(node.op, "scalar_op", node.op)).__name__
        counters.update(node.inputs[path.counter] for path in paths if path.counter is not None)
        for path in paths:
            _follow(found[joined[_on_path(node, path)[0]]], RowStep(node, path, terms))
        # By position: one array may be two operands, of which only one is on a path.
        for position, operand in enumerate(node.inputs):
            for slot in _slots(operand):
                if all(path.inputs.get(position) != slot[1] for path in paths):
                    found[joined[slot]].stop(f"{name} needs each of them in its place")
        for slot in (slot for output in node.outputs for slot in _slots(output)):
            if all(path.output != slot[1] for path in paths):
                found[joined[slot]].stop(f"{name} gives each of them a value of its own")
    long = [
        rows for rows in found.values() if rows.count >= FEWEST_ROWS and rows.data.keys() - counters
    ]
    return sorted(long, key=lambda rows: -rows.count)
