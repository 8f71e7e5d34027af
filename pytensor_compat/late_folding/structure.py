"""What can be said of a variable from the ops that build it: diagonal, uniform, a range."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.basic import Alloc, ARange, Eye
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.variable import TensorVariable

from pytensor_compat.late_folding.recognition import LARGE
from pytensor_compat.matching import op_of, scalar_op_of

_DEEPEST = 8
#: Rewrites put the operands of these in another order.
REGROUPED = (ps.Add, ps.Sub, ps.Mul, ps.TrueDiv)


def tensors(variables: Sequence[Variable]) -> list[TensorVariable]:
    """The inputs or outputs of a node whose op takes and gives only tensors."""
    return cast(list[TensorVariable], variables)


def _integer(variable: Variable) -> int | None:
    if isinstance(variable, Constant) and float(variable.data).is_integer():
        return int(variable.data)
    return None


class Diagonal(NamedTuple):
    """Square matrices of size ``n``. The last axis of ``entries`` has length ``n`` or 1."""

    entries: TensorVariable
    n: TensorVariable

    def vector(self) -> TensorVariable:
        """The entries at full length."""
        if not self.entries.type.broadcastable[-1]:
            return self.entries
        return pt.broadcast_to(self.entries, (*tuple(self.entries.shape)[:-1], self.n))

    def matrix(self, entries: TensorVariable) -> TensorVariable:
        """The diagonal matrices of this size with other entries."""
        return pt.eye(self.n, dtype=entries.dtype) * entries[..., None, :]


def with_length(x: TensorVariable, axes: tuple[int, ...], n: TensorVariable) -> TensorVariable:
    """``x``, checked to have length ``n`` on some axes, as the op being removed would have."""
    shape: list[Any] = [None] * x.type.ndim
    for axis in axes:
        if x.type.shape[axis] is None or x.type.shape[axis] != _integer(pt.as_tensor(n)):
            shape[axis] = n
    return pt.specify_shape(x, shape) if any(length is not None for length in shape) else x


def _entries_met(x: TensorVariable, n: TensorVariable) -> TensorVariable:
    """The entries of ``x`` that meet the diagonal when it is broadcast to ``n`` by ``n``."""
    one_row, one_column = x.type.broadcastable[-2:]
    x = with_length(x, tuple(a for a, one in ((-2, one_row), (-1, one_column)) if not one), n)
    if one_row or one_column:
        return x.squeeze(-2 if one_row else -1)
    return pt.diagonal(x, axis1=-2, axis2=-1)


def diagonal_of(x: TensorVariable, depth: int = 0) -> Diagonal | None:
    """See ``x`` as diagonal matrices, if it is built from a large identity.

    This takes zero times anything for zero, which holds only for finite data.
    """
    op = op_of(x)
    if op is None or depth > _DEEPEST or x.type.ndim < 2 or any(x.type.broadcastable[-2:]):
        return None
    inputs = x.owner.inputs
    if isinstance(op, Eye):
        n, m, offset = inputs
        size = _integer(n)
        square = n is m or (size is not None and size == _integer(m))
        if square and _integer(offset) == 0 and (size is None or size * size >= LARGE):
            return Diagonal(pt.constant(np.ones(1, x.type.dtype)), n.astype("int64"))
    elif isinstance(op, SpecifyShape):
        if None not in x.type.shape[-2:] and x.type.shape == inputs[0].type.shape:
            return diagonal_of(inputs[0], depth + 1)
    elif isinstance(op, DimShuffle):
        last = inputs[0].type.ndim - 1
        if set(op.new_order[-2:]) == {last - 1, last} and (d := diagonal_of(inputs[0], depth + 1)):
            return Diagonal(d.entries.dimshuffle(*op.new_order[:-2], last - 1), d.n)
    elif isinstance(op, Elemwise) and len(x.owner.outputs) == 1:
        return _elementwise_diagonal(op, inputs, depth)
    return None


def _elementwise_diagonal(
    op: Elemwise, inputs: list[TensorVariable], depth: int
) -> Diagonal | None:
    scalar_op = op.scalar_op
    keeps_zero = isinstance(scalar_op, ps.Add | ps.Sub | ps.Neg | ps.Cast | ps.Sqr | ps.Sqrt)
    divides = isinstance(scalar_op, ps.TrueDiv) and any(inputs[1].type.broadcastable[-2:])
    if not (keeps_zero or divides or isinstance(scalar_op, ps.Mul)):
        return None
    parts = [diagonal_of(given, depth + 1) for given in inputs]
    if not (all(parts) if keeps_zero else any(parts)):
        return None
    n = next(part.n for part in parts if part)
    entries = []
    for given, part in zip(inputs, parts, strict=True):
        same_size = part and (part.n is n or _integer(part.n) == _integer(n) is not None)
        entries.append(part.entries if part and same_size else _entries_met(given, n))
    return Diagonal(Elemwise(scalar_op).make_node(*entries).out, n)


def uniform_value(x: TensorVariable) -> TensorVariable | None:
    """The scalar that fills ``x``, if ``x`` is an ``alloc`` of one."""
    while isinstance(op_of(x), DimShuffle):
        x = x.owner.inputs[0]
    if isinstance(op_of(x), Alloc) and all(x.owner.inputs[0].type.broadcastable):
        return x.owner.inputs[0].squeeze()
    return None


def range_of(x: TensorVariable) -> range | None:
    """The values of a large ``arange`` with constant bounds, if none is negative."""
    while isinstance(op_of(x), SpecifyShape) or isinstance(scalar_op_of(x), ps.Cast):
        if x.type.dtype not in ("int32", "int64", "uint32", "uint64"):
            return None  # A narrow cast may wrap around.
        x = x.owner.inputs[0]
    if not isinstance(op_of(x), ARange) or x.type.dtype != "int64":
        return None
    start, stop, step = map(_integer, x.owner.inputs)
    if start is None or stop is None or not step:
        return None
    values = range(start, stop, step)
    if len(values) < LARGE or not 0 <= min(values[0], values[-1]) <= max(start, stop) < 2**31:
        return None
    return values
