"""What the ops that build a matrix prove about it. Each function gives None if it cannot tell."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.tensor.basic import Alloc, AllocDiag, ARange, Eye
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor, indices_from_subtensor

from pytensor_compat.late_folding.recognition import pattern_of
from pytensor_compat.matching import op_of, scalar_op_of
from pytensor_compat.upstream import numba_ops

Tensor = Any  # PyTensor's annotations lose a variable's class at each node.
#: A product with so many terms is thin, whatever the size of its result.
_THIN = 12


def core_of(x: Tensor) -> Any:
    """The op that gives a value, out of a Blockwise that has no batch."""
    op = op_of(x)
    return op.core_op if isinstance(op, Blockwise) and not op.batch_ndim(x.owner) else op


def is_(x: Tensor, value: float) -> bool:
    """Whether all elements are one number."""
    while isinstance(op_of(x), Alloc | DimShuffle | SpecifyShape):
        x = x.owner.inputs[0]
    return isinstance(x, Constant) and bool(np.all(x.data == value))


def unshuffled(x: Tensor) -> tuple[Tensor, list[Any]]:
    """The array that a value is a view of, and the order in which it has that one's axes."""
    order: list[Any] = list(range(x.ndim))
    while isinstance(op := op_of(x), DimShuffle | SpecifyShape):
        if isinstance(op, DimShuffle):
            order = [axis if axis == "x" else op.new_order[axis] for axis in order]
        x = x.owner.inputs[0]
    return x, order


def shuffled(x: Tensor, *order: Any) -> Tensor:
    base, own = unshuffled(x)
    own = [axis if axis == "x" else own[axis] for axis in order]
    fits = all(base.type.broadcastable[axis] for axis in range(base.ndim) if axis not in own)
    return base.dimshuffle(own) if fits else x.dimshuffle(order)


def is_upper(x: Tensor) -> bool:
    """Whether a matrix has zeros below its diagonal, unless it is all NaN."""
    base, order = unshuffled(x)
    is_factor = isinstance(core_of(base), numba_ops.Cholesky)
    return is_factor and order == ([1, 0] if core_of(base).lower else [0, 1])


def first_of_range(x: Tensor) -> int | None:
    """Where an array starts that counts up by one along its only long axis."""
    x = unshuffled(x)[0]
    if isinstance(x, Constant) and x.data.size and x.data.size in x.data.shape:
        counts = x.data.dtype.kind in "iu" and np.all(np.diff(x.data.ravel().astype("int64")) == 1)
        return int(x.data.flat[0]) if counts else None
    if isinstance(op_of(x), ARange) and x.dtype == "int64" and is_(x.owner.inputs[2], 1):
        return int(start.data) if isinstance(start := x.owner.inputs[0], Constant) else None
    return None


class Mask(NamedTuple):
    """A matrix that has ``value`` where ``low <= column - row <= high``, and else zero."""

    low: float
    high: float
    value: Any = 1


def mask_of(x: Tensor) -> Mask | None:
    x, order = unshuffled(x)
    if order == [1, 0]:
        return (mask := mask_of(x)) and Mask(-mask.high, -mask.low, mask.value)
    if order != [0, 1] or any(x.type.broadcastable):
        return None
    if isinstance(x, Constant):
        kind, value, at = pattern_of(x.data) or ("", 0, 0)
        bounds = {"eye": (at, at), "lower": (-math.inf, at), "upper": (at, math.inf)}
        return Mask(*bounds[kind], value) if kind in bounds else None
    op, inputs = scalar_op_of(x), x.owner.inputs if x.owner else []
    if isinstance(op_of(x), Eye) and is_(inputs[2], 0):
        return Mask(0, 0)
    if isinstance(op, ps.Cast):
        return mask if (mask := mask_of(inputs[0])) and mask.value == 1 else None
    if isinstance(op, ps.Sub) and is_(inputs[0], 1) and (mask := mask_of(inputs[1])):
        return Mask(mask.high + 1, math.inf) if mask[::2] == (-math.inf, 1) else None
    if isinstance(op, ps.GE | ps.LE):
        larger, smaller = inputs[:: 1 if isinstance(op, ps.GE) else -1]
        first, second = first_of_range(larger), first_of_range(smaller)
        if first is not None and second is not None:
            return {
                (False, True, True, False): Mask(-math.inf, first - second),
                (True, False, False, True): Mask(second - first, math.inf),
            }.get(larger.type.broadcastable + smaller.type.broadcastable)
    return None


def entries_of(x: Tensor) -> Tensor | None:
    """The vector on the diagonal of a matrix that is made of it and of zeros."""
    x, order = unshuffled(x)
    op = core_of(x)
    is_one = isinstance(op, AllocDiag) and x.ndim == 2 and op.offset == 0
    return x.owner.inputs[0] if is_one and order in ([0, 1], [1, 0]) else None


class Multiple(NamedTuple):
    """``scale * base ** power``, for a scale that is the same all along the base's ``axis``."""

    base: Tensor
    axis: int
    power: int
    #: Gives the same multiple of another base.
    of: Callable[[Tensor], Tensor]


