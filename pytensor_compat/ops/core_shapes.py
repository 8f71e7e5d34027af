"""The shape of a core op's outputs, worked out once for each op and set of input types."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.rewriting.shape import ShapeFeature
from pytensor.tensor.shape import Shape, Shape_i

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenInput
from frozen_graph.payload import Payload
from frozen_graph.traversal import ancestry
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.freezing import capture
from pytensor_compat.conversion.payloads import op_in, type_in, type_payload
from pytensor_compat.conversion.thawing import instantiate, revive
from pytensor_compat.upstream import lines


class CoreLength(NamedTuple):
    """One length of one output.

    ``graph`` takes the core inputs and then all their lengths. ``values_read`` lists the
    inputs whose values it reads.
    """

    graph: FrozenFunctionGraph
    values_read: frozenset[int]

    def bind(self, inputs: Sequence[Variable | None], lengths: Sequence[Variable]) -> Variable:
        given: list[Any] = [*inputs, *(pt.as_tensor(length).astype("int64") for length in lengths)]
        return instantiate(self.graph, given).outputs[0]


def core_lengths(core_op: Op, types: Sequence[pt.TensorType]) -> list[list[CoreLength]]:
    """For each output of ``core_op`` on inputs of these types, its lengths."""
    return _derive(describe(core_op).payload, tuple(type_payload(type_) for type_ in types))


def _inferred_shapes(node: Apply) -> Sequence[Sequence[Variable]]:
    if hasattr(node.op, "infer_shape"):
        # A scalar index is no tensor, and has no shape.
        shapes = [tuple(v.shape) if isinstance(v, pt.TensorVariable) else None for v in node.inputs]
        with contextlib.suppress(NotImplementedError, ShapeError):
            return lines.infer_shape(node, shapes)
    return [tuple(pt.as_tensor(out).shape) for out in node.outputs]


@functools.lru_cache(maxsize=256)
def _derive(op: Payload, types: tuple[Payload, ...]) -> list[list[CoreLength]]:
    inputs = [type_in(type_)() for type_ in types]
    node = revive(op_in(op)).make_node(*inputs)
    outputs = node.outputs
    # Simplifying sees through the nodes that make_node adds, and through inner graphs.
    # What then still reads an input needs its values.
    wanted = [
        pt.as_tensor(inferred if static is None else static).astype("int64")
        for out, shape in zip(outputs, _inferred_shapes(node), strict=True)
        for static, inferred in zip(out.type.shape, shape, strict=True)
    ]
    fgraph = FunctionGraph(inputs, wanted, features=[ShapeFeature()], copy_inputs=False)
    rewrite_graph(fgraph, include=("canonicalize",))

    symbols = {given: [pt.lscalar() for _ in range(given.type.ndim)] for given in inputs}
    shapes = {}
    for given, own in symbols.items():
        for client, _ in fgraph.clients[given]:
            if isinstance(client.op, Shape_i):
                shapes[client.outputs[0]] = own[client.op.i]
            elif isinstance(client.op, Shape):
                shapes[client.outputs[0]] = pt.as_tensor(own, dtype="int64")
    arguments = [*inputs, *(symbol for own in symbols.values() for symbol in own)]

    def freeze(length: Variable) -> CoreLength:
        graph = capture(arguments, [length], labelled=False).graph
        read = {node.index for node in ancestry(graph.outputs) if isinstance(node, FrozenInput)}
        return CoreLength(graph, frozenset(index for index in read if index < len(inputs)))

    lengths = map(freeze, clone_replace(fgraph.outputs, shapes, rebuild_strict=False))
    return [[next(lengths) for _ in range(out.type.ndim)] for out in outputs]
