"""A graph as fusion sees it: elementwise ops, between ops that it cannot look into."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.type import Type
from pytensor.link.c.type import generic
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorConstant

from frozen_graph.graph import FrozenFunctionGraph, assemble
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node
from frozen_graph.payload import Payload
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.conversion.payloads import (
    data_payload,
    tensor_type_payload,
    type_in,
    type_payload,
)
from pytensor_compat.conversion.thawing import instantiate
from pytensor_compat.parameters import policy

#: The hint on a parameter that is all one number, which fusion does not count as shared work.
_UNIFORM = ("uniform",)


class Opaque(Op):
    """Stands for any op that fusion leaves alone, with all that it holds."""

    __props__ = ("label",)

    def __init__(self, label: str) -> None:
        self.label = label

    def make_node(self, *inputs: Variable) -> Apply:
        raise NotImplementedError("fusion makes no such node")

    def perform(self, *arguments: object) -> None:
        raise NotImplementedError("an outline never runs")

    def __str__(self) -> str:
        return self.label


class Outline(NamedTuple):
    """``uses`` has the caller's variable for each operand of ``graph``, in the order of `uses`."""

    graph: FrozenFunctionGraph
    uses: list[Variable]


@functools.lru_cache(maxsize=1024)
def _opaque(label: str) -> Payload:
    return describe(Opaque(label)).payload


@functools.lru_cache(maxsize=1024)
def _tensor(dtype: str, broadcastable: tuple[bool, ...], hints: tuple[str, ...]) -> Payload:
    return tensor_type_payload(dtype, tuple([1 if one else None for one in broadcastable]), hints)


_OTHER = type_payload(generic)


def _outlined(type_: Type, hints: tuple[str, ...] = ()) -> Payload:
    is_tensor = isinstance(type_, TensorType)
    return _tensor(type_.dtype, type_.broadcastable, hints) if is_tensor else _OTHER  # type: ignore[attr-defined]


def take_out(fgraph: FunctionGraph) -> Outline:
    """Freeze a graph without its parameters, its lengths, and all but its elementwise ops."""
    inputs = [FrozenInput(at, _outlined(given.type)) for at, given in enumerate(fgraph.inputs)]
    frozen: dict[Variable, Node] = dict(zip(fgraph.inputs, inputs, strict=True))
    nodes: list[FrozenApply] = []
    uses: list[Variable] = []
    seen: Counter[FrozenApply] = Counter()

    def operand(node: Apply, position: int, variable: Variable) -> Node:
        if isinstance(variable, TensorConstant):
            if not policy.is_parameter(node.op, position, len(node.inputs), variable.data):
                return FrozenConstant(data_payload(variable.data), type_payload(variable.type))
            if variable not in frozen:
                hints = () if variable.unique_value is None else _UNIFORM
                inputs.append(FrozenInput(len(inputs), _outlined(variable.type, hints)))
                frozen[variable] = inputs[-1]
        return frozen[variable]

    for node in node_order(fgraph.outputs, {}):
        if isinstance(node.op, Elemwise | CAReduce):
            op, used = describe(node.op).payload, node.inputs
        else:
            op, used = _opaque(type(node.op).__name__), _varying(node.inputs)
        operands = [operand(node, position, variable) for position, variable in enumerate(used)]
        types = [_outlined(output.type) for output in node.outputs]
        first = new = FrozenApply(op, operands, types)
        if seen[first]:
            new = FrozenApply(op, operands, types, seen[first])
        seen[first] += 1
        frozen.update(zip(node.outputs, new.outputs, strict=True))
        nodes.append(new)
        uses += used
    outputs = _varying(fgraph.outputs)
    graph = assemble(inputs, [frozen[output] for output in outputs], nodes, scheduled=True)
    return Outline(graph, [*uses, *outputs])


def _varying(variables: Sequence[Variable]) -> list[Variable]:
    return [variable for variable in variables if not isinstance(variable, Constant)]


class Thawed(NamedTuple):
    """An outline as a graph to rewrite. Each of ``placeholders`` is a constant of no meaning."""

    fgraph: FunctionGraph
    uses: list[Variable]
    placeholders: list[Variable]


def thaw(outline: FrozenFunctionGraph) -> Thawed:
    """A private graph that has nothing in it but the outline."""

    def variable(given: FrozenInput) -> Variable:
        type_ = type_in(given.type)
        if given.type.value.thing.hints != _UNIFORM:
            return type_()
        shape = tuple([length or 2 for length in type_.shape])
        return TensorConstant(type_.clone(shape=shape), np.zeros(shape, type_.dtype))

    roots = [variable(given) for given in outline.inputs]
    outputs, nodes = instantiate(outline, roots)
    uses = [*(operand for node in nodes for operand in node.inputs), *outputs]
    placeholders = [root for root in roots if isinstance(root, Constant)]
    return Thawed(FunctionGraph(_varying(roots), outputs, clone=False), uses, placeholders)  # type: ignore[arg-type]
