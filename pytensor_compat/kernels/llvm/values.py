"""Values as a function that is being written sees them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.upstream import numba_layout as layout
from pytensor_compat.upstream.numba_layout import Kind

INDEX = Kind("int64")


class Declined(Exception):
    """We cannot write the code for this node ourselves, so it is left to Numba."""


def offsets(kinds: Iterable[Kind]) -> list[int]:
    """Where each value of a frame starts, in words, and where the last ends."""
    found = [0]
    for kind in kinds:
        found.append(found[-1] + kind.words)
    return found


def product(code: Function, factors: Iterable[str]) -> str:
    total = "1"
    for factor in factors:
        if factor.isdecimal() and total.isdecimal():
            total = str(int(total) * int(factor))
        elif factor != "1":
            total = factor if total == "1" else code.let(f"mul i64 {total}, {factor}")
    return total


class Number(NamedTuple):
    kind: Kind
    operand: str

    @property
    def argument(self) -> str:
        return f"{self.kind.element} {self.operand}"

    def as_index(self, code: Function) -> str:
        """An integer of any width, in 64 bits."""
        if self.kind.itemsize == INDEX.itemsize:
            return self.operand
        widen = "sext" if self.kind.dtype.startswith("int") else "zext"
        return code.let(f"{widen} {self.argument} to i64")


class Other(NamedTuple):
    """A value that only Numba's own code looks into, such as a random generator."""

    kind: Kind
    address: str

    @property
    def argument(self) -> str:
        return f"ptr {self.address}"


class Array:
    """An array whose description is in memory. Each field is loaded where it is first needed.

    So ask for a field before a loop, if it is wanted after it too.

    Attributes
    ----------
    owner
        The address of the description that holds the reference to the array's memory, if that
        is the driver's to release.
    dense
        How many of the last axes are known to be laid out as in C, without gaps.
    """

    def __init__(self, code: Function, kind: Kind, address: str, owner: str | None = None) -> None:
        self.code, self.kind, self.owner = code, kind, owner
        self._address = address
        self.dense = kind.ndim if kind.layout == "C" else 0

    @functools.cached_property
    def data(self) -> str:
        return self.code.load("ptr", self.address, layout.DATA)

    @functools.cached_property
    def shape(self) -> Sequence[str]:
        return [
            self.code.load("i64", self.address, layout.SHAPE + i) for i in range(self.kind.ndim)
        ]

    @functools.cached_property
    def strides(self) -> Sequence[str]:
        first, ndim = layout.SHAPE + self.kind.ndim, self.kind.ndim
        fastest = {"C": ndim - 1, "F": 0}.get(self.kind.layout)
        return [
            str(self.kind.itemsize)
            if i == fastest
            else self.code.load("i64", self.address, first + i)
            for i in range(ndim)
        ]

    @property
    def address(self) -> str:
        return self._address

    @property
    def argument(self) -> str:
        return f"ptr {self.address}"

    @property
    def is_single(self) -> bool:
        """Whether it is known to have one element."""
        return all(length == "1" for length in self.shape)

    def references(self) -> list[str]:
        """The meminfo and the parent."""
        return [self.code.load("ptr", self.address, at) for at in (layout.MEMINFO, layout.PARENT)]

    def prepare(self) -> None:
        """Load all that `element_at` needs."""
        _ = self.data, self.strides if self.kind.layout == "A" else self.shape

    def element_at(self, indices: Sequence[str]) -> str:
        """The address of one element."""
        code, offset = self.code, "0"
        if all(index == "0" for index in indices):
            return self.data
        if self.kind.layout == "A":
            for index, stride in zip(indices, self.strides, strict=True):
                step = code.let(f"mul nsw i64 {index}, {stride}")
                offset = code.let(f"add nsw i64 {offset}, {step}")
            return code.let(f"getelementptr i8, ptr {self.data}, i64 {offset}")
        pairs = list(zip(indices, self.shape, strict=True))
        for index, length in pairs if self.kind.layout == "C" else reversed(pairs):
            if offset != "0":
                index = code.let(
                    f"add nsw i64 {code.let(f'mul nsw i64 {offset}, {length}')}, {index}"
                )
            offset = index
        return code.let(
            f"getelementptr inbounds {self.kind.element}, ptr {self.data}, i64 {offset}"
        )

    def read(self, indices: Sequence[str] = ()) -> Number:
        operand = self.code.let(f"load {self.kind.element}, ptr {self.element_at(indices)}")
        return Number(Kind(self.kind.dtype), operand)

    def part(self, data: str, shape: Sequence[str], strides: Sequence[str], dense: int = 0) -> View:
        """A view of the same memory."""
        kind = Kind(self.kind.dtype, len(shape), "C" if dense >= len(shape) else "A")
        view = View(self.code, kind, data, shape, strides, self)
        view.dense = min(dense, len(shape))
        return view

    def row(self, indices: Sequence[str]) -> View:
        """What is at one position of the first axes."""
        skipped = len(indices)
        data = self.element_at([*indices, *["0"] * (self.kind.ndim - skipped)])
        return self.part(data, self.shape[skipped:], self.strides[skipped:], self.dense)

    def window(self, axis: int, start: str, length: str) -> View:
        """A run of positions along one axis."""
        first, shape = ["0"] * self.kind.ndim, list(self.shape)
        first[axis], shape[axis] = start, length
        dense = min(self.dense, self.kind.ndim - axis)
        return self.part(self.element_at(first), shape, self.strides, dense)

    def along(self, axes: Sequence[int]) -> View:
        """Without the other axes, which have length 1."""
        shape, strides = ([counts[axis] for axis in axes] for counts in (self.shape, self.strides))
        return View(self.code, self.kind._replace(ndim=len(axes)), self.data, shape, strides, self)

    def transposed(self, order: Sequence[int]) -> Array:
        if list(order) == sorted(order):
            return self
        shape, strides = ([counts[axis] for axis in order] for counts in (self.shape, self.strides))
        is_reversed = self.kind.layout == "F" and list(order) == sorted(order, reverse=True)
        return self.part(self.data, shape, strides, len(order) if is_reversed else 0)


