"""Edited copies of a rewritten graph. They share its unchanged nodes, and leave it as it is."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.ops import deep_copy_op
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.destroyhandler import DestroyHandler
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.type import Type
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorConstant

from pytensor_compat.conversion.freezing import node_order

#: Takes a node and its new operands, and gives what stands for its outputs.
Remake = Callable[[Apply, list[Variable]], Sequence[Variable]]


def constant(value: np.ndarray, shape: Sequence[int | None], name: str | None = None) -> Constant:
    """A constant whose type knows only the lengths in ``shape``."""
    made = TensorConstant(type_ := TensorType(value.dtype.name, tuple(shape)), value, name)
    made.type = type_
    return made


def copy_of(variable: Variable) -> Variable:
    return deep_copy_op.make_node(variable).outputs[0]


def value_of(variable: Variable) -> Any:
    """A constant's value, and None for any other variable."""
    return variable.data if isinstance(variable, Constant) else None


def applied(node: Apply, operands: list[Variable], types: Sequence[Type] = ()) -> list[Variable]:
    """A node's op on other operands. The node itself serves if nothing differs."""
    own = [output.type for output in node.outputs]
    if operands == node.inputs and (not types or list(types) == own):
        return node.outputs
    pairs = zip(types or own, node.outputs, strict=True)
    return Apply(node.op, operands, [type_(output.name) for type_, output in pairs]).outputs


def rebuilt(
    outputs: Sequence[Variable], given: Mapping[Variable, Variable], remake: Remake = applied
) -> list[Variable]:
    """The outputs with some variables replaced, and with each node passed through ``remake``."""
    new = dict(given)
    for node in node_order(outputs, given):
        made = remake(node, [new.get(operand, operand) for operand in node.inputs])
        for output, replacement in zip(node.outputs, made, strict=True):
            new.setdefault(output, replacement)
    return [new.get(output, output) for output in outputs]


def overwritten(outputs: Sequence[Variable], cut: Collection[Variable]) -> set[Variable]:
    """Those of ``cut`` that an op overwrites, or that the caller may through an output."""
    waiting, found = list(outputs), set()
    for node in node_order(outputs, cut):
        waiting += [node.inputs[i] for positions in node.op.destroy_map.values() for i in positions]
    while waiting:
        variable = waiting.pop()
        if variable not in found and variable not in cut and (node := variable.owner):
            waiting += [node.inputs[i] for i in node.op.view_map.get(variable.index, ())]
        found.add(variable)
    return found.intersection(cut)


def protected(
    outputs: Sequence[Variable], kept: Mapping[Variable, Variable]
) -> dict[Variable, Variable]:
    """Replacements that are kept between calls, with a copy of each that may be overwritten."""
    return {**kept, **{old: copy_of(kept[old]) for old in overwritten(outputs, kept)}}


def function_graph(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> FunctionGraph:
    """A graph that stock's linker can compile too."""
    fgraph = FunctionGraph(list(inputs), list(outputs), clone=False)
    if any(node.op.destroy_map for node in fgraph.apply_nodes):
        fgraph.attach_feature(DestroyHandler())
    return fgraph
