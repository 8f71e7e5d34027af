"""Hide the number of rows from the rewrites, so that one rewritten graph serves any number.

The lengths of the data leave the types, and the integers that spell them become inputs. What
is left is the graph that a user of ``pm.Data`` would have. It computes what the caller's does,
and it is all that rewriting sees, so a wrong guess here costs only time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.features import Feature
from pytensor.graph.op import Op
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, AllocEmpty, MakeVector
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node
from frozen_graph.payload import Payload
from frozen_graph.traversal import copy_paths, same_op
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.model import Body, Mark, NodeLabel
from pytensor_compat.conversion.payloads import data_in, data_payload, tensor_type_payload, type_in
from pytensor_compat.conversion.thawing import new_constant
from pytensor_compat.fixes.exact_constants import same_bytes
from pytensor_compat.parameters.policy import SHORT
from pytensor_compat.parameters.static_shapes import Eraser

#: Rewrites and Numba make faster code for a short axis whose length they know.
FEW_ROWS = 64
#: The position from which all of an op's inputs are lengths.
FIRST_LENGTH = {AllocEmpty: 0, Alloc: 1, SpecifyShape: 1}


class Loose(NamedTuple):
    """``body`` takes ``counts`` as its last inputs."""

    body: Body
    counts: list[Any]


def suits(mode: Any) -> bool:
    """Unknown lengths leave a few scalar nodes behind, which are free only inside a kernel."""
    return "numba" in mode.linker.required_rewrites


class BroadcastWatch(Feature):
    """Notes a rewrite that gives an axis of unknown length a length of one.

    If that axis is the rows, the rewrite is faulty, and the static length would have stopped it.
    PyTensor 3.0 has one, ``local_add_of_sparse_write``.
    """

    def __init__(self) -> None:
        self.alarmed = False

    def on_change_input(
        self, fgraph: Any, node: Any, i: int, var: Any, new_var: Any, reason: Any = None
    ) -> None:
        before, after = (getattr(v.type, "broadcastable", None) for v in (var, new_var))
        self.alarmed |= before != after


def _shapes(types: Iterable[Payload]) -> list[tuple[int | None, ...]]:
    return [type_.shape for type_ in map(type_in, types) if type(type_) is TensorType]


def _lengths(types: Iterable[Payload]) -> set[int]:
    return {n for shape in _shapes(types) for n in shape if n is not None and n > FEW_ROWS}


def _has_loop(graph: FrozenFunctionGraph) -> bool:
    things = [node.op.value.thing for body in graph.nested() for node in body.nodes]
    records = [getattr(thing, "state", {}).get("core_op", thing) for thing in things]
    return any(issubclass(getattr(record, "cls", object), Scan) for record in records)


def _row_counts(graph: FrozenFunctionGraph, first_hidden: int) -> set[int]:
    """The lengths of the data and of what comes of them, unless a parameter has them too."""
    own = _lengths(given.type for given in graph.inputs[first_hidden:])
    fixed = _lengths(given.type for given in graph.inputs[:first_hidden])
    if own <= fixed:
        return set()
    from_data: set[Node] = set(graph.inputs[first_hidden:])
    types: dict[bool, set[Payload]] = {True: set(), False: set()}
    for node in graph.nodes:
        if reads_data := not from_data.isdisjoint(node.inputs):
            from_data.update(node.outputs)
        types[reads_data].update(node.types)
    counts = (own | (_lengths(types[True]) - _lengths(types[False]))) - fixed
    # Rewrites need the lengths to trim a loop's buffers, and to use a square matrix's zeros.
    shapes = _shapes(types[True] | types[False])
    if any(shape.count(n) > 1 for shape in shapes for n in counts) or _has_loop(graph):
        return set()
    return counts


def _constant(value: Any) -> FrozenConstant:
    array = np.asarray(value)
    return FrozenConstant(data_payload(array), tensor_type_payload(array.dtype.name, ()))


class _Counts:
    """Rebuilds what spells a count on an input, one for each count.

    Those inputs are int64. A narrow integer in arithmetic stays a constant: stock folds it
    into a float, but might multiply two narrow inputs first, and overflow.
    """

    def __init__(self, counts: set[int], first_input: int) -> None:
        self.counts, self.first_input = counts, first_input
        self.inputs: dict[FrozenConstant, FrozenInput] = {}

    def length(self, value: int) -> Node:
        constant = _constant(np.int64(value))
        if value not in self.counts:
            return constant
        position = self.first_input + len(self.inputs)
        return self.inputs.setdefault(constant, FrozenInput(position, constant.type))

    def _node(self, op: Op, inputs: Sequence[Node], type_: TensorType) -> Node:
        shape = tuple(None if n in self.counts else n for n in type_.shape)
        return FrozenApply(describe(op).payload, inputs, [tensor_type_payload(type_.dtype, shape)])

    def replacement(self, constant: FrozenConstant) -> Node:
        type_, hints = constant.type.value.thing
        if hints or type(type_) is not TensorType:
            return constant
        data = data_in(constant.data)
        if type(data) is not np.ndarray or data.size == 0:
            return constant
        if not self.counts.isdisjoint(data.shape):
            if not same_bytes(data, np.broadcast_to(data.flat[0], data.shape)):
                return constant
            return self._node(
                Alloc(), [_constant(data.flat[0]), *map(self.length, data.shape)], type_
            )
        if data.dtype != np.int64 or data.size > SHORT or self.counts.isdisjoint(data.flat):
            return constant
        if data.ndim == 0:
            return self.length(int(data))
        if data.ndim == 1:  # A shape. Its other entries stay known: a 1 means broadcasting.
            return self._node(MakeVector("int64"), [*map(self.length, data.tolist())], type_)
        return constant

    def widened(self, node: FrozenApply, operands: Sequence[Node]) -> tuple[Node, ...]:
        """The operands, with inputs for the narrow integers that are lengths."""

        def wide(operand: Node) -> Node:
            value = data_in(operand.data) if isinstance(operand, FrozenConstant) else None
            if isinstance(value, np.ndarray) and value.item() in self.counts:
                return self.length(value.item())
            return operand

        first = FIRST_LENGTH.get(type(node.op.value.thing), len(operands))
        return (*operands[:first], *map(wide, operands[first:]))


def _counts_as_inputs(body: Body, lengths: set[int]) -> Loose:
    graph, labels = body.graph, body.labels
    assert labels is not None
    counts = _Counts(lengths, len(graph.inputs))
    replacements: dict[Node, Node] = {c: counts.replacement(c) for c in graph.constants}
    label_of = dict(zip(graph.nodes, labels.nodes, strict=True))

    def rebuild(node: FrozenApply, operands: tuple[Node, ...]) -> FrozenApply:
        label_of.setdefault(new := same_op(node, counts.widened(node, operands)), label_of[node])
        return new

    new = copy_paths(graph.outputs, replacements, rebuild, distinct=False)
    outputs = [new[output] for output in graph.outputs]
    graph = FrozenFunctionGraph([*graph.inputs, *counts.inputs.values()], outputs)
    nodes = [
        label_of.get(node) or NodeLabel(node.op.value.thing, (), (Mark(None, {}),))
        for node in graph.nodes
    ]
    labels = labels._replace(nodes=tuple(nodes))
    return Loose(Body(graph, labels), [*map(new_constant, counts.inputs)])


def without_rows(body: Body, first_hidden: int) -> Loose | None:
    """``body`` has labels, and takes the hidden data as its inputs from ``first_hidden`` on."""
    if body.graph.scheduled or not (counts := _row_counts(body.graph, first_hidden)):
        return None
    return _counts_as_inputs(Eraser(lambda _, length: length in counts).body(body), counts)
