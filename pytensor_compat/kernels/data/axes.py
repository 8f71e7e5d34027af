"""What an op does along each axis of its operands, and of what degree it is in them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join, Split
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import BlockwiseWithCoreShape
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.type import TensorType

from pytensor_compat.kernels.data.split import is_pure
from pytensor_compat.parameters.sources import Provenance
from pytensor_compat.upstream import numba_ops
from pytensor_compat.upstream import operands as upstream

Terms = Sequence[tuple[int, ...]]


class Path(NamedTuple):
    """Axes of one node that run together: position ``i`` of each meets only position ``i``.

    Attributes
    ----------
    inputs
        The axis of each operand that has one, by the operand's position.
    output
        The axis of the outputs. None if the path ends, in a way that ignores its order.
    summed
        At a sum, the operands of which any one may take the weights, each with the axis for them,
        counted from the last as 1. At any other end a repeated position counts once.
    counter
        A constant operand that is the length of the path, or is ``arange`` of that.
    """

    inputs: Mapping[int, int]
    output: int | None
    summed: Sequence[tuple[int, int]] = ()
    counter: int | None = None


class Behaviour(NamedTuple):
    """An axis that is on none of ``paths`` has to stay as it is.

    ``terms`` spells the result as a sum of products of operands: ``[(0, 0)]`` is a square. The
    result may depend in any way on an operand that is in no term.
    """

    paths: Sequence[Path] = ()
    terms: Terms = ()


def _each(positions: Iterable[int]) -> Terms:
    return [(position,) for position in positions]


def _broadcast(node: Apply, positions: Iterable[int], from_end: int) -> dict[int, int]:
    """The operands that do not repeat along an axis which is counted from the last, as 1."""
    shapes = {position: node.inputs[position].type.shape for position in positions}
    return {
        position: len(shape) - from_end
        for position, shape in shapes.items()
        if len(shape) >= from_end and shape[-from_end] != 1
    }


def _alike(node: Apply, positions: Sequence[int], but: Iterable[int] = ()) -> list[Path]:
    """For operands and outputs that have the same axes."""
    ndim = node.outputs[0].type.ndim
    axes = sorted(set(range(ndim)) - {axis % ndim for axis in but})
    return [Path(dict.fromkeys(positions, axis), axis) for axis in axes]


def _elemwise(node: Apply) -> Behaviour:
    op, positions, ndim = node.op.scalar_op, range(len(node.inputs)), node.outputs[0].type.ndim
    terms: dict[type, Terms] = {
        **dict.fromkeys(
            (ps.Add, ps.Cast, ps.Identity, ps.Neg, ps.Second, ps.Sub), _each(positions)
        ),
        ps.Mul: [tuple(positions)],
        ps.Sqr: [(0, 0)],
        ps.Switch: _each((1, 2)),
        ps.TrueDiv: [(0,)],
    }
    paths = [Path(_broadcast(node, positions, ndim - axis), axis) for axis in range(ndim)]
    return Behaviour(paths, terms.get(type(op), ()))


def _dimshuffle(node: Apply) -> Behaviour:
    order = enumerate(node.op.new_order)
    return Behaviour([Path({0: old}, new) for new, old in order if old != "x"], [(0,)])


def _axes_of(node: Apply) -> set[int]:
    ndim, axis = node.inputs[0].type.ndim, node.op.axis
    return set(range(ndim)) if axis is None else {int(a) % ndim for a in np.ravel(axis)}


def _passing(node: Apply, reduced: set[int]) -> list[Path]:
    kept = (axis for axis in range(node.inputs[0].type.ndim) if axis not in reduced)
    return [Path({0: old}, new) for new, old in enumerate(kept)]


def _reduction(node: Apply) -> Behaviour:
    op, reduced = node.op.scalar_op, _axes_of(node)
    paths, ndim = _passing(node, reduced), node.inputs[0].type.ndim
    if type(op) is ps.Add:
        paths += [Path({0: axis}, None, [(0, ndim - axis)]) for axis in reduced]
        return Behaviour(paths, [(0,)])
    if isinstance(op, (ps.AND, ps.OR, type(ps.maximum), type(ps.minimum))):
        paths += [Path({0: axis}, None) for axis in reduced]
    return Behaviour(paths)


def _along(node: Apply) -> Behaviour:
    """A softmax, or the like."""
    if node.outputs[0].type.ndim < node.inputs[0].type.ndim:
        return Behaviour(_passing(node, _axes_of(node)))
    return Behaviour(_alike(node, range(len(node.inputs)), _axes_of(node)))


def _dot(node: Apply) -> Behaviour:
    batch = int(isinstance(node.op, BatchedDot))
    left, right = (operand.type.ndim - batch for operand in node.inputs)
    paths = [Path({0: batch + left - 1, 1: batch}, None, [(0, 1), (1, right)])]
    paths += [Path({0: 0, 1: 0}, 0)] * batch
    paths += [Path({0: batch}, batch)] * (left == 2)
    paths += [Path({1: batch + 1}, batch + left - 1)] * (right == 2)
    return Behaviour(paths, [(0, 1)])


def _solve(node: Apply) -> Behaviour:
    return Behaviour([Path({1: 1}, 1)] * (node.inputs[1].type.ndim == 2), [(1,)])


def _blockwise(node: Apply) -> Behaviour:
    inner = node.op.fgraph.outputs[0].owner
    if len(node.op.fgraph.apply_nodes) > 1 or not hasattr(inner.op, "core_op"):
        return Behaviour()
    arrays = list(enumerate(node.inputs[: -len(node.outputs)]))  # The core shapes come last.
    paths = [
        Path({position: axis for position, array in arrays if array.type.shape[axis] != 1}, axis)
        for axis in range(inner.op.batch_ndim(inner))
    ]
    return Behaviour(paths)


def _same(node: Apply) -> Behaviour:
    return Behaviour(_alike(node, [0]), [(0,)])


def _counter(node: Apply, position: int) -> int | None:
    given = node.inputs[position]
    return position if isinstance(given, Constant) and given.data is not None else None


def _specify_shape(node: Apply) -> Behaviour:
    paths = [
        Path({0: axis}, axis, counter=_counter(node, axis + 1))
        for axis, length in enumerate(node.inputs[1:])
        if isinstance(length, Constant)
    ]
    return Behaviour(paths, [(0,)])


def _alloc(node: Apply) -> Behaviour:
    ndim = node.outputs[0].type.ndim
    paths = [
        Path(_broadcast(node, [0], ndim - axis), axis, counter=axis + 1)
        for axis in range(ndim)
        if _counter(node, axis + 1)
    ]
    return Behaviour(paths, [(0,)])


def _in_parts(node: Apply) -> Behaviour:
    if (found := upstream.parts_of(node)) is None:
        return Behaviour()
    return Behaviour(_alike(node, found[0], [found[1]]), _each(found[0]))


def _counts_up(index: Variable, axis: int) -> bool:
    """Whether an index is 0, 1, 2... along one axis, and has no other."""
    if not isinstance(index, Constant) or not 1 < index.data.size == index.data.shape[axis]:
        return False
    values = index.data.ravel()
    return values[-1] == len(values) - 1 and np.array_equal(values, np.arange(len(values)))


def _selection(node: Apply, entries: Sequence[upstream.Entry]) -> list[Path | None]:
    """For each axis of ``array[entries]``, where it comes from. ``output`` is the array's axis."""
    indexed = {entry: axis for axis, entry in entries if isinstance(entry, int)}
    sliced: list[Path | None] = [
        Path({}, axis) if entry == upstream.WHOLE else None
        for axis, entry in entries
        if isinstance(entry, slice)
    ]
    arrays = [position for position in indexed if getattr(node.inputs[position].type, "ndim", 0)]
    gathered: list[Path | None] = []
    for from_end in range(max((node.inputs[p].type.ndim for p in arrays), default=0), 0, -1):
        indices = _broadcast(node, arrays, from_end)
        counters = [p for p, axis in indices.items() if _counts_up(node.inputs[p], axis)]
        if counters:  # As in p[arange(n), y], which takes one element of each row.
            del indices[counters[0]]
            gathered.append(Path(indices, indexed[counters[0]], counter=counters[0]))
        else:
            gathered.append(Path(indices, None))
    places = [place for place, entry in enumerate(entries) if isinstance(entry.by, int)]
    start = places[0] if places and places[-1] - places[0] < len(places) else 0  # NumPy's rule.
    return [*sliced[:start], *gathered, *sliced[start:]]