def multiple_of(x: Tensor, axis: int = 0) -> Multiple:
    op, inputs = scalar_op_of(x) or op_of(x), x.owner.inputs if x.owner else []
    if isinstance(op, SpecifyShape) and x.type.broadcastable == inputs[0].type.broadcastable:
        return multiple_of(inputs[0], axis)
    if isinstance(op, DimShuffle) and isinstance(own := op.new_order[axis], int):
        at, found = 0, multiple_of(inputs[0], own)
    elif isinstance(op, ps.Mul | ps.Neg | ps.TrueDiv | ps.Reciprocal | ps.Switch) and (
        len(varying := [i for i, v in enumerate(inputs) if not v.type.broadcastable[axis]]) == 1
        and (not isinstance(op, ps.Switch) or (varying[0] and is_(inputs[3 - varying[0]], 0)))
    ):
        at, found = varying[0], multiple_of(inputs[varying[0]], axis)
    else:
        return Multiple(x, axis, 1, lambda base: base)
    inverts = isinstance(op, ps.Reciprocal) or (isinstance(op, ps.TrueDiv) and at == 1)
    return found._replace(
        power=-found.power if inverts else found.power,
        of=lambda base: x.owner.op(*inputs[:at], found.of(base), *inputs[at + 1 :]),
    )


class Parts(NamedTuple):
    """A sum of products ``left @ right.T`` with few columns, and of vectors along the diagonal."""

    products: list[tuple[Tensor, Tensor]]
    diagonals: list[Tensor]

    def times(self, factors: list[Tensor]) -> Parts:
        """For matrices of one element."""
        products = [(_product([left, *factors]), right) for left, right in self.products]
        scales = [shuffled(factor, "x") for factor in factors]
        return Parts(products, [_product([own, *scales]) for own in self.diagonals])


def _product(factors: list[Tensor]) -> Tensor:
    return pt.mul(*factors) if len(factors) > 1 else factors[0]


def _sum(terms: list[Parts | None]) -> Parts | None:
    known = [term for term in terms if term is not None]
    found = Parts([p for t in known for p in t.products], [d for t in known for d in t.diagonals])
    return found if len(known) == len(terms) else None


def _thin(left: Tensor, right: Tensor) -> Parts | None:
    (rows, terms), (_, also) = left.type.shape, right.type.shape
    is_thin = terms == also and terms is not None and terms <= max(_THIN, (rows or 0) // 2)
    return Parts([(left, right)], []) if is_thin else None


def _lower_product(factors: list[Tensor], depth: int) -> Parts | None:
    """A mask that covers the lower triangle is only a number there."""
    groups: dict[tuple[bool, bool], list[Tensor]] = {}
    for factor in factors:
        if (mask := mask_of(factor)) and mask.low == -math.inf and mask.high >= 0:
            factor = pt.constant(np.full((1, 1), mask.value, factor.dtype))
        groups.setdefault(factor.type.broadcastable, []).append(factor)
    numbers, whole = groups.pop((True, True), []), groups.pop((False, False), [])
    found = lower_parts(whole[0], depth) if len(whole) == 1 and not groups else None
    if len(groups) == 2 and not whole:
        found = _thin(_product(groups[False, True]), shuffled(_product(groups[True, False]), 1, 0))
    return found and found.times(numbers)


def _with_update(x: Tensor, depth: int) -> Parts | None:
    """An update of the diagonal, or one of a corner by a diagonal matrix."""
    op, (base, update, *indices) = x.owner.op, x.owner.inputs
    if op.set_instead_of_inc and not is_(base, 0):
        return None
    if isinstance(op, AdvancedIncSubtensor):
        patterns = [getattr(own.type, "broadcastable", None) for own in (update, *indices)]
        counts = patterns == [(False,)] * 3 and [*map(first_of_range, indices)] == [0, 0]
        added = Parts([], [update]) if counts else None
    else:
        is_corner = all(
            isinstance(part, slice)
            and part.step is None
            and (part.start is None or is_(part.start, 0))
            for part in indices_from_subtensor(indices, op.idx_list)
        )
        added = lower_parts(update, depth) if is_corner else None
        added = added if added and not added.products else None
    return _sum([lower_parts(base, depth), added])


def lower_parts(x: Tensor, depth: int = 12) -> Parts | None:
    """What equals a matrix on and below its diagonal. A vector may be shorter than that."""
    if x.type.broadcastable != (False, False) or not depth:
        return None
    if is_(x, 0):
        return Parts([], [])
    if (entries := entries_of(x)) is not None:
        return Parts([], [entries])
    op, inputs, depth = scalar_op_of(x) or core_of(x), x.owner.inputs if x.owner else [], depth - 1
    if isinstance(op, SpecifyShape):
        return lower_parts(inputs[0], depth)
    if isinstance(op, ps.Mul):
        return _lower_product(inputs, depth)
    if isinstance(op, ps.Add | ps.Sub | ps.Neg):
        *terms, last = (lower_parts(term, depth) for term in inputs)
        minus = [] if isinstance(op, ps.Add) else [pt.constant(np.full((1, 1), -1, x.dtype))]
        return _sum([*terms, last and last.times(minus)])
    if isinstance(op, Dot):
        return _thin(inputs[0], shuffled(inputs[1], 1, 0))
    if isinstance(op, Sum) and op.axis == (0,) and isinstance(scalar_op_of(inputs[0]), ps.Mul):
        sides = sorted(inputs[0].owner.inputs, key=lambda side: side.type.broadcastable)
        if [side.type.broadcastable[1:] for side in sides] == [(False, True), (True, False)]:
            return _thin(shuffled(sides[0], 1, 0), shuffled(sides[1], 2, 0))
    return _with_update(x, depth) if isinstance(op, AdvancedIncSubtensor | IncSubtensor) else None
