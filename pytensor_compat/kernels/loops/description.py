"""A loop as data: what it reads, computes and writes, and in what order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pytensor_compat.kernels.scalars import AnyScalarOp
from pytensor_compat.upstream.numba_backend import Reduction
from pytensor_compat.upstream.numba_layout import Kind

#: Axes that one counter runs through, from the slowest to the fastest.
Level = tuple[int, ...]
#: The most columns of a matrix that a loop multiplies by. It keeps a total for each on its stack.
MOST_COLUMNS = 32


class Operand(NamedTuple):
    """An argument of a loop: an input of its scalar op, an index array, a target or a factor.

    Attributes
    ----------
    broadcasts
        For each of the loop's axes, whether the array stays in place along it.
    number
        What stock's errors call it.
    axis
        The axis that an index array or a matrix's rows run along, or that is indexed in
        another array.
    through
        The position of the index array by which this one is read or written.
    times
        For a thin matrix, the position of a vector. The input of the scalar op is then
        the product of each row with that vector.
    """

    kind: Kind
    broadcasts: tuple[bool, ...] = ()
    number: int = 0
    axis: int | None = None
    through: int | None = None
    times: int | None = None

    @property
    def has_own_axis(self) -> bool:
        """Whether its first axis is the loop's ``axis``, and it has none of the loop's others."""
        return self.axis is not None and self.through is None

    @property
    def walk(self) -> Walk:
        if self.axis is not None and self.through is None:
            return Walk((self.axis,), self.kind.layout != "A")
        axes = [a for a, stays in enumerate(self.broadcasts) if not stays or a == self.axis]
        order = axes[::-1] if self.kind.layout == "F" else axes
        return Walk(tuple(order), self.kind.layout != "A", self.axis)


class Walk(NamedTuple):
    """How a loop moves through an array.

    Attributes
    ----------
    axes
        The loop's axes along which it moves, from the slowest in memory to the fastest.
    indexed
        The axis along which an index array says where it goes.
    """

    axes: tuple[int, ...]
    is_dense: bool
    indexed: int | None = None

    def is_contiguous(self, axis: int) -> bool:
        return self.is_dense and self.axes[-1:] == (axis,) and axis != self.indexed


class Output(NamedTuple):
    """What becomes of one result of the scalar op.

    Attributes
    ----------
    into
        The position of the operand that it is written to.
    times
        The position of a thin matrix. The new value is then the product of all the results with
        that matrix.
    """

    dtype: str
    broadcasts: tuple[bool, ...]
    into: int | None = None
    adds: bool = False
    reduction: Reduction | None = None
    times: int | None = None

    @property
    def accumulates(self) -> bool:
        return self.adds or self.reduction is not None

    @property
    def axes(self) -> list[int]:
        reduced = self.reduction.axes if self.reduction else ()
        return [axis for axis in range(len(self.broadcasts)) if axis not in reduced]

    @property
    def kind(self) -> Kind:
        """The kind of the new value, if there is one."""
        dtype = np.dtype(self.reduction.dtype if self.reduction else self.dtype).name
        if self.times is not None:
            return Kind(dtype, 1, "C")
        is_number = self.reduction is not None and not self.axes
        return Kind(dtype) if is_number else Kind(dtype, len(self.axes), "C")


class Loop(NamedTuple):
    """``op`` takes the first operands, of the declared ``dtypes``. None passes them through.

    Attributes
    ----------
    nest
        From the outermost level to the innermost. An axis that is in none has length 1.
    lanes
        How many elements of one level are computed at once.
    lane_levels
        The positions in ``nest`` of the levels that may get the lanes. There is a version of the
        loop for each, and the lengths choose among them at each call.
    """

    op: AnyScalarOp | None
    dtypes: Sequence[str]
    operands: Sequence[Operand]
    outputs: Sequence[Output]
    nest: tuple[Level, ...] = ()
    lanes: int = 1
    lane_levels: tuple[int, ...] = (-1,)

    @property
    def ndim(self) -> int:
        return len(self.outputs[0].broadcasts)

    @property
    def has_products(self) -> bool:
        return any(
            part.times is not None for side in (self.operands, self.outputs) for part in side
        )

    def walk_of(self, output: Output) -> Walk:
        if output.times is not None:
            return Walk((), True)
        if output.into is not None:
            return self.operands[output.into].walk
        return Walk(tuple(axis for axis in output.axes if not output.broadcasts[axis]), True)

    @property
    def walks(self) -> list[Walk]:
        """Those through the arrays that are passed, and then through the new ones."""
        passed = [operand.walk for operand in self.operands if operand.kind.is_array]
        return passed + [self.walk_of(out) for out in self.outputs if out.into is None]
