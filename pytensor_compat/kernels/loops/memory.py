"""The loads and stores of one step of a loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.llvm.integers import out_of_bounds
from pytensor_compat.kernels.llvm.values import INDEX, Number
from pytensor_compat.kernels.loops.body import Combine
from pytensor_compat.kernels.loops.elements import combined
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.vectors.lanes import Vector, VectorArithmetic
from pytensor_compat.kernels.vectors.terms import Term
from pytensor_compat.upstream.numba_layout import Kind


class Counter(Number):
    """The position of a step's first lane. The other lanes follow it."""

    __slots__ = ()


class Listed(Vector):
    """Integers that are in memory too. To load a lane is quicker than to move it from a vector."""

    address: str
    stored: Kind

    @classmethod
    def at(cls, number: Number, address: str, stored: Kind) -> Listed:
        listed = cls(*number)
        listed.address, listed.stored = address, stored
        return listed


class Elements(NamedTuple):
    """An array as a loop has it: a number's kind, the first element, and strides in bytes."""

    kind: Kind
    data: str
    strides: Sequence[str]

    def address(self, code: Function, indices: Sequence[str]) -> str:
        found = self.data
        for index, stride in zip(indices, self.strides, strict=True):
            if "0" not in (index, stride):
                offset = code.let(f"mul nsw i64 {index}, {stride}")
                found = code.let(f"getelementptr inbounds i8, ptr {found}, i64 {offset}")
        return found


