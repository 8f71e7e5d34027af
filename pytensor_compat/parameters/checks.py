"""The errors that stock raises because it knows lengths, which hiding those must not lose."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.fg import FunctionGraph
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.rewriting.shape import ShapeFeature
from pytensor.tensor.shape import Reshape, Shape, Shape_i
from pytensor.tensor.subtensor import IncSubtensor, indices_from_subtensor

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenInput, Node, type_of
from frozen_graph.payload import Payload
from frozen_graph.traversal import copy_paths, postorder, same_op
from pytensor_compat.conversion.freezing import capture, node_order
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.conversion.thawing import revive
from pytensor_compat.parameters.lengths import is_integer_vector, static_shape
from pytensor_compat.parameters.trace import REASON
from pytensor_compat.parameters.values import DataError
from pytensor_compat.upstream import lines

_agrees = CheckAndRaise(ValueError, "an array's length does not match that of the data")


class Meeting(NamedTuple):
    """An axis of unknown length, which an op requires to be ``length``."""

    node: Node
    axis: int
    length: int


def _source(node: Node, axis: int, loose: Collection[Node]) -> tuple[Node, int]:
    while isinstance(node, FrozenApply):
        op = node.op.value.thing
        if isinstance(op, DimShuffle):
            node, axis = node.inputs[0], int(op.new_order[axis])
            continue
        operands = node.inputs if isinstance(op, Elemwise) else ()
        found = [v for v in operands if v in loose and static_shape(v)[axis] is None]
        if not found:
            break
        node = found[0]
    return node, axis


def _tied_axes(node: FrozenApply) -> list[list[tuple[Node, int]]]:
    """Groups of axes that an op needs to be equally long, where a rewrite may remove that op."""
    op, inputs = node.op.value.thing, node.inputs
    ranks = [len(static_shape(operand)) for operand in inputs]
    if isinstance(op, Elemwise):
        return [[(operand, axis) for operand in inputs] for axis in range(ranks[0])]
    if isinstance(op, Alloc):
        added = len(inputs) - 1 - ranks[0]
        return [[(inputs[0], axis), (node, axis + added)] for axis in range(ranks[0])]
    if isinstance(op, Reshape):
        long = [
            [(v, a) for a, n in enumerate(static_shape(v)) if n != 1] for v in (inputs[0], node)
        ]
        return [long[0] + long[1]] if len(long[0]) == len(long[1]) == 1 else []
    if isinstance(op, OpRecord) and op.body and issubclass(op.cls, lines.SYMBOLIC_OPS):
        outer = dict[Node, Node](zip(op.body.graph.inputs, inputs, strict=False))
        return [
            [(outer.get(array, array), axis) for array, axis in axes]
            for inner in op.body.graph.nodes
            for axes in _tied_axes(inner)
        ]
    if isinstance(op, Join):
        arrays = [operand for operand in inputs if static_shape(operand)]
        return [  # Not the axis that it joins along, whose length is a sum.
            [(v, axis) for v in arrays]
            for axis, n in enumerate(static_shape(node))
            if n and all(static_shape(v)[axis] in (None, n) for v in arrays)
        ]
    if isinstance(op, Dot):
        return [[(inputs[0], ranks[0] - 1), (inputs[1], 0)]]
    if isinstance(op, lines.ARRAY_WRITES) and ranks[1:] == [ranks[0], 1]:
        first = len(getattr(op, "idx_list", "1")) == 1 and is_integer_vector(inputs[2])
        return [[(inputs[1], 0), (inputs[2], 0)]] if first else []
    if isinstance(op, IncSubtensor) and ranks[0] == ranks[1] and len(inputs) == 2:
        return [[(operand, axis) for operand in inputs] for axis in range(ranks[0])]
    named = defaultdict(list)
    for operand, rank, names in zip(inputs, ranks, getattr(op, "inputs_sig", ()), strict=False):
        for axis, name in enumerate(names, rank - len(names)) if isinstance(op, Blockwise) else ():
            named[name].append((operand, axis))
    return list(named.values())


def _required(node: FrozenApply) -> Iterator[Meeting]:
    """The lengths that a node needs of its operands. A Scan needs what its step does."""
    for axes in _tied_axes(node):
        known = max(static_shape(array)[axis] or 0 for array, axis in axes)
        yield from (Meeting(array, axis, known) for array, axis in axes if known > 1)
    op = node.op.value.thing
    if isinstance(op, OpRecord) and op.cls is Scan and op.body and (met := meetings(op.body.graph)):
        places = cast(Scan, revive(op)).get_oinp_iinp_iout_oout_mappings()
        for given, axis, n in met:
            if isinstance(given, FrozenInput):
                array = node.inputs[places["outer_inp_from_inner_inp"][given.index]]
                yield Meeting(array, axis + len(static_shape(array)) - len(static_shape(given)), n)


def _always_run(node: Node) -> Sequence[Node]:
    """A branch that is not taken may have any lengths."""
    is_lazy = isinstance(node, FrozenApply) and isinstance(node.op.value.thing, lines.IfElse)
    return node.inputs[:1] if is_lazy else node.inputs


def meetings(graph: FrozenFunctionGraph) -> list[Meeting]:
    """Where an input's unknown length meets a known one.

    Stock checks it through the types, even after cancelling the ``y`` of ``x + y - y``.
    """
    loose: set[Node] = {given for given in graph.inputs if None in static_shape(given)}
    found: dict[Meeting, None] = {}
    certain = set(postorder(graph.outputs if loose else (), _always_run))
    for node in graph.nodes if loose else ():
        if not loose.isdisjoint(node.inputs):
            for array, axis, n in _required(node) if node in certain else ():
                if array in loose and static_shape(array)[axis] is None:
                    found[Meeting(*_source(array, axis, loose), n)] = None
            loose.update(node.outputs)
    return list(found)


@functools.lru_cache(maxsize=64)
def _check(result: Payload, array: Payload, axis: int, is_input: bool) -> FrozenFunctionGraph:
    inputs = [type_in(result)(), type_in(array)(), pt.lscalar()]
    # Shape inference spares computing an array, but may assume the very length that is checked.
    own = Shape_i(axis)(inputs[1]) if is_input else inputs[1].shape[axis]
    check = _agrees.make_node(inputs[0], pt.eq(own, inputs[2]))
    return capture(inputs, check.outputs, labelled=False).graph


def checked(result: Node, array: Node, axis: int, length: Node) -> Node:
    """``result``, provided that an array has a length. At the top, this hides no pattern."""
    graph = _check(type_of(result), type_of(array), axis, isinstance(array, FrozenInput))
    operands: dict[Node, Node] = dict(zip(graph.inputs, (result, array, length), strict=True))
    return copy_paths(graph.outputs, operands, same_op, distinct=False)[graph.outputs[0]]


def settle(fgraph: FunctionGraph) -> None:
    """Infer each checked length now, before a rewrite can assume that its check holds."""
    nodes = node_order(fgraph.outputs, {}) if lines.MERGES_INFERRED_SHAPES else ()
    if conditions := [node.inputs[1] for node in nodes if node.op == _agrees]:
        FunctionGraph(outputs=conditions, features=[shapes := ShapeFeature()], clone=False)
        for node in node_order(conditions, {}):
            if type(node.op) is Shape and fgraph.clients.get(node.outputs[0]):
                (array,) = node.inputs
                entries = [shapes.get_shape(array, axis) for axis in range(array.type.ndim)]
                (vector,) = MakeVector("int64").make_node(*entries).outputs
                fgraph.replace(node.outputs[0], vector, reason=REASON)


def _is_out_of_range(node: FrozenApply, known: Mapping[Node, np.ndarray]) -> bool:
    """Whether a known index array points outside an axis of known length."""
    op = node.op.value.thing
    if not isinstance(op, lines.ARRAY_READS + lines.ARRAY_WRITES):
        return False
    given: list[Any] = [known.get(v) for v in node.inputs[1 + isinstance(op, lines.ARRAY_WRITES) :]]
    indices: tuple[Any, ...] = indices_from_subtensor(given, getattr(op, "idx_list", ()))
    for n, index in zip(static_shape(node.inputs[0]), indices, strict=False):
        if isinstance(index, slice):
            continue
        if index is None or index.dtype.kind == "b":  # A mask may span several axes.
            break
        if n is not None and index.size and not -n <= int(index.min()) <= int(index.max()) < n:
            return True
    return False


def refuse_contradictions(node: FrozenApply, known: Mapping[Node, np.ndarray]) -> None:
    """Leave a node that cannot run to stock: one of our rewrites might remove it."""
    if _is_out_of_range(node, known):
        raise DataError("an index is out of range")
    # The commonest op refuses such operands when it is built.
    for axes in () if isinstance(node.op.value.thing, Elemwise) else _tied_axes(node):
        if len({static_shape(array)[axis] for array, axis in axes} - {None, 1}) > 1:
            raise DataError("two lengths that must agree do not")
