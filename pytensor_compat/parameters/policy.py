"""The one rule: every constant is a parameter, except those that make for better code."""

from __future__ import annotations

import numpy as np
import pytensor.scalar as ps
from numpy.typing import ArrayLike
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.op import Op
from pytensor.graph.type import Type
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.basic import (
    Alloc,
    AllocEmpty,
    ARange,
    Eye,
    MakeVector,
    ScalarFromTensor,
    Split,
    TensorFromScalar,
)
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import RavelMultiIndex, UnravelIndex
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor
from pytensor.tensor.type import TensorType

from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.upstream import lines

#: The inputs of each op that are lengths, or vectors of lengths.
_LENGTHS: dict[type, slice] = {
    Alloc: slice(1, None),
    AllocEmpty: slice(None),
    Eye: slice(2),
    RandomVariable: slice(1, 2),
    RavelMultiIndex: slice(-1, None),
    Reshape: slice(1, 2),
    SpecifyShape: slice(1, None),
    Split: slice(-1, None),
    UnravelIndex: slice(1, 2),
}
#: Where each op's indices start among its inputs.
_INDICES: dict[type, slice] = {
    **dict.fromkeys((Subtensor, *lines.ARRAY_READS), slice(1, None)),
    **dict.fromkeys((IncSubtensor, *lines.ARRAY_WRITES), slice(2, None)),
}
#: An integer that any other op takes may be an axis or an offset, which has to be known.
_TAKING_ANY_INTEGER: tuple[type, ...] = (
    Alloc, ARange, CheckAndRaise, DimShuffle, Elemwise, lines.IfElse, MakeVector, RandomVariable,
    ScalarFromTensor, TensorFromScalar, TypeCastingOp, ps.ScalarOp, *lines.HOLDERS, *_INDICES,
    *lines.LAZY_IF_ELSE,
)  # fmt: skip


def is_dense(type_: Type) -> bool:
    return type(type_) in (TensorType, ps.ScalarType)


def _positions(table: dict[type, slice], cls: type, count: int) -> range:
    return range(count)[next((table[base] for base in cls.__mro__ if base in table), slice(0))]


def length_positions(op: Op | OpRecord, count: int) -> range | tuple[int, ...]:
    """Which of an op's ``count`` inputs are lengths."""
    if issubclass(class_of(op), Scan):
        state = op.state if isinstance(op, OpRecord) else vars(op)
        first = state["nit_sot_arg_offset"]
        return (0, *range(first, first + state["info"].n_nit_sot))
    return _positions(_LENGTHS, class_of(op), count)


def index_positions(op: Op, count: int) -> range:
    """Which of an op's ``count`` inputs are indices, or the bounds of slices."""
    return _positions(_INDICES, type(op), count)


def is_parameter(op: Op | OpRecord | None, position: int, count: int, data: ArrayLike) -> bool:
    """Whether a constant is taken out, where it is one of an op's ``count`` inputs.

    What stays is an empty array, 0, 1, -1, a number that is not finite, an exponent or an axis.
    For an output of the graph, ``op`` is None.
    """
    value = np.asarray(data)
    if value.size != 1:
        return value.size > 1
    if value.item() in (0, 1, -1) or not np.isfinite(value):
        return False
    if op is None:
        return True
    if position == 1 and isinstance(op.scalar_op if isinstance(op, Elemwise) else op, ps.Pow):
        return False
    if value.ndim or value.dtype.kind not in "iu":
        return True
    return issubclass(class_of(op), _TAKING_ANY_INTEGER) or position in length_positions(op, count)
