"""A graph with values in place of variables, and with the lengths that follow from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from pytensor.compile.ops import DeepCopyOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.type import Type
from pytensor.scalar.basic import ScalarType
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.type import TensorType

from pytensor_compat.conversion.provenance import package_of
from pytensor_compat.kernels.data import graphs, split
from pytensor_compat.kernels.data.graphs import value_of
from pytensor_compat.parameters.sources import Provenance
from pytensor_compat.upstream import operands as upstream

_MOVING = (*split.VIEWS, MakeVector, ScalarFromTensor, Shape, Shape_i, TensorFromScalar)
_LONGEST_SHAPE = 8
#: The ops whose ``make_node`` is asked for their lengths.
_INFERRING = (
    Alloc, BatchedDot, CAReduce, CumOp, DeepCopyOp, DimShuffle, Dot, Elemwise, Join, Reshape,
    SpecifyShape, *upstream.READS, *upstream.WRITES,
)  # fmt: skip


def _narrowed(type_: TensorType, shape: Sequence[int | None]) -> TensorType:
    """A length of 1 stays unknown: it would broadcast where that is an error."""
    pairs = zip(type_.shape, shape, strict=True)
    return type_.clone(shape=[n if own is None and n not in (0, 1) else own for own, n in pairs])


def constant_for(variable: Variable, value: object) -> Constant | None:
    """None for an array so small that it would be written into the code, lengths and all."""
    if type(variable.type) is ScalarType:
        return variable.type.make_constant(variable.type.filter(value))
    array = np.asarray(value, variable.type.dtype)
    if not variable.type.is_super(TensorType(array.dtype.name, array.shape)):
        raise ValueError(f"{variable} cannot have the shape {array.shape}")
    shape = _narrowed(variable.type, array.shape).shape
    return graphs.constant(array, shape, variable.name) if array.size > 1 or all(shape) else None


def _types(node: Apply, operands: list[Variable]) -> list[Type]:
    op, own = node.op, [output.type for output in node.outputs]
    if any(type(type_) is not TensorType for type_ in own) or package_of(type(op)) != "pytensor":
        return own
    if isinstance(op, _INFERRING):
        try:
            made = node.op.make_node(*operands).outputs
        except TypeError:  # Before 3.0, a Subtensor refuses an index that has been widened.
            return own
    elif isinstance(op, upstream.SOFTMAXES) and own[0].ndim == operands[-1].type.ndim:
        made = operands[-1:]
    else:
        return own
    return [_narrowed(type_, new.type.shape) for type_, new in zip(own, made, strict=True)]


def _is_exact(op: Op, operands: Sequence[Variable]) -> bool:
    """Whether Python computes a node quickly, and with the bits that machine code would give."""
    if not all(isinstance(operand, Constant) for operand in operands):
        return False
    scalar_op = getattr(op, "scalar_op", op)
    on_lengths = isinstance(scalar_op, split.ARITHMETIC) and all(
        operand.type.dtype in ("int64", "bool") and np.size(value_of(operand)) <= _LONGEST_SHAPE
        for operand in operands
    )
    return (on_lengths or isinstance(op, _MOVING)) and split.is_pure(op, Provenance())


def _remake(node: Apply, operands: list[Variable]) -> Sequence[Variable]:
    op, output = node.op, node.outputs[0]
    if operands == node.inputs:
        return node.outputs
    if type(op) is Shape_i and (length := operands[0].type.shape[op.i]) is not None:
        return [graphs.constant(np.asarray(length, "int64"), ())]
    if type(output.type) in (TensorType, ScalarType) and _is_exact(op, operands):
        cell = [None]
        op.perform(node.clone(), list(map(value_of, operands)), [cell])
        if (made := constant_for(output, cell[0])) is not None:
            made.name = made.name or operands[0].name
            return [made]
    return graphs.applied(node, operands, _types(node, operands))


def with_values(outputs: Sequence[Variable], values: Mapping[Variable, object]) -> list[Variable]:
    """The outputs, given these values. It raises if lengths disagree, as any call would."""
    made = {variable: constant_for(variable, value) for variable, value in values.items()}
    kept = {variable: new for variable, new in made.items() if new is not None}
    return graphs.rebuilt(outputs, graphs.protected(outputs, kept), _remake)
