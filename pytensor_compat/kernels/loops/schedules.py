"""How a loop runs. Each pass takes a loop, and gives one that computes the same."""

from __future__ import annotations

import itertools
import logging
import math
from typing import NamedTuple

import numpy as np

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import Node
from frozen_graph.traversal import ancestry
from pytensor_compat.kernels.llvm.values import Array
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.body import op_of
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.vectors.lanes import VectorArithmetic
from pytensor_compat.upstream import numba_runtime

#: Axes that one counter runs through, from the slowest to the fastest.
Level = tuple[int, ...]
#: A step takes up to so many registers of elements, whose chains of instructions overlap.
_MOST_REGISTERS = 4
#: It takes fewer if its body, once for each, would have more nodes than this.
_MOST_NODES = 400


class Layout(NamedTuple):
    """What is known of an array when its loop is compiled.

    Attributes
    ----------
    strides
        In bytes, or None for one that is passed at each call.
    order
        If the array has no gaps: its axes that may be longer than 1, from the slowest on.
    """

    dtype: str
    strides: tuple[int | None, ...]
    order: tuple[int, ...]

    @classmethod
    def of(cls, array: Array) -> Layout:
        long = [axis for axis, length in enumerate(array.shape) if length != "1"]
        strides = tuple(
            0 if axis not in long else None if stride.startswith("%") else int(stride)
            for axis, stride in enumerate(array.strides)
        )
        order = {"C": long, "F": long[::-1]}.get(array.kind.layout, [])
        return cls(array.kind.dtype, strides, tuple(order))


class Access(NamedTuple):
    """How one load or store moves through its array.

    Attributes
    ----------
    follows
        For each of the array's axes, the loop's axis whose counter is its index, or None.
    jumps
        The loop's axes along which an index is computed.
    """

    layout: Layout
    follows: tuple[int | None, ...]
    jumps: frozenset[int]

    def moves_along(self, axis: int) -> bool:
        return axis in self.follows or axis in self.jumps

    def is_contiguous(self, axis: int) -> bool:
        pairs = zip(self.follows, self.layout.strides, strict=True)
        strides = [stride for own, stride in pairs if own == axis]
        return axis not in self.jumps and strides == [np.dtype(self.layout.dtype).itemsize]

    def runs_on(self, outer: int, inner: int) -> bool:
        """Whether a step along ``outer`` is a step past the end of ``inner``."""
        if not (self.moves_along(outer) or self.moves_along(inner)):
            return True
        order = [self.follows[axis] for axis in self.layout.order]
        once = self.follows.count(outer) == self.follows.count(inner) == 1
        neighbours = (outer, inner) in itertools.pairwise(order)
        return once and neighbours and self.jumps.isdisjoint((outer, inner))


class Loop(NamedTuple):
    """A body, whose outputs are sinks and whose first inputs are the lengths of its axes.

    Attributes
    ----------
    layouts
        For each of the body's inputs. None for a number.
    nest
        From the outermost level to the innermost.
    lanes
        How many elements of the innermost level are computed at once.
    """

    body: FrozenFunctionGraph
    layouts: tuple[Layout | None, ...]
    nest: tuple[Level, ...]
    lanes: int = 1

    def accesses(self) -> dict[Node, Access]:
        axes, found = body.axes_of(ancestry(self.body.outputs)), dict[Node, Access]()
        for node in self.body.nodes:
            op, given = op_of(node), body.operands_of(node)
            if isinstance(op, body.Load | body.Store):
                array, *indices = given[isinstance(op, body.Store) :]
            elif isinstance(op, body.RowDot | body.ColumnDot):
                array, indices = given[0], [given[3], given[2]]
            else:
                continue
            follows = [
                i.axis if isinstance(i, body.Position) else None for i in map(op_of, indices)
            ]
            jumps = (axes[i] for i, own in zip(indices, follows, strict=True) if own is None)
            layout = self.layouts[self.body.inputs.index(array)]
            assert layout is not None
            found[node] = Access(layout, tuple(follows), frozenset[int]().union(*jumps))
        return found

    def __str__(self) -> str:
        return f"loop over {list(self.nest)} with {self.lanes} lanes: {self.body}"


