"""Stock's fused ops, as the plain ops that they were made of.

Stock still fuses in a function that updates shared arrays, such as a step of ADVI.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar.basic import Composite
from pytensor.tensor.elemwise import Elemwise

from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.kernels.data import graphs, rows, split
from pytensor_compat.parameters.sources import Provenance
from pytensor_compat.upstream import lines


def _is_fused(node: Apply) -> bool:
    is_composite = type(node.op) is Elemwise and type(node.op.scalar_op) is Composite
    return is_composite or isinstance(node.op, lines.FUSED_ELEMWISE_OPS)


def _elementwise(node: Apply, operands: list[Variable]) -> Sequence[Variable]:
    inner, ones = node.op.scalar_op.fgraph, (1,) * node.outputs[0].type.ndim
    new = dict(zip(inner.inputs, operands, strict=True))
    for step in node_order(inner.outputs, ()):
        for number in (given for given in step.inputs if given not in new):
            value = np.full(ones, graphs.value_of(number), number.type.dtype)
            new[number] = graphs.constant(value, ones)
        made = Elemwise(step.op).make_node(*(new[given] for given in step.inputs))
        new.update(zip(step.outputs, made.outputs, strict=True))
    return [new.get(output, output) for output in inner.outputs]


def _written_out(node: Apply, operands: list[Variable]) -> Sequence[Variable]:
    """Nothing in it overwrites an operand, and each output is an array of its own."""
    if not _is_fused(node):
        return graphs.applied(node, operands)
    if type(node.op) is Elemwise:
        made = _elementwise(node, operands)
    else:
        given = dict(zip(node.op.fgraph.inputs, operands, strict=True))
        made = graphs.rebuilt(split.ahead(node.op.fgraph.outputs), given, _written_out)
    pairs = zip(made, node.outputs, strict=True)
    is_alike = all(new.owner and new.type.in_same_class(old.type) for new, old in pairs)
    is_own = len(set(made)) == len(made) and not graphs.overwritten(made, set(operands))
    return made if is_alike and is_own else graphs.applied(node, operands)


def _has_rows(node: Apply) -> bool:
    shapes = (getattr(operand.type, "shape", ()) for operand in node.inputs)
    return any(length is None or length >= rows.FEWEST_ROWS for own in shapes for length in own)


def opened(outputs: Sequence[Variable]) -> list[Variable]:
    """An op that overwrites an array of the caller's stays, since the caller may rely on that."""
    callers, provenance = set[Variable](), Provenance()

    def remake(node: Apply, operands: list[Variable]) -> Sequence[Variable]:
        for output, positions in {**node.op.view_map, **node.op.destroy_map}.items():
            if any(node.inputs[i] in callers or not node.inputs[i].owner for i in positions):
                callers.add(node.outputs[output])
        if _is_fused(node) and _has_rows(node) and callers.isdisjoint(node.outputs):
            if split.is_pure(node.op, provenance):
                return _written_out(node, operands)
        return graphs.applied(node, operands)

    return graphs.rebuilt(outputs, {}, remake)
