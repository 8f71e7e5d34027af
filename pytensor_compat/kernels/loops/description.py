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


class Operand(NamedTuple):
    """An argument of a loop: an input of its scalar op, an index array, or an indexed target.

    Attributes
    ----------
    broadcasts
        For each of the loop's axes, whether the array stays in place along it.
    number
        What stock's errors call it.
    axis
        The axis that an index array runs along, or that is indexed in another array.
    through
        The position of the index array by which this one is read or written.
    """

    kind: Kind
    broadcasts: tuple[bool, ...] = ()
    number: int = 0
    axis: int | None = None
    through: int | None = None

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
    """What becomes of one result of the scalar op. ``into`` is the position of an operand."""

    dtype: str
    broadcasts: tuple[bool, ...]
    into: int | None = None
    adds: bool = False
    reduction: Reduction | None = None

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
        is_number = self.reduction is not None and not self.axes
        return Kind(dtype) if is_number else Kind(dtype, len(self.axes), "C")


class Loop(NamedTuple):
    """``op`` takes the first operands, of the declared ``dtypes``. None passes them through.

    Attributes
    ----------
    nest
        From the outermost level to the innermost. An axis that is in none has length 1.
    lanes
        How many elements of the innermost level are computed at once.
    """

    op: AnyScalarOp | None
    dtypes: Sequence[str]
    operands: Sequence[Operand]
    outputs: Sequence[Output]
    nest: tuple[Level, ...] = ()
    lanes: int = 1

    @property
    def ndim(self) -> int:
        return len(self.outputs[0].broadcasts)

    def walk_of(self, output: Output) -> Walk:
        if output.into is not None:
            return self.operands[output.into].walk
        return Walk(tuple(axis for axis in output.axes if not output.broadcasts[axis]), True)

    @property
    def walks(self) -> list[Walk]:
        """Those through the arrays that are passed, and then through the new ones."""
        passed = [operand.walk for operand in self.operands if operand.kind.is_array]
        return passed + [self.walk_of(out) for out in self.outputs if out.into is None]
