"""Many rows become few weighted ones. The graph stays as it is, but for a weight at each sum."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor import config
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.basic import ARange
from pytensor.tensor.shape import Shape_i, SpecifyShape
from pytensor.tensor.type_other import NoneConst

from pytensor_compat.kernels.data import (
    columns,
    degrees,
    graphs,
    groups,
    merges_rows,
    rows,
    summaries,
)
from pytensor_compat.kernels.data.rows import Rows
from pytensor_compat.upstream import operands as upstream

#: A smaller saving is not worth a copy of the data, nor a product with the weights at each sum.
_MOST_LEFT = 0.75
_NO_GAIN = "too few are alike, or a summary of them would lose digits"


class Verdict(NamedTuple):
    before: int
    after: int
    obstacle: str = ""
    is_sorted: bool = False

    def __str__(self) -> str:
        if not self.obstacle:
            return f"{self.before:,} rows became {self.after:,}"
        fate = "sorted by group, but not merged" if self.is_sorted else "not merged"
        return f"{self.before:,} rows were {fate}: {self.obstacle}"


class _Table(NamedTuple):
    """Each distinct array of the data as a matrix of rows, and which of those each constant is."""

    arrays: list[np.ndarray]
    columns: dict[Variable, int]

    @classmethod
    def of(cls, found: Rows) -> _Table:
        table = cls([], {})
        for data, axis in found.data.items():
            array = np.moveaxis(graphs.value_of(data), axis, 0).reshape(found.count, -1)
            twins = (i for i, other in enumerate(table.arrays) if groups.are_equal(array, other))
            table.columns[data] = next(twins, len(table.arrays))
            table.arrays.extend([array] * (table.columns[data] == len(table.arrays)))
        return table


class _Weighted(NamedTuple):
    arrays: list[np.ndarray]
    weights: np.ndarray


def _group_index(found: Rows, table: _Table) -> int | None:
    """The column that most sums are scattered by. Loops do best with runs of equal indices."""
    uses = Counter(
        table.columns[node.inputs[position]]
        for node, path, _ in found.steps
        if path.summed and isinstance(node.op, upstream.WRITES)
        for position in path.inputs
        if position > 1 and node.inputs[position] in table.columns
    )
    return max(uses, key=uses.__getitem__, default=None)


def _sorted(arrays: Sequence[np.ndarray], column: int | None) -> list[np.ndarray] | None:
    """The rows in the order of one column, unless they are in it already."""
    if column is None or sum(array.nbytes for array in arrays) > columns.MOST_BYTES_COPIED:
        return None
    if np.all((index := arrays[column][:, 0])[:-1] <= index[1:]):
        return None
    order = np.argsort(index, kind="stable")
    return [columns.taken(array, order) for array in arrays]


def _merged(table: _Table, roles: degrees.Roles, count: int, most: int) -> _Weighted | None:
    free = [*sorted(roles.squared), *sorted(roles.linear)]
    keys = [array for i, array in enumerate(table.arrays) if i not in free]
    if keys and groups.share_distinct(keys, count) == 1:
        return None
    found, arrays = groups.grouped(keys, count), [table.arrays[i] for i in free]
    squared, linear = arrays[: len(roles.squared)], arrays[len(roles.squared) :]
    if (summary := summaries.summarised(found, squared, linear, most)) is None:
        return None
    made = dict(zip(free, summary.values, strict=True))
    new = [made[i] if i in made else array[summary.taken] for i, array in enumerate(table.arrays)]
    if len(summary.weights) == 1:  # A single number would be written into the code.
        return _Weighted([array[[0, 0]] for array in new], summary.weights[[0, 0]] / 2)
    return _Weighted(new, summary.weights)


def _fewest(found: Rows, table: _Table) -> _Weighted | None:
    """Equal rows as one, or a summary of each group if that is shorter still.

    Data of a kind that merges get weights and one dtype even if these do not, so that a refit on
    more rows has the same kernel.
    """
    count, most = found.count, int(found.count * _MOST_LEFT)
    variety = functools.cache(lambda i: groups.share_distinct([table.arrays[i]], count))
    roles = degrees.roles(found.steps, table.columns, variety)
    best = _merged(table, degrees.Roles(frozenset(), frozenset()), count, most)
    if free := roles.linear | roles.squared:
        best = _merged(table, roles, count, len(best.weights) - 1 if best else most) or best
    keys = (array for i, array in enumerate(table.arrays) if i not in free)
    if best is None and not all(map(groups.is_discrete, keys)):
        return None
    arrays, weights = best or (table.arrays, np.ones(count))
    return _Weighted(
        [np.asarray(a, float) if i in free else a for i, a in enumerate(arrays)], weights
    )


def _without_length(shape: Sequence[int | None], axis: int) -> list[int | None]:
    return [None if at == axis else length for at, length in enumerate(shape)]


def _constants(
    found: Rows, table: _Table, arrays: Sequence[np.ndarray], is_open: bool
) -> Iterator[tuple[Variable, Variable]]:
    """Each constant, and one with the new rows. The type of an open one does not count them."""
    for data, axis in found.data.items():
        array, known = arrays[table.columns[data]], data.type.shape
        known = _without_length(known, axis) if is_open else known
        array = array.reshape(-1, *np.moveaxis(graphs.value_of(data), axis, 0).shape[1:])
        yield data, graphs.constant(np.moveaxis(array, 0, axis), known, data.name)


class _Edit:
    """The change to the nodes along one axis of rows."""

    def __init__(self, found: Rows, weights: np.ndarray) -> None:
        self.paths = {step.node: step.path for step in found.steps}
        self.weights = functools.cache(lambda t: graphs.constant(weights.astype(t), [None]))
        summed = [node.inputs[at] for node, path in self.paths.items() for at, _ in path.summed]
        self.count: Any = Shape_i(0)(self.weights(summed[0].type.dtype if summed else "float64"))

    def _counter(self, node: Apply, old: Variable) -> Variable:
        if isinstance(node.op, SpecifyShape):
            return NoneConst
        if not old.type.ndim:
            return self.count
        positions: Any = ARange("int64")(np.int64(0), self.count, np.int64(1))
        order = [0 if length > 1 else "x" for length in graphs.value_of(old).shape]
        return positions if order == [0] else positions.dimshuffle(order)

    def _weighted(self, operand: Variable, from_end: int) -> Variable:
        weights = self.weights(operand.type.dtype)
        return pt.mul(
            operand, pt.shape_padright(weights, from_end - 1) if from_end > 1 else weights
        )

    def remake(self, node: Apply, operands: list[Variable]) -> Sequence[Variable]:
        path, types = self.paths[node], [output.type for output in node.outputs]
        if path.counter is not None:
            operands[path.counter] = self._counter(node, operands[path.counter])
        if path.summed:

            def cost(choice: tuple[int, int]) -> tuple[bool, int]:
                given = operands[choice[0]]
                return isinstance(given, Constant), -given.type.shape.count(1)

            position, from_end = min(path.summed, key=cost)
            operands[position] = self._weighted(operands[position], from_end)
        if (axis := path.output) is not None:
            types = [type_.clone(shape=_without_length(type_.shape, axis)) for type_ in types]
        return graphs.applied(node, operands, types)


def merge(outputs: Sequence[Variable]) -> tuple[list[Variable], list[Verdict]]:
    """The outputs on as few rows as give the same sums, and a verdict on each axis of rows."""
    edits: dict[Apply, _Edit] = {}
    data: dict[Variable, Variable] = {}
    changed: set[Apply] = set()
    verdicts = []
    for found in rows.find(outputs) if merges_rows.get() else ():
        if not config.numba__fastmath:
            found.stop("numba__fastmath is off")
        if not changed.isdisjoint(step.node for step in found.steps):
            continue  # An array changes along one axis only.
        if found.obstacle:
            verdicts.append(Verdict(found.count, found.count, found.obstacle))
            continue
        table = _Table.of(found)
        weighted = _fewest(found, table)
        arrays = [*weighted.arrays, weighted.weights[:, None]] if weighted else table.arrays
        in_order = _sorted(arrays, _group_index(found, table))
        arrays = in_order or arrays
        if weighted:
            edit = _Edit(found, arrays[-1][:, 0])
            edits |= dict.fromkeys(edit.paths, edit)
        if weighted or in_order:
            data.update(_constants(found, table, arrays, is_open=bool(weighted)))
            changed.update(step.node for step in found.steps)
        why = "" if len(arrays[0]) < found.count else _NO_GAIN
        verdicts.append(Verdict(found.count, len(arrays[0]), why, bool(in_order)))

    def remake(node: Apply, operands: list[Variable]) -> Sequence[Variable]:
        return (edits[node].remake if node in edits else graphs.applied)(node, operands)

    return graphs.rebuilt(outputs, data, remake) if data else list(outputs), verdicts
