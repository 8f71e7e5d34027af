"""The check of constant indices against known lengths, which Numba's code does not make."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.scan.op import Scan
from pytensor.tensor.subtensor import indices_from_subtensor

from frozen_graph.traversal import postorder
from pytensor_compat.parameters.holders import compiles_to_body
from pytensor_compat.upstream import lines


def _always_run(outputs: Sequence[Variable]) -> list[Apply]:
    """The nodes behind some outputs, without those that only a branch needs."""

    def parents(node: Apply) -> list[Apply]:
        needed = node.inputs[:1] if isinstance(node.op, lines.IfElse) else node.inputs
        return [operand.owner for operand in needed if operand.owner]

    return postorder([output.owner for output in outputs if output.owner], parents)


def _described(array: Variable, outer: Mapping[Variable, Variable]) -> str:
    """An array by its name, or else by the named variables of its shape that it comes from."""

    def sources(variable: Variable) -> list[Variable]:
        if variable in outer:
            return [outer[variable]]
        return [] if variable.name or not variable.owner else variable.owner.inputs

    if array.name:
        return repr(array.name)
    named = [v for v in postorder([array], sources) if v.name]
    alike = [v for v in named if getattr(v.type, "shape", None) == array.type.shape] or named
    names = ", ".join(repr(variable.name) for variable in alike[:3])
    return f"an array computed from {names}" if names else "an array"


def _check_node(node: Apply, outer: Mapping[Variable, Variable]) -> None:
    array, *given = (outer.get(operand, operand) for operand in node.inputs)
    given = given[isinstance(node.op, lines.ARRAY_WRITES) :]
    entries = getattr(node.op, "idx_list", ())
    indices = indices_from_subtensor(given, entries) if entries else given
    if any(
        0 in getattr(index.type, "shape", ()) for index in indices if isinstance(index, Variable)
    ):
        return  # Nothing is read.
    axis = 0
    for index in indices:
        if isinstance(index, Variable) and index.type.dtype == "bool":
            axis += index.type.ndim
            continue
        length = array.type.shape[axis] or node.inputs[0].type.shape[axis]
        if isinstance(index, Constant) and length is not None:
            for extreme in (int(np.max(index.data)), int(np.min(index.data))):
                if not -length <= extreme < length:
                    raise IndexError(
                        f"index {extreme} is out of bounds for axis {axis} of "
                        f"{_described(array, outer)}, which has length {length}. "
                        f"Indices go from 0 to {length - 1}."
                    )
        axis += 1


def check(outputs: Sequence[Variable], outer: Mapping[Variable, Variable]) -> None:
    """Raise an IndexError for a constant index that every call would take out of range.

    ``outer`` has the caller's variable for each input of an inner graph.
    """
    for node in _always_run(outputs):
        op = node.op
        if isinstance(op, lines.ARRAY_READS + lines.ARRAY_WRITES):
            _check_node(node, outer)
            continue
        if not (compiles_to_body(type(op)) or isinstance(op, lines.FUSED_ELEMWISE_OPS)):
            continue
        operands = [outer.get(operand, operand) for operand in node.inputs]
        if isinstance(op, OpFromGraph):
            passed = zip(op.fgraph.inputs, operands, strict=True)
        elif isinstance(op, Scan) and isinstance(operands[0], Constant) and operands[0].data > 0:
            inner = op.inner_non_seqs(op.inner_inputs)
            passed = zip(inner, op.outer_non_seqs(operands), strict=True)
        else:
            continue
        check(op.fgraph.outputs, dict(passed))