def _read(node: Apply) -> Behaviour:
    if (entries := upstream.indices_of(node)) is None:
        return Behaviour()
    paths = []
    for axis, path in enumerate(_selection(node, entries)):
        if path is not None:
            own = {} if path.output is None else {0: path.output}
            paths.append(path._replace(inputs={**path.inputs, **own}, output=axis))
    return Behaviour(paths, [(0,)])


def _write(node: Apply) -> Behaviour:
    if (entries := upstream.indices_of(node)) is None:
        return Behaviour()
    adds = not (node.op.set_instead_of_inc or getattr(node.op, "ignore_duplicates", False))
    selection, paths = _selection(node, entries), []
    for axis, path in enumerate(selection):
        if path is not None:
            inputs = {**path.inputs, **_broadcast(node, [1], len(selection) - axis)}
            if path.output is not None:
                paths.append(path._replace(inputs={**inputs, 0: path.output}))
            elif adds:
                paths.append(Path(inputs, None, [(1, len(selection) - axis)]))
    return Behaviour(paths, _each((0, 1)))


_RULES: dict[Any, Callable[[Apply], Behaviour]] = {
    Elemwise: _elemwise,
    DimShuffle: _dimshuffle,
    CAReduce: _reduction,
    **dict.fromkeys((Dot, BatchedDot), _dot),
    **dict.fromkeys((numba_ops.SolveTriangular, numba_ops.CholeskySolve), _solve),
    BlockwiseWithCoreShape: _blockwise,
    **dict.fromkeys((CumOp, *upstream.SOFTMAXES), _along),
    **dict.fromkeys((CheckAndRaise, DeepCopyOp, ViewOp), _same),
    SpecifyShape: _specify_shape,
    Alloc: _alloc,
    **dict.fromkeys((Join, Split), _in_parts),
    **dict.fromkeys(upstream.READS, _read),
    **dict.fromkeys(upstream.WRITES, _write),
}


def behaviour_of(node: Apply, provenance: Provenance) -> Behaviour:
    rule = next((_RULES[base] for base in type(node.op).__mro__ if base in _RULES), None)
    if rule is None or not all(type(output.type) is TensorType for output in node.outputs):
        return Behaviour()
    paths, terms = rule(node) if is_pure(node.op, provenance) else Behaviour()
    return Behaviour([path for path in paths if path.inputs or path.output is not None], terms)