class View(Array):
    """An array in the memory of ``base``, or in memory that nothing counts references to.

    It holds no reference itself, and is described in memory only if a piece needs that.
    """

    def __init__(
        self,
        code: Function,
        kind: Kind,
        data: str,
        shape: Sequence[str],
        strides: Sequence[str],
        base: Array | None = None,
    ) -> None:
        super().__init__(code, kind, "", base.owner if base else None)
        self.data, self.shape, self.strides = data, shape, strides
        self._base: Array | None = base._base if isinstance(base, View) else base

    def references(self) -> list[str]:
        return self._base.references() if self._base else ["null", "null"]

    @staticmethod
    def dense_strides(code: Function, shape: Sequence[str], kind: Kind) -> list[str]:
        strides, step = [], str(kind.itemsize)
        for length in shape if kind.layout == "F" else reversed(shape):
            strides.append(step)
            step = product(code, [step, length])
        return strides if kind.layout == "F" else strides[::-1]

    def describe_at(self, address: str) -> None:
        code, size = self.code, product(self.code, self.shape)
        fields = [f"ptr {reference}" for reference in self.references()]
        fields += [f"i64 {size}", f"i64 {self.kind.itemsize}", f"ptr {self.data}"]
        fields += [f"i64 {count}" for count in (*self.shape, *self.strides)]
        for word, field in enumerate(fields):
            code.store(field, address, word)

    @property
    def address(self) -> str:
        if not self._address:
            self._address = self.code.alloca(f"[{self.kind.words} x i64]")
            self.describe_at(self._address)
        return self._address


Value = Number | Array | Other


def cell(code: Function, number: Number, ndim: int) -> View:
    """An array of one element, on the stack."""
    data, kind = code.alloca(number.kind.element), Kind(number.kind.dtype, ndim, "C")
    code.store(number.argument, data)
    return View(code, kind, data, ["1"] * ndim, [str(kind.itemsize)] * ndim)


def value_at(code: Function, kind: Kind, address: str, owned: bool = False) -> Value:
    if kind.is_array:
        return Array(code, kind, address, address if owned else None)
    if kind.layout == "scalar":
        return Number(kind, code.load(kind.element, address))
    return Other(kind, address)


def as_array(code: Function, value: Value) -> Array:
    """Numba's code gives a number for an array without axes at times, and takes either."""
    if isinstance(value, Other):
        raise Declined
    return cell(code, value, 0) if isinstance(value, Number) else value


def as_number(value: Value) -> Number:
    if isinstance(value, Other) or value.kind.ndim:
        raise Declined
    return value if isinstance(value, Number) else value.read()


def as_index(code: Function, value: Value) -> str:
    if not value.kind.dtype.startswith(("int", "uint")):
        raise Declined
    return as_number(value).as_index(code)


def as_indices(code: Function, value: Value, count: int) -> list[str]:
    """The first elements of a vector of integers."""
    if count and value.kind.ndim != 1:
        raise Declined
    return [as_index(code, as_array(code, value).read([str(i)])) for i in range(count)]