def ordered(loop: Loop) -> Loop:
    """With that axis innermost along which most of its arrays are contiguous."""
    accesses = loop.accesses()
    # Of two writes to one element the later must stay so, and an index is checked once for a row.
    if any(access.jumps for access in accesses.values()) or numba_runtime.lanes() == 1:
        return loop
    wide = [a for a in accesses.values() if len({*a.follows, None}) > 2]

    def votes(level: Level) -> int:
        return sum(access.is_contiguous(level[-1]) for access in wide)

    best = max(reversed(loop.nest), key=votes)
    nest = loop.nest[::-1] if best == loop.nest[0] else loop.nest
    return loop._replace(nest=(*(level for level in nest if level != best), best))


def collapsed(loop: Loop) -> Loop:
    """With one level for neighbours that every array runs through as one."""
    accesses = loop.accesses()
    counted = {
        op.axis
        for node in loop.body.nodes
        for given in (node.inputs[:1] if node in accesses else node.inputs)
        if isinstance(op := op_of(given), body.Position)
    }
    nest: list[Level] = []
    for level in loop.nest:
        pair = (nest[-1][-1], level[0]) if nest else None
        if pair and counted.isdisjoint(pair) and all(a.runs_on(*pair) for a in accesses.values()):
            nest[-1] += level
        else:
            nest.append(level)
    return loop._replace(nest=tuple(nest))


def vectorised(loop: Loop, library: Library, has_small_arrays: bool) -> Loop:
    """With lanes, if it has a vector function or a product, or is vector arithmetic on runs.

    Ending each row with a partial vector costs more than a little arithmetic gains. So a nest of
    that is left to LLVM's own vectoriser, unless it has a maximum, which that does not take.
    """
    lanes, nodes, axis = numba_runtime.lanes(), loop.body.nodes, loop.nest[-1][-1]
    dtypes = [body.dtype_of(value) for node in nodes for value in node.outputs]
    if lanes == 1 or any(dtype.startswith("complex") for dtype in dtypes):
        return loop
    step, axes = VectorArithmetic.rehearsal(library), body.axes_of(ancestry(loop.body.outputs))
    for node in nodes:
        if isinstance(op := op_of(node), body.Compute) and axis in axes[node]:
            dtypes_of = (list(map(body.dtype_of, own)) for own in (node.inputs, node.outputs))
            step.rehearse(op.op, *dtypes_of)
    has_products = any(isinstance(op_of(node), body.RowDot | body.ColumnDot) for node in nodes)
    moving = [access for access in loop.accesses().values() if access.moves_along(axis)]
    runs, is_nest = sum(access.is_contiguous(axis) for access in moving), len(loop.nest) > 1
    combines = filter(None, map(body.combine_of, loop.body.outputs))
    suits = not is_nest or any(math.isinf(combine.start) for combine in combines)
    is_plain = suits and 2 * runs > len(moving) and not step.has_scalar_ops
    is_dear = step.has_functions or has_products
    if step.has_complex or not (is_dear or is_plain):
        return loop
    registers = 1 if has_small_arrays else 1 + is_dear if is_nest else _MOST_REGISTERS
    # Little arithmetic cannot hide a spill. A processor has about four registers for each lane,
    # and they must hold the loop's numbers, and each sink's total and values.
    free = math.inf if is_dear else 4 * lanes - loop.layouts[len(loop.nest) :].count(None)
    sinks = len(loop.body.outputs)
    while registers > 1 and (
        registers * len(nodes) > _MOST_NODES or (registers + 1) * sinks > free
    ):
        registers //= 2
    return loop._replace(lanes=lanes * registers)


def scheduled(loop: Loop, library: Library, has_small_arrays: bool) -> Loop:
    """All passes, in order. The arrays of an inner graph are mostly small."""
    loop = vectorised(collapsed(ordered(loop)), library, has_small_arrays)
    logging.getLogger("pytensor_compat.passes").debug("after scheduling:\n%s", loop)
    return loop
