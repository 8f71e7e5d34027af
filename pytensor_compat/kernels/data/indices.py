"""The check of constant indices against known lengths, which Numba's code does not make."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor.subtensor import indices_from_subtensor
from pytensor.tensor.type import TensorType
from pytensor.tensor.type_other import NoneTypeT

from frozen_graph.traversal import postorder
from pytensor_compat.parameters.holders import compiles_to_body
from pytensor_compat.upstream import lines

#: For each op around a graph, from the innermost out: its operand for each input of its body.
Callers = Sequence[Mapping[Variable, Variable]]


def _passed(variable: Variable, callers: Callers) -> Variable:
    """The outermost variable that this one stands for."""
    for operands in callers:
        if variable not in operands:
            break
        variable = operands[variable]
    return variable


def _always_run(outputs: Sequence[Variable]) -> list[Apply]:
    """The nodes behind some outputs, without those that only a branch needs."""

    def parents(node: Apply) -> list[Apply]:
        needed = node.inputs[:1] if isinstance(node.op, lines.IfElse) else node.inputs
        return [operand.owner for operand in needed if operand.owner]

    return postorder([output.owner for output in outputs if output.owner], parents)


def _named(array: Variable, callers: Callers) -> Iterator[Variable]:
    """The nearest variables with a name that an array comes from."""
    for source in postorder([array], lambda v: v.owner.inputs if v.owner and not v.name else []):
        if callers and source in callers[0]:
            yield from _named(callers[0][source], callers[1:])
        elif source.name:
            yield source


def _described(array: Variable, callers: Callers) -> str:
    """An array by its name, or else by the named variables of its shape that it comes from."""
    if name := _passed(array, callers).name:
        return repr(name)
    named = list(dict.fromkeys(_named(array, callers)))
    alike = [v for v in named if getattr(v.type, "shape", None) == array.type.shape] or named
    names = ", ".join(repr(variable.name) for variable in alike[:3])
    return f"an array computed from {names}" if names else "an array"


def _as_written(index: Constant, model: Sequence[Variable]) -> Iterator[Variable]:
    """The arrays that a model indexes so. A sampler's own graph has lost the variables' names."""
    for variable in ancestors(model):
        if (node := variable.owner) and isinstance(node.op, lines.ARRAY_READS):
            constants = (given.data for given in node.inputs[1:] if isinstance(given, Constant))
            if any(np.array_equal(data, index.data) for data in constants):
                yield node.inputs[0]


def _check_node(node: Apply, callers: Callers, model: Sequence[Variable]) -> None:
    array, *given = (_passed(operand, callers) for operand in node.inputs)
    given = given[isinstance(node.op, lines.ARRAY_WRITES) :]
    entries = getattr(node.op, "idx_list", ())
    indices = indices_from_subtensor(given, entries) if entries else given
    types = [getattr(index, "type", None) for index in indices]
    if any(isinstance(type_, TensorType) and 0 in type_.shape for type_ in types):
        return  # Nothing is read.
    axis = 0
    for index, type_ in zip(indices, types, strict=True):
        if not isinstance(type_, TensorType | ScalarType):  # A slice, or a new axis.
            axis += not isinstance(type_, NoneTypeT)
            continue
        if type_.dtype == "bool":
            axis += type_.ndim
            continue
        length = array.type.shape[axis] or node.inputs[0].type.shape[axis]
        if isinstance(index, Constant) and length is not None:
            for extreme in (int(np.max(index.data)), int(np.min(index.data))):
                if not -length <= extreme < length:
                    names = dict.fromkeys(_described(a, ()) for a in _as_written(index, model))
                    raise IndexError(
                        f"index {extreme} is out of bounds for axis {axis} of "
                        f"{' or '.join(names) or _described(node.inputs[0], callers)}, "
                        f"which has length {length}. Indices go from 0 to {length - 1}."
                    )
        axis += 1


def _operands_of_body(node: Apply, callers: Callers) -> dict[Variable, Variable] | None:
    """For an op whose body is sure to run, the operand for each input that is always the same."""
    op = node.op
    if not (compiles_to_body(type(op)) or isinstance(op, lines.FUSED_ELEMWISE_OPS)):
        return None
    if isinstance(op, OpFromGraph):
        return dict(zip(op.fgraph.inputs, node.inputs, strict=True))
    steps = _passed(node.inputs[0], callers)
    if isinstance(op, Scan) and isinstance(steps, Constant) and steps.data > 0:
        inner = op.inner_non_seqs(op.inner_inputs)
        return dict(zip(inner, op.outer_non_seqs(node.inputs), strict=True))
    return None


def check(outputs: Sequence[Variable], model: Sequence[Variable]) -> None:
    """Raise an IndexError for a constant index that every call would take out of range.

    ``model`` has the variables of the PyMC model that is being compiled, if there is one.
    """
    seen: set[tuple[object, ...]] = set()

    def visit(outputs: Sequence[Variable], callers: Callers) -> None:
        for node in _always_run(outputs):
            if isinstance(node.op, lines.ARRAY_READS + lines.ARRAY_WRITES):
                _check_node(node, callers, model)
            elif (operands := _operands_of_body(node, callers)) is not None:
                # Only constants and lengths matter, so a body that is used often is seen once.
                given = (_passed(operand, callers) for operand in operands.values())
                key = node.op, *(v if isinstance(v, Constant) else v.type for v in given)
                if key not in seen:
                    seen.add(key)
                    visit(node.op.fgraph.outputs, [operands, *callers])

    visit(outputs, ())
