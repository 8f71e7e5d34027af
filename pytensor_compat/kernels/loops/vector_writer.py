"""Writes a loop in which one level takes a vector of elements at each step.

The arithmetic is written once. Only the reads and writes differ for the last, partial vector, so
an element's result does not depend on where it lies, and LLVM has no second copy to compile.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pytensor.scalar.basic import add

from pytensor_compat.kernels.llvm.values import Array, Number
from pytensor_compat.kernels.loops.description import MOST_COLUMNS, Level
from pytensor_compat.kernels.loops.scalar_writer import ScalarWriter, identity_of
from pytensor_compat.kernels.vectors.lanes import Vector, VectorArithmetic
from pytensor_compat.kernels.vectors.terms import Term, Vectors
from pytensor_compat.upstream.numba_layout import Kind


class _Span(NamedTuple):
    """The elements of one step: where they start, and how many. A whole vector has no mask."""

    counters: Sequence[str]
    arithmetic: VectorArithmetic
    mask: Term | None


class VectorWriter(ScalarWriter):
    #: The level that has the lanes, in the version that is being written.
    level: Level

    @property
    def axis(self) -> int:
        return self.level[-1]

    def _arithmetic(self, count: str = "") -> VectorArithmetic:
        return VectorArithmetic(self.code, self.arithmetic.library, self.loop.lanes, count)

    def _whole_or_partial(
        self, counters: Sequence[str], count: str, write: Callable[[_Span], None]
    ) -> None:
        code, lanes = self.code, self.loop.lanes
        is_whole = code.let(f"icmp eq i64 {count}, {lanes}")
        with code.either(is_whole) as otherwise:
            write(_Span(counters, self._arithmetic(), None))
            otherwise()
            arithmetic = self._arithmetic(count)
            limit = arithmetic.vectors.spread("i32", code.let(f"trunc i64 {count} to i32"))
            numbers = ", ".join(f"i32 {lane}" for lane in range(lanes))
            mask = arithmetic.vectors.let("i1", f"icmp ugt {limit}, <{numbers}>")
            write(_Span(counters, arithmetic, mask))

    @contextlib.contextmanager
    def _each_lane(self, span: _Span) -> Iterator[tuple[str, list[str]]]:
        """A lane's number, and its element's counters."""
        with self.code.counting(span.arithmetic.count, unrolled=span.mask is None) as lane:
            counters = list(span.counters)
            counters[self.axis] = self.code.let(f"add i64 {counters[self.axis]}, {lane}")
            yield lane, counters

    def _load(self, span: _Span, element: str, place: str, scopes: str) -> str:
        code, vectors = self.code, span.arithmetic.vectors
        type_ = vectors.type(element)
        if span.mask is None:
            return code.let(f"load {type_}, ptr {place}, align 1{scopes}")
        callee = f"llvm.masked.load.{vectors.name(element)}.p0"
        code.module.declare(callee, type_, ["ptr", "i32", vectors.type("i1"), type_])
        arguments = f"ptr {place}, i32 1, {span.mask}, {type_} zeroinitializer"
        return code.let(f"call {type_} @{callee}({arguments}){scopes}")

    def _store(self, span: _Span, term: Term, place: str, scopes: str) -> None:
        code, vectors = self.code, span.arithmetic.vectors
        if span.mask is None:
            code.do(f"store {term}, ptr {place}, align 1{scopes}")
            return
        callee = f"llvm.masked.store.{vectors.name(term.element)}.p0"
        types = [vectors.type(term.element), "ptr", "i32", vectors.type("i1")]
        code.module.declare(callee, "void", types)
        code.do(f"call void @{callee}({term}, ptr {place}, i32 1, {span.mask}){scopes}")

    @contextlib.contextmanager
    def _each_column(self, i: int, span: _Span) -> Iterator[tuple[str, Term]]:
        """The number of a matrix's column, and its elements in the rows of this step."""
        matrix, vectors = self.arrays[i], Vectors(self.code, self.loop.lanes)
        # It may be some rows of a longer matrix, so its shape does not tell where a column is.
        is_by_column = matrix.kind.layout == "F"
        row_stride = str(matrix.kind.itemsize) if is_by_column else matrix.strides[0]
        spaced = matrix.part(matrix.data, matrix.shape, [row_stride, matrix.strides[1]])
        with self.code.counting(matrix.shape[1], unrolled=False) as column:
            element, place = matrix.kind.element, spaced.place([span.counters[self.axis], column])
            if is_by_column:
                rows = self._load(span, element, place, self.scopes[-1])
            else:
                rows = self._load_spaced(span, element, place, row_stride)
            yield column, Term(vectors, element, rows)

    def _load_spaced(self, span: _Span, element: str, first: str, stride: str) -> str:
        """Elements that are ``stride`` bytes apart."""
        code, vectors = self.code, Vectors(self.code, self.loop.lanes)
        lanes = ", ".join(f"i64 {lane}" for lane in range(vectors.lanes))
        offsets = vectors.let("i64", f"mul {vectors.spread('i64', stride)}, <{lanes}>")
        places = vectors.let("ptr", f"getelementptr i8, ptr {first}, {offsets}")
        mask = vectors.spread("i1", "true") if span.mask is None else span.mask
        type_ = vectors.type(element)
        callee = f"llvm.masked.gather.{vectors.name(element)}.v{vectors.lanes}p0"
        code.module.declare(callee, type_, [vectors.type("ptr"), "i32", vectors.type("i1"), type_])
        return code.let(f"call {type_} @{callee}({places}, i32 1, {mask}, {type_} zeroinitializer)")

    def _row_products(self, i: int, vector: Array, span: _Span) -> str:
        arithmetic, element = span.arithmetic, vector.kind.element
        place = arithmetic.on_stack(Term(arithmetic.vectors, element, "zeroinitializer"))
        with self._each_column(i, span) as (column, rows):
            factor = rows.vectors.spread(element, vector.read([column], self.scopes[-1]).operand)
            self._add_product(place, rows, factor)
        return arithmetic.from_stack(element, place)

    def _add_product(self, place: str, first: Term, second: Term) -> None:
        vectors, element = first.vectors, first.element
        total = self.code.let(f"load {vectors.type(element)}, ptr {place}, align 1")
        total = first.times_plus(second, Term(vectors, element, total)).operand
        self.code.do(f"store {vectors.type(element)} {total}, ptr {place}, align 1")

    def _add_column_products(self, j: int, places: str, number: Number, span: _Span) -> None:
        output, arithmetic = self.loop.outputs[j], span.arithmetic
        assert output.times is not None
        weights = arithmetic.term(arithmetic.cast(number, output.kind.dtype))
        if span.mask is not None:
            weights = span.mask.choose(weights, 0)
        with self._each_column(output.times, span) as (column, rows):
            place = arithmetic.lane(arithmetic.vectors.type(rows.element), places, column)
            self._add_product(place, rows, weights)

    @contextlib.contextmanager
    def _totalling_columns(self, target: Array) -> Iterator[str]:
        """The place of a total for each column and lane."""
        code, arithmetic, kind = self.code, self._arithmetic(), Kind(target.kind.dtype)
        type_ = arithmetic.vectors.type(kind.element)
        places = code.alloca(f"[{MOST_COLUMNS} x {type_}]", self.loop.lanes * kind.itemsize)
        with code.counting(target.shape[0], unrolled=False) as column:
            code.store(f"{type_} zeroinitializer", arithmetic.lane(type_, places, column))
        yield places
        with code.counting(target.shape[0], unrolled=False) as column:
            totals = arithmetic.from_stack(kind.element, arithmetic.lane(type_, places, column))
            total = self._across_lanes(Vector(kind, totals), lambda a, *pair: a.combine(add, *pair))
            code.store(total.argument, target.place([column]))

    def _read_lanes(self, i: int, span: _Span) -> str:
        element, arithmetic = self.loop.operands[i].kind.element, span.arithmetic
        if (times := self.loop.operands[i].times) is not None:
            return self._row_products(i, self.arrays[times], span)
        if self.loop.operands[i].walk.is_contiguous(self.axis):
            place = self.arrays[i].place(self.position(i, span.counters))
            return self._load(span, element, place, self.scopes_of(i))
        place = arithmetic.on_stack(Term(arithmetic.vectors, element, "zeroinitializer"))
        with self._each_lane(span) as (lane, counters):
            self.code.store(self.read(i, counters).argument, arithmetic.lane(element, place, lane))
        return arithmetic.from_stack(element, place)

    def _write_lanes(self, j: int, target: Array, number: Number, span: _Span) -> None:
        output, arithmetic, kind = self.loop.outputs[j], span.arithmetic, number.kind
        if not self.loop.walk_of(output).is_contiguous(self.axis) or (
            # The next read of a total would wait long for a masked store.
            output.accumulates and span.mask is not None
        ):
            place = arithmetic.on_stack(arithmetic.term(number))
            with self._each_lane(span) as (lane, counters):
                single = self.code.load(kind.element, arithmetic.lane(kind.element, place, lane))
                self.write(j, target, Number(kind, single), counters)
            return
        place, kind = target.place(self.target_position(j, span.counters)), Kind(target.kind.dtype)
        if output.accumulates:
            total = Vector(kind, self._load(span, kind.element, place, self.scopes[j]))
            number = self.accumulated(arithmetic, output, total, number)
        term = arithmetic.term(arithmetic.cast(number, kind.dtype))
        self._store(span, term, place, self.scopes[j])

    def _add_lanes(self, j: int, place: str, number: Number, span: _Span) -> None:
        output, arithmetic = self.loop.outputs[j], span.arithmetic
        kind = Kind(output.kind.dtype)
        before = Vector(kind, arithmetic.from_stack(kind.element, place))
        after = arithmetic.term(self.accumulated(arithmetic, output, before, number))
        if span.mask is not None:
            after = span.mask.choose(after, arithmetic.term(before))
        self.code.do(f"store {after}, ptr {place}, align 1")

    def _across_lanes(self, total: Vector, combine: Callable[..., Number]) -> Number:
        """Combine a vector's halves until one number is left."""
        code, library, kind = self.code, self.arithmetic.library, total.kind
        lanes, operand = self.loop.lanes, total.operand
        while lanes > 1:
            whole, lanes = f"<{lanes} x {kind.element}>", lanes // 2
            halves = []
            for start in (0, lanes):
                order = ", ".join(f"i32 {start + lane}" for lane in range(lanes))
                half = f"shufflevector {whole} {operand}, {whole} poison, <{lanes} x i32> <{order}>"
                halves.append(Vector(kind, code.let(half)))
            operand = combine(VectorArithmetic(code, library, lanes), *halves).operand
        return Number(kind, code.let(f"extractelement <1 x {kind.element}> {operand}, i64 0"))

    @contextlib.contextmanager
    def _totalling(self, j: int, target: Array, counters: Sequence[str]) -> Iterator[str]:
        """The place of a total for each lane. They are joined into the target at the end."""
        output, arithmetic = self.loop.outputs[j], self._arithmetic()
        assert output.reduction is not None
        identity = arithmetic.constant(target.kind.dtype, identity_of(output.reduction))
        yield (place := arithmetic.on_stack(arithmetic.term(identity)))
        totals = Vector(identity.kind, arithmetic.from_stack(identity.kind.element, place))
        total = self._across_lanes(totals, lambda a, *pair: self.accumulated(a, output, *pair))
        self.write(j, target, total, counters)

    def _depth_of_totals(self, j: int) -> int | None:
        """The level from which on an output is reduced to one element, if there is one."""
        output, nest = self.loop.outputs[j], self.loop.nest
        moving = self.loop.walk_of(output).axes
        if output.reduction is None or self.axis in moving:
            return None
        return max((d + 1 for d, level in enumerate(nest) if level[-1] in moving), default=0)

    def write_nest(self, lengths: Sequence[str], targets: Sequence[Array]) -> None:
        code, levels = self.code, [self.loop.nest[at] for at in self.loop.lane_levels]
        if len(levels) == 1:
            return self._write_version(levels[0], lengths, targets)
        columns, rows = (self.length_of(level, lengths) for level in levels)
        limit = code.call("llvm.umin.i64", f"i64 {rows}", f"i64 {self.loop.lanes}", returns="i64")
        with code.either(code.let(f"icmp uge i64 {columns}, {limit}")) as otherwise:
            self._write_version(levels[0], lengths, targets)
            otherwise()
            self._write_version(levels[1], lengths, targets)

    def _write_version(self, wide: Level, lengths: Sequence[str], targets: Sequence[Array]) -> None:
        code, loop, self.level = self.code, self.loop, wide
        counters, totals = ["0"] * loop.ndim, {}
        with contextlib.ExitStack() as levels:

            def start_totals(depth: int) -> None:
                for j, target in enumerate(targets):
                    if self._depth_of_totals(j) == depth:
                        totals[j] = levels.enter_context(self._totalling(j, target, list(counters)))

            for j, output in enumerate(loop.outputs):
                if output.times is not None:
                    totals[j] = levels.enter_context(self._totalling_columns(targets[j]))
            start_totals(0)
            for depth, level in enumerate(loop.nest, 1):
                step = loop.lanes if level is wide else 1
                counting = code.counting(self.length_of(level, lengths), step, unrolled=False)
                counters[level[-1]] = levels.enter_context(counting)
                start_totals(depth)
            rest = code.let(f"sub i64 {self.length_of(wide, lengths)}, {counters[self.axis]}")
            count = code.call("llvm.umin.i64", f"i64 {rest}", f"i64 {loop.lanes}", returns="i64")
            self._step(counters, count, targets, totals)

    def _step(
        self, counters: Sequence[str], count: str, targets: Sequence[Array], totals: dict[int, str]
    ) -> None:
        code, loop, arithmetic = self.code, self.loop, self._arithmetic(count)
        inputs = [operand.kind for operand in loop.operands[: len(loop.dtypes)]]
        places = {
            i: code.alloca(arithmetic.vectors.type(kind.element))
            for i, kind in enumerate(inputs)
            if self.axis in loop.operands[i].walk.axes
        }

        def read(span: _Span) -> None:
            for i, place in places.items():
                type_ = arithmetic.vectors.type(inputs[i].element)
                code.do(f"store {type_} {self._read_lanes(i, span)}, ptr {place}, align 1")

        def write(span: _Span) -> None:
            for j, (target, number) in enumerate(zip(targets, results, strict=True)):
                if loop.outputs[j].times is not None:
                    self._add_column_products(j, totals[j], number, span)
                elif j in totals:
                    self._add_lanes(j, totals[j], number, span)
                else:
                    self._write_lanes(j, target, number, span)

        self._whole_or_partial(counters, count, read)
        numbers = [
            Vector(Kind(kind.dtype), arithmetic.from_stack(kind.element, places[i]))
            if i in places
            else self.read(i, counters)
            for i, kind in enumerate(inputs)
        ]
        results = self.computed(arithmetic, numbers)
        self._whole_or_partial(counters, count, write)
