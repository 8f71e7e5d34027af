"""Types without lengths. Only 0, 1 and the number of entries in a shape stay."""

from __future__ import annotations

import functools
from collections.abc import Collection

from pytensor.graph.type import Type
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.shape import Shape
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import Node, type_of
from frozen_graph.payload import Payload
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.payloads import op_in, type_in, type_payload
from pytensor_compat.parameters.policy import length_positions
from pytensor_compat.upstream import lines


def without_lengths(type_: Type) -> Type:
    """A type that any lengths suit. Named dimensions lose their names too."""
    type_ = lines.unnamed(type_)
    if not isinstance(type_, TensorType) or not any(n and n > 1 for n in type_.shape):
        return type_
    return type_.clone(shape=tuple([n if n in (0, 1) else None for n in type_.shape]))


@functools.lru_cache(maxsize=1024)
def erased(type_: Payload) -> Payload:
    """`without_lengths` for a type's payload. Hints go too: only rewrites read them."""
    return type_payload(without_lengths(type_in(type_)))


def _is_integer_vector(node: Node) -> bool:
    type_ = type_in(type_of(node))
    return type(type_) is TensorType and type_.ndim == 1 and "int" in type_.dtype


def shape_vectors(graph: FrozenFunctionGraph) -> set[Node]:
    """The vectors that keep their length: it is a number of dimensions, or of inputs."""
    found: set[Node] = set()
    wanted: set[Node] = set()
    for node in reversed(graph.nodes):
        op, inputs = op_in(node.op), node.inputs
        if isinstance(op, Shape | MakeVector):
            found.add(node)
        elif vectors := [at for at, operand in enumerate(inputs) if _is_integer_vector(operand)]:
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
    batched = isinstance(op_in(last.op), Blockwise | OpRecord)
    return [*range(count - len(last.types), count)] if batched else [0]