class Span(VectorArithmetic):
    """The elements of one step. The last step may have a ``count`` that leaves lanes empty.

    An empty lane repeats an element, so that it has a valid index and sets no floating-point flag.
    """

    def __init__(self, code: Function, library: Library, lanes: int, count: str = "") -> None:
        super().__init__(code, library, lanes, count)
        self.lanes, self.is_whole = lanes, not count

    def put(self, number: Number, slot: str | None = None) -> str:
        """Keep a number for each lane at an address, or on the stack."""
        if self.lanes == 1:
            self.code.store(number.argument, slot := slot or self.code.alloca(number.kind.element))
            return slot
        slot = slot or self.code.alloca(self.vectors.type(number.kind.element))
        self.code.do(f"store {self.term(number)}, ptr {slot}, align 1")
        return slot

    def get(self, dtype: str, slot: str) -> Number:
        kind = Kind(dtype)
        if self.lanes == 1:
            return Number(kind, self.code.load(kind.element, slot))
        return Vector(kind, self.from_stack(kind.element, slot))

    def add_product(self, slot: str, first: Number, second: Number) -> None:
        total = self.term(self.get(first.kind.dtype, slot))
        total = self.term(first).times_plus(self.term(second), total)
        self.put(Vector(first.kind, total.operand), slot)

    def lane_numbers(self, element: str) -> Term:
        numbers = ", ".join(f"{element} {lane}" for lane in range(self.lanes))
        return Term(self.vectors, element, f"<{numbers}>")

    def mask(self) -> Term:
        limit = self.vectors.spread("i32", self.code.let(f"trunc i64 {self.count} to i32"))
        return self.lane_numbers("i32") < limit

    def masked(self, term: Term, otherwise: Term | float) -> Term:
        return term if self.is_whole else self.mask().choose(term, otherwise)

    def as_value(self, number: Number) -> Number:
        """A `Counter` as a number for each lane."""
        if not isinstance(number, Counter):
            return number
        return Vector(INDEX, (self.term(number) + self.masked(self.lane_numbers("i64"), 0)).operand)

    def in_lane(self, number: Number, lane: int | str) -> Number:
        """A lane that is given by an operand must hold an element."""
        code = self.code
        if isinstance(number, Listed):
            element = number.stored.element
            own = Number(
                number.stored, code.load(element, self.lane(element, number.address, str(lane)))
            )
            return own if own.kind == number.kind else Number(INDEX, own.as_index(code))
        if isinstance(number, Vector):
            return Number(number.kind, code.let(f"extractelement {self.term(number)}, i64 {lane}"))
        if not isinstance(number, Counter):
            return number
        if isinstance(lane, int) and not self.is_whole:
            is_filled = code.let(f"icmp ugt i64 {self.count}, {lane}")
            lane = code.let(f"select i1 {is_filled}, i64 {lane}, i64 0")
        return Number(INDEX, code.let(f"add nsw i64 {number.operand}, {lane}"))

    def _address(self, array: Elements, indices: Sequence[Number], lane: int | str) -> str:
        return array.address(self.code, [self.in_lane(index, lane).operand for index in indices])

    def load_one(self, array: Elements, indices: Sequence[Number], lane: int = 0) -> Number:
        address = self._address(array, indices, lane)
        return Number(array.kind, self.code.load(array.kind.element, address))

    def load_each(self, array: Elements, indices: Sequence[Number]) -> Vector:
        type_, found = self.vectors.type(array.kind.element), "poison"
        for lane in range(self.lanes):
            number = self.load_one(array, indices, lane).argument
            found = self.code.let(f"insertelement {type_} {found}, {number}, i64 {lane}")
        return Vector(array.kind, found)

    def load_run(self, array: Elements, indices: Sequence[Number]) -> Vector:
        """Elements that follow each other in memory."""
        code, element = self.code, array.kind.element
        address = array.address(code, [index.operand for index in indices])
        type_ = self.vectors.type(element)
        if self.is_whole:
            return Vector(array.kind, code.let(f"load {type_}, ptr {address}, align 1"))
        first = self.vectors.spread(element, code.load(element, address))
        callee = f"llvm.masked.load.{self.vectors.name(element)}.p0"
        code.module.declare(callee, type_, ["ptr", "i32", self.vectors.type("i1"), type_])
        arguments = f"ptr {address}, i32 1, {self.mask()}, {first}"
        return Vector(array.kind, code.let(f"call {type_} @{callee}({arguments})"))

    def store_one(
        self,
        number: Number,
        array: Elements,
        indices: Sequence[Number],
        combine: Combine | None,
        lane: int | str = 0,
    ) -> None:
        address, number = self._address(array, indices, lane), self.in_lane(number, lane)
        if combine:
            old = Number(array.kind, self.code.load(array.kind.element, address))
            number = combined(self, combine, old, number)
        self.code.store(self.cast(number, array.kind.dtype).argument, address)

    def store_run(
        self, number: Number, array: Elements, indices: Sequence[Number], combine: Combine | None
    ) -> None:
        """Elements that follow each other in memory."""
        if combine:
            number = combined(self, combine, self.load_run(array, indices), number)
        address = array.address(self.code, [index.operand for index in indices])
        term = self.term(self.cast(number, array.kind.dtype))
        if self.is_whole:
            return self.code.do(f"store {term}, ptr {address}, align 1")
        callee = f"llvm.masked.store.{self.vectors.name(term.element)}.p0"
        types = [self.vectors.type(term.element), "ptr", "i32", self.vectors.type("i1")]
        self.code.module.declare(callee, "void", types)
        self.code.do(f"call void @{callee}({term}, ptr {address}, i32 1, {self.mask()})")

    def checked(self, index: Number, length: Number) -> Number:
        """Indices counted from the start. One test serves if all are in range already."""
        code, given, is_signed = self.code, self.term(index), index.kind.dtype.startswith("int")
        if given.element != INDEX.element:
            given = given.converted("sext" if is_signed else "zext", INDEX.element)
        found, last = Vector(INDEX, given.operand), code.let(f"sub i64 {length.operand}, 1")

        def any_outside(indices: Term) -> str:
            return (indices | (indices.vectors.spread("i64", last) - indices)).any_negative()

        if not is_signed:
            code.fail_if(any_outside(given), out_of_bounds(code))
            return (
                Listed.at(found, index.address, index.kind) if isinstance(index, Listed) else found
            )
        slot, is_listed = self.put(found), isinstance(index, Listed) and index.kind == INDEX
        code.store(f"ptr {getattr(index, 'address', 'null')}", address := code.alloca("ptr"))
        with code.when(code.expect(any_outside(given), False)):
            span = self.narrower(self.lanes)
            own = span.term(found)
            own = (own < 0).choose(own + span.term(length), own)
            code.fail_if(any_outside(own), out_of_bounds(code))
            span.put(wrapped := Vector(INDEX, own.operand), slot)
            code.store(f"ptr {span.put(wrapped)}", address)
        result = self.get("int64", slot)
        return Listed.at(result, code.load("ptr", address), INDEX) if is_listed else result

    def narrower(self, lanes: int) -> Span:
        return Span(self.code, self.library, lanes)

    def part(self, number: Number, start: int, lanes: int) -> Vector:
        """Some neighbouring lanes."""
        term, order = self.term(number), ", ".join(f"i32 {start + i}" for i in range(lanes))
        others = f"{self.vectors.type(term.element)} poison"
        instruction = f"shufflevector {term}, {others}, <{lanes} x i32> <{order}>"
        return Vector(number.kind, self.code.let(instruction))

    def folded(self, number: Number, combine: Combine, lanes: int) -> Number:
        """With its halves combined, until so many lanes are left."""
        span = self
        while span.lanes > lanes:
            half = span.narrower(span.lanes // 2)
            halves = [span.part(number, start, half.lanes) for start in (0, half.lanes)]
            span, number = half, combined(half, combine, *halves)
        return number

    def across(self, number: Number, combine: Combine) -> Number:
        """All lanes combined."""
        return self.narrower(1).in_lane(self.folded(number, combine, 1), 0)
