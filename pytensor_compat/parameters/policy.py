"""The one rule: every number is a parameter, except the few that rewrites recognise."""

from __future__ import annotations

import functools

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.op import Op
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

from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.late_folding.structure import REGROUPED
from pytensor_compat.upstream import lines
from pytensor_compat.upstream.lines import IfElse
from pytensor_compat.upstream.rewriting import SPLIT_DIMS

#: Rewrites take a number this many units in the last place from 1 for 1.
_NEAR_ONE = 16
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
    **dict.fromkeys(SPLIT_DIMS, slice(1, 2)),
}
_INDEXING = (Subtensor, IncSubtensor, *lines.ARRAY_READS, *lines.ARRAY_WRITES)
#: An integer that any other op takes may be an axis or an offset, which has to be known.
_COUNTING: tuple[type, ...] = (
    Alloc, ARange, CheckAndRaise, DimShuffle, Elemwise, IfElse, MakeVector, RandomVariable,
    ScalarFromTensor, TensorFromScalar, TypeCastingOp, ps.ScalarOp, *lines.HOLDERS,
)  # fmt: skip


def is_recognised(number: np.ndarray | np.generic) -> bool:
    """Whether a single number is 0, 1 or -1, or is not finite."""
    value = number.item()
    if value == 0 or not np.isfinite(value):
        return True
    slack = _NEAR_ONE * np.finfo(number.dtype.name).eps if number.dtype.kind in "fc" else 0
    return bool(min(abs(value - 1), abs(value + 1)) <= slack)


def is_integer(dtype: str) -> bool:
    return dtype.startswith(("int", "uint"))


def length_positions(op: Op | OpRecord, count: int) -> range | tuple[int, ...]:
    """Which of an op's ``count`` inputs are lengths."""
    cls = class_of(op)
    if isinstance(op, OpRecord) and issubclass(cls, Scan):
        first = op.state["nit_sot_arg_offset"]
        return (0, *range(first, first + op.state["info"].n_nit_sot))
    return range(count)[next((_LENGTHS[b] for b in cls.__mro__ if b in _LENGTHS), slice(0))]


def stays(op: Op | OpRecord, position: int, number: np.ndarray) -> bool:
    """Whether a number that is not recognised is still part of what this op does.

    Many exponents become products and roots. A negative index tells a Scan how many
    steps to keep.
    """
    scalar_op = op.scalar_op if isinstance(op, Elemwise) else op
    if isinstance(scalar_op, ps.Pow) and position == 1:
        return True
    if number.dtype.kind not in "iu":
        return False
    if issubclass(class_of(op), _INDEXING):
        return bool(number < 0)
    return number.ndim == 0 and not issubclass(class_of(op), _COUNTING)


def is_narrow_operand(
    op: Op | OpRecord, position: int, dtypes: tuple[str, ...], widened: np.ndarray
) -> bool:
    """Whether a sum or product has a 0, 1 or -1 that an int8 can stand for, as in ``1 + x``."""
    if not isinstance(op, Elemwise) or not isinstance(op.scalar_op, REGROUPED):
        return False
    dtype, exact = widened.dtype, np.array([0, 1, -1]).astype(widened.dtype)
    is_narrow = dtype.kind == "f" and dtypes[position] != dtype.name and dtype.name in dtypes
    return is_narrow and widened.tobytes() in [number.tobytes() for number in exact]


def widened(op: Op | OpRecord, position: int, dtypes: tuple[str, ...]) -> str:
    """The type in which an op uses a number.

    PyTensor gives 10, 2.5 and 0.1 three different types, which must not make three graphs.
    """
    own = dtypes[position]
    if isinstance(op, RandomVariable):
        return "float64" if op.dtype == "float64" else "int64" if own.startswith("int") else own
    if isinstance(op, ARange):
        return "int64" if own.startswith("int") else own
    if isinstance(op, Elemwise) and type(op.scalar_op).__module__.startswith("pytensor."):
        return _common_type(op.scalar_op, position, dtypes)
    return own


@functools.lru_cache(maxsize=1024)
def _common_type(op: ps.ScalarOp, position: int, dtypes: tuple[str, ...]) -> str:
    first = isinstance(op, ps.Switch | ps.Second)  # Their first input is not mixed in.
    if position < first or (isinstance(op, ps.Pow) and position == 1):
        return dtypes[position]
    common = np.result_type(*dtypes[first:]).name
    wider = (*dtypes[:position], common, *dtypes[position + 1 :])
    try:
        nodes = [op.make_node(*(ps.get_scalar_type(t)() for t in side)) for side in (dtypes, wider)]
    except TypeError:  # The order of polygamma, say.
        return dtypes[position]
    before, after = ([output.type for output in node.outputs] for node in nodes)
    return common if before == after else dtypes[position]
