"""Every length is a parameter, except 0, 1 and the number of entries in a shape."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from pytensor.graph.type import Type
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.shape import Reshape, Shape, SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor, indices_from_subtensor
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, Node, type_of
from frozen_graph.payload import Payload
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.payloads import type_in, type_payload
from pytensor_compat.parameters.policy import is_integer, length_positions
from pytensor_compat.upstream import lines

Lengths = tuple[int | None, ...]


def static_shape(node: Node) -> Lengths:
    type_ = type_in(type_of(node))
    return type_.shape if type(type_) is TensorType else ()


def without_lengths(type_: Type) -> Type:
    if type(type_) is not TensorType or not any(n and n > 1 for n in type_.shape):
        return type_
    return TensorType(type_.dtype, tuple([n if n in (0, 1) else None for n in type_.shape]))


@functools.lru_cache(maxsize=1024)
def erased(type_: Payload) -> Payload:
    before, hints = type_.value.thing
    return type_ if (after := without_lengths(before)) is before else type_payload(after, hints)


def is_integer_vector(node: Node) -> bool:
    return len(static_shape(node)) == 1 and is_integer(type_in(type_of(node)).dtype)


def shape_vectors(graph: FrozenFunctionGraph) -> set[Node]:
    """The vectors that keep their length: it is a number of dimensions, or of inputs."""
    found: set[Node] = set()
    wanted: set[Node] = set()
    for node in reversed(graph.nodes):
        op, inputs = node.op.value.thing, node.inputs
        if isinstance(op, Shape | MakeVector):
            found.add(node)
        elif vectors := [at for at, operand in enumerate(inputs) if is_integer_vector(operand)]:
            shapes: Collection[int] = length_positions(op, len(inputs))
            if not wanted.isdisjoint(node.outputs):
                shapes = vectors
            elif isinstance(op, OpRecord) and op.body is not None:
                inner = op.body.graph
                offset, kept = len(inputs) - len(inner.inputs), shape_vectors(inner)
                shapes = [given.index + offset for given in inner.inputs if given in kept]
                shapes += _core_shapes(op, len(inputs))
            wanted.update(inputs[at] for at in vectors if at in shapes)
    return found | wanted


def _core_shapes(op: OpRecord, count: int) -> list[int]:
    """Numba's forms of a Blockwise and of a draw take shapes that their bodies do not use."""
    if not issubclass(op.cls, lines.LOWERED_OPS) or not op.cls.__name__.endswith("CoreShape"):
        return []
    assert op.body is not None
    last = op.body.graph.nodes[-1]
    wrapped = last.op.value.thing
    batched = isinstance(wrapped, Blockwise) or isinstance(wrapped, OpRecord)
    return [*range(count - len(last.types), count)] if batched else [0]


def writes_everywhere(node: FrozenApply, known: Mapping[Node, np.ndarray]) -> bool:
    """Whether a node writes to slices that are the whole array, as the gradient of ``x[:n]``."""
    if type(op := node.op.value.thing) is not IncSubtensor:
        return False
    target, part, *bounds = node.inputs
    shape = static_shape(target)
    if type_of(part) is not type_of(target) or None in shape or not set(bounds) <= known.keys():
        return False
    numbers: list[Any] = [int(known[bound]) for bound in bounds]
    indices: tuple[Any, ...] = indices_from_subtensor(numbers, op.idx_list)
    return all(range(n or 0)[at] == range(n or 0) for n, at in zip(shape, indices, strict=False))


def changes_nothing(node: FrozenApply, known: Mapping[Node, np.ndarray]) -> bool:
    """Whether a node only hands on its first input, where stock needs lengths to see that.

    Stock removes such a node, and may then find something to stabilize.
    """
    op = node.op.value.thing
    if type(op) is Subtensor:
        if not all(isinstance(index, slice) and index.step is None for index in op.idx_list):
            return False
    elif isinstance(op, lines.ARRAY_READS):
        index, length = known.get(node.inputs[-1]), static_shape(node.inputs[0])[:1]
        if len(node.inputs) > 2 or len(getattr(op, "idx_list", "1")) > 1 or index is None:
            return False
        if index.shape != length or not np.array_equal(index, np.arange(index.size)):
            return False
    elif type(op) is SpecifyShape:  # Its type keeps the operand's lengths, whatever it demands.
        demanded = zip(node.inputs[1:], static_shape(node), strict=True)
        if any(v in known and known[v] != n for v, n in demanded):
            return False
    elif type(op) not in (Reshape, Alloc):
        return False
    first, *rest = node.inputs
    same = type_of(first) is node.type and None not in static_shape(node)
    return same and all(v in known or isinstance(v, FrozenConstant) for v in rest)
