"""The search of a graph for an index that is out of range, or for lengths that disagree."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar.basic import ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor, indices_from_subtensor
from pytensor.tensor.type import TensorType
from pytensor.tensor.type_other import NoneTypeT

from frozen_graph.traversal import postorder
from pytensor_compat.diagnosis.replay import UNKNOWN, Replay
from pytensor_compat.diagnosis.steps import Steps
from pytensor_compat.upstream import lines

_WRITES = (IncSubtensor, *lines.ARRAY_WRITES)
_INDEXING = (Subtensor, *lines.ARRAY_READS, *_WRITES)


class Axis(NamedTuple):
    """``holder`` is an array that has this length, or else an integer that gives it."""

    holder: Variable
    length: int


class Mismatch(NamedTuple):
    node: Apply
    first: Axis
    second: Axis


class Lookup(NamedTuple):
    """An index into one axis. ``beyond`` is out of range; it is None if the index is not known."""

    array: Variable
    axis: int
    length: int
    indices: Variable
    beyond: int | None = None


Fault = Mismatch | Lookup
#: Axes with one label must have one length.
Labelled = Iterator[tuple[object, Axis]]


def _axes(replay: Replay, array: Variable, core: Sequence[object] = ()) -> Labelled:
    """The last axes get the labels ``core``. The others broadcast, so they count from the end."""
    shape = replay.shape(array) or ()
    for label, length in zip(core[::-1], shape[::-1], strict=False):
        yield label, Axis(array, length)
    batch = len(shape) - len(core)
    for axis in range(batch):
        if array.type.shape[axis] != 1:
            yield axis - batch, Axis(array, shape[axis])


def _asked_for(replay: Replay, lengths: Sequence[Variable]) -> Labelled:
    """The axes of a shape that is given as operands: a vector, or a number for each axis."""
    values = [(holder, replay.value(holder)) for holder in lengths]
    listed = [(holder, length) for holder, value in values for length in np.ravel(value)]
    for axis, (holder, length) in enumerate(listed, -len(listed)):
        if isinstance(length, np.integer):
            yield axis, Axis(holder, int(length))


def _indices(node: Apply) -> Iterator[tuple[int, Any]]:
    """Each index that is no slice, with the first axis that it applies to."""
    given = node.inputs[1 + isinstance(node.op, _WRITES) :]
    entries, axis = getattr(node.op, "idx_list", ()), 0
    for index in indices_from_subtensor(given, entries) if entries else given:
        type_ = getattr(index, "type", None)
        if isinstance(type_, TensorType | ScalarType):
            yield axis, index
            axis += type_.ndim if type_.dtype == "bool" else 1
        else:
            axis += not isinstance(type_, NoneTypeT)


def _labelled(replay: Replay, node: Apply) -> Labelled:
    op, given = node.op, node.inputs
    if isinstance(op, Elemwise):
        for array in given:
            yield from _axes(replay, array)
    elif isinstance(op, Dot):
        yield from _axes(replay, given[0], "mk"[-given[0].ndim :])  # type: ignore[attr-defined]
        yield from _axes(replay, given[1], "kn"[: given[1].ndim])  # type: ignore[attr-defined]
    elif isinstance(op, Blockwise | RandomVariable):
        for array, core in zip(given[-len(op.inputs_sig) :], op.inputs_sig, strict=False):
            yield from _axes(replay, array, core)
        if isinstance(op, RandomVariable):
            yield from _asked_for(replay, [op.size_param(node)])
    elif isinstance(op, Alloc | SpecifyShape):
        yield from _axes(replay, given[0])
        yield from _asked_for(replay, given[1:])
    elif isinstance(op, Join):
        arrays = [array for array in given if array.type.ndim]
        along = replay.value(given[0]) if len(arrays) < len(given) else op.axis
        for array in arrays if along is not UNKNOWN else ():
            axes = _axes(replay, array, range(array.type.ndim))
            yield from (pair for pair in axes if pair[0] != along % array.type.ndim)
    elif isinstance(op, _INDEXING):
        yield from _axes(replay, given[0], range(given[0].type.ndim))
        for axis, index in _indices(node):
            if index.type.dtype == "bool":
                yield from _axes(replay, index, range(axis, axis + index.type.ndim))
            else:
                yield from (pair for pair in _axes(replay, index) if pair[1].length != 1)


def _mismatches(replay: Replay, node: Apply) -> Iterator[Mismatch]:
    first: dict[object, Axis] = {}
    for label, axis in _labelled(replay, node):
        if first.setdefault(label, axis).length != axis.length:
            yield Mismatch(node, first[label], axis)


def _lookups(replay: Replay, node: Apply) -> list[Lookup]:
    if not isinstance(node.op, _INDEXING) or (shape := replay.shape(node.inputs[0])) is None:
        return []
    indices = [(axis, index) for axis, index in _indices(node) if index.type.dtype != "bool"]
    if any(0 in (replay.shape(index) or ()) for _, index in indices):
        return []  # Nothing is read.
    return [Lookup(node.inputs[0], axis, shape[axis], index) for axis, index in indices]


def _out_of_range(replay: Replay, lookups: Iterable[Lookup]) -> Iterator[Lookup]:
    for lookup in lookups:
        if (value := replay.value(lookup.indices)) is UNKNOWN:
            yield lookup
            continue
        for extreme in (int(np.max(value, initial=0)), int(np.min(value, initial=0))):
            if np.size(value) and not -lookup.length <= extreme < lookup.length:
                yield lookup._replace(beyond=extreme)


def _nodes_that_run(replay: Replay, outputs: Sequence[Variable]) -> list[Apply]:
    def needed(variable: Variable) -> Sequence[Variable]:
        if not (variable.owner and isinstance(variable.owner.op, lines.IfElse)):
            return replay.operands(variable)
        condition, *branches = variable.owner.inputs
        if (is_true := replay.value(condition)) is UNKNOWN:
            return [condition]
        taken = branches if is_true else branches[len(branches) // 2 :]
        return [condition, taken[variable.owner.outputs.index(variable)]]

    order = (v for v in postorder(outputs, needed) if v not in replay.stands_for)
    return list(dict.fromkeys(variable.owner for variable in order if variable.owner))


def _in_steps(replay: Replay, steps: Steps) -> Iterator[Fault]:
    """A Scan's first step is searched whole, and the others for the indices that change."""
    nodes = _nodes_that_run(replay, steps.outputs)
    lookups = [own for n in nodes for own in _lookups(replay, n) if own.indices in steps.changing]
    for step in steps.each([lookup.indices for lookup in lookups]):
        yield from _out_of_range(replay, lookups) if step else search(replay, steps.outputs)


def search(replay: Replay, outputs: Sequence[Variable]) -> Iterator[Fault]:
    """The faults on the way to some outputs, and the lookups that may be faults, in order."""
    for node in _nodes_that_run(replay, outputs):
        yield from _mismatches(replay, node)
        yield from _out_of_range(replay, _lookups(replay, node))
        if isinstance(node.op, Scan):
            yield from _in_steps(replay, Steps(replay, node))
