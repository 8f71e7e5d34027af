"""The one writer of loops. The innermost level takes a vector of elements at each step, or one.

A step loads, computes, and then stores. Only its loads and stores are written a second time, for
the last and partial vector. So an element's result does not depend on where it lies, LLVM has one
copy of the arithmetic to compile, and a loop may overwrite an array that it reads.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from frozen_graph.nodes import FrozenApply, Node
from frozen_graph.traversal import ancestry
from pytensor_compat.conversion.payloads import data_in
from pytensor_compat.kernels.llvm.assembly import SELF, Function, Module
from pytensor_compat.kernels.llvm.values import INDEX, Number, product
from pytensor_compat.kernels.loops import body, elements
from pytensor_compat.kernels.loops.body import dtype_of, op_of, operands_of
from pytensor_compat.kernels.loops.memory import Counter, Elements, Listed, Span
from pytensor_compat.kernels.loops.schedules import Loop
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.vectors.lanes import Vector
from pytensor_compat.upstream import numba_runtime
from pytensor_compat.upstream.numba_layout import Kind


class Writer:
    """The function takes a number, or an array's data and unknown strides, for each of the body's
    inputs. Then it takes the address of each `Total`."""

    def __init__(self, loop: Loop, library: Library) -> None:
        self.loop, self.library, self.accesses = loop, library, loop.accesses()
        self.code = code = Function(Module(), SELF, ["ptr %error"])
        self.axis, self.width = loop.nest[-1][-1], min(loop.lanes, numba_runtime.lanes())
        if loop.lanes > 1:  # Or half of the registers that are spilled straddle two cache lines.
            code.attributes += " alignstack(64)"
        self.axes = body.axes_of(ancestry(loop.body.outputs))
        self.sinks = [sink for sink in loop.body.outputs if isinstance(sink, FrozenApply)]
        self.numbers: dict[Node, Number] = {}
        self.arrays: dict[Node, Elements] = {}
        #: For a sink that combines many elements in one, the address of its running totals.
        self.totals: dict[Node, str] = {}
        for i, (given, layout) in enumerate(zip(loop.body.inputs, loop.layouts, strict=True)):
            if layout is None:
                self.numbers[given] = Number(Kind(dtype_of(given)), f"%x{i}")
                code.parameters.append(self.numbers[given].argument)
                continue
            known = enumerate(layout.strides)
            strides = [f"%x{i}.{axis}" if n is None else str(n) for axis, n in known]
            code.parameters.append(f"ptr noalias %x{i}")
            code.parameters += [f"i64 {stride}" for stride in strides if stride.startswith("%")]
            self.arrays[given] = Elements(Kind(layout.dtype), f"%x{i}", strides)
        for j, sink in enumerate(self.sinks):
            if isinstance(op_of(sink), body.Total):
                code.parameters.append(f"ptr noalias %y{j}")
        for known_number in loop.body.constants:
            data = data_in(known_number.data)
            self.numbers[known_number] = self._span().constant(dtype_of(known_number), data)

    def write(self) -> Module:
        """A level's counter stands for its fastest axis, and runs on past that axis's end."""
        code, loop, lengths = self.code, self.loop, self.loop.body.inputs
        with contextlib.ExitStack() as levels:
            for depth, level in enumerate(loop.nest):
                for sink in self.sinks:
                    if self._depth_of_totals(sink) == depth:
                        levels.enter_context(self._totalling(sink))
                length = product(code, [self.numbers[lengths[axis]].operand for axis in level])
                lanes = loop.lanes if level == loop.nest[-1] else 1
                i = levels.enter_context(code.counting(length, lanes, unrolled=loop.lanes == 1))
                self.numbers |= {body.position(axis): Number(INDEX, "0") for axis in level}
                self.numbers[body.position(level[-1])] = (Counter if lanes > 1 else Number)(
                    INDEX, i
                )
                if level != loop.nest[-1]:
                    entered = {axis for own in loop.nest[: depth + 1] for axis in own}
                    for node in loop.body.nodes:
                        if self.axes[node] and self.axes[node] <= entered:
                            self._evaluate(self._span(), node)
            rest = code.let(f"sub i64 {length}, {i}")
            self._step(code.call("llvm.umin.i64", f"i64 {rest}", f"i64 {lanes}", returns="i64"))
        code.end()
        return code.module

    def _span(self, count: str = "") -> Span:
        return Span(self.code, self.library, self.loop.lanes, count)

    def _register(self, dtype: str = "float64") -> Span:
        lanes = min(self.loop.lanes, max(self.width * 8 // Kind(dtype).itemsize, 1))
        return Span(self.code, self.library, lanes)

    def _given(self, nodes: Sequence[Node]) -> list[Number]:
        return [self.numbers[node] for node in nodes]

    def _whole_or_partial(self, count: str, write: Callable[[Span], None]) -> None:
        if self.loop.lanes == 1:
            return write(self._span())
        is_whole = self.code.let(f"icmp eq i64 {count}, {self.loop.lanes}")
        with self.code.either(self.code.expect(is_whole, True)) as otherwise:
            write(self._span())
            otherwise()
            write(self._span(count))

    def _step(self, count: str) -> None:
        span, nodes = self._span(count if self.loop.lanes > 1 else ""), self.loop.body.nodes
        # What is read by the counter alone differs for a partial vector.
        early = [
            node
            for node in nodes
            if isinstance(op_of(node), body.Load | body.RowDot)
            and self.axis in self.accesses[node].follows
            and not self.accesses[node].jumps
        ]
        checked = {node.inputs[0] for node in nodes if isinstance(op_of(node), body.Checked)}
        addresses = {
            node: self.code.alloca("ptr")
            for node in early
            if node in checked and self.accesses[node].is_contiguous(self.axis)
            if self.arrays[node.inputs[0]].kind.dtype == dtype_of(node)
        }
        slots: dict[Node, str] = {}

        def read(span: Span) -> None:
            for node in early:
                for value, number in zip(node.outputs, self._read(span, node), strict=True):
                    slots[value] = span.put(number, slots.get(value))
                if node in addresses:
                    at = [index.operand for index in self._given(node.inputs[1:])]
                    first = self.arrays[node.inputs[0]].address(self.code, at)
                    self.code.store(
                        f"ptr {first if span.is_whole else span.put(number)}", addresses[node]
                    )

        self._whole_or_partial(count, read)
        self.numbers |= {value: span.get(dtype_of(value), slot) for value, slot in slots.items()}
        for node, address in addresses.items() if span.lanes > 1 else ():
            number = self.numbers[node]
            self.numbers[node] = Listed.at(number, self.code.load("ptr", address), number.kind)
        for node in nodes:
            self._evaluate(span, node)
        self._whole_or_partial(count, self._write)

    def _evaluate(self, span: Span, node: FrozenApply) -> None:
        if isinstance(op_of(node), body.Sink) or node.outputs[0] in self.numbers:
            return
        if node in self.accesses:
            found = self._read(span, node)
        else:
            given = [span.as_value(number) for number in self._given(node.inputs)]
            is_check = isinstance(op_of(node), body.Checked) and isinstance(given[0], Vector)
            found = [span.checked(*given[:2])] if is_check else elements.computed(span, node, given)
        self.numbers.update(zip(node.outputs, found, strict=True))

    def _load(self, span: Span, node: FrozenApply, indices: Sequence[Number]) -> Number:
        array = self.arrays[node.inputs[0]]
        if not any(isinstance(index, Counter | Vector) for index in indices):
            return span.load_one(array, indices)
        is_run = self.accesses[node].is_contiguous(self.axis)
        return span.load_run(array, indices) if is_run else span.load_each(array, indices)

    def _read(self, span: Span, node: FrozenApply) -> list[Number]:
        if not isinstance(op := op_of(node), body.RowDot):
            return [span.cast(self._load(span, node, self._given(node.inputs[1:])), dtype_of(node))]
        factor = self.arrays[node.inputs[1]]
        totals = [span.put(span.constant(factor.kind.dtype, 0)) for _ in node.types]
        with self._columns(span, node) as (inside, column, numbers):
            for k, total in enumerate(totals):
                at = [column, Number(INDEX, str(k))]
                weight = inside.load_one(factor, at[::-1] if op.axis else at)
                inside.add_product(total, numbers, weight)
        return [span.get(factor.kind.dtype, total) for total in totals]

    @contextlib.contextmanager
    def _columns(self, span: Span, node: FrozenApply) -> Iterator[tuple[Span, Number, Number]]:
        """Each column of a product's matrix: its number, and its elements in this step's rows."""
        count, row = self._given(node.inputs[2:4])
        with self.code.counting(count.operand, unrolled=False) as j:
            inside, column = self._span("" if span.is_whole else span.count), Number(INDEX, j)
            yield inside, column, self._load(inside, node, [row, column])

    def _write(self, span: Span) -> None:
        scattered: dict[tuple[Number, ...], list[FrozenApply]] = {}
        runs = []
        for sink in self.sinks:
            op = op_of(sink)
            if isinstance(op, body.ColumnDot):
                self._add_to_columns(span, sink)
            elif sink in self.totals:
                self._add_to_totals(span, sink)
            elif isinstance(op, body.Store):
                number, array, indices = self._stored(span, sink)
                # The next read of a total would wait long for a masked store.
                is_run = span.lanes > 1 and self.accesses[sink].is_contiguous(self.axis)
                if is_run and (span.is_whole or not op.combine):
                    runs.append((number, array, indices, op.combine))
                else:
                    may_run = span.is_whole and op.combine and Counter not in map(type, indices)
                    varying = (index for index in indices if isinstance(index, Vector))
                    scattered.setdefault(tuple(varying) if may_run else (), []).append(sink)
        for indices_in_common, sinks in scattered.items():
            self._scatter(span, sinks, indices_in_common)
        for run in runs:  # Last, since one may overwrite the indices of a scatter.
            span.store_run(*run)

    def _stored(self, span: Span, sink: Node) -> tuple[Number, Elements, list[Number]]:
        number, array, *indices = operands_of(sink)
        return span.as_value(self.numbers[number]), self.arrays[array], self._given(indices)

    def _scatter(self, span: Span, sinks: Sequence[Node], indices: Sequence[Number]) -> None:
        """Store lane by lane. Sums into one element would each wait for the one before, so a
        register whose ``indices`` are all alike, as in sorted groups, is added up first."""
        code, register = self.code, span.narrower(self.width)
        stores = [(*self._stored(span, sink), body.combine_of(sink)) for sink in sinks]

        def each(*lanes: int | str) -> None:
            for lane in lanes:
                for store in stores:
                    span.store_one(*store, lane)

        if not span.is_whole:
            with code.counting(span.count, unrolled=False) as lane:
                return each(lane)
        if not indices:
            return each(*range(span.lanes))
        for start in range(0, span.lanes, self.width):
            differs = "false"
            for index in indices:
                own = register.term(span.part(index, start, self.width))
                others = ~own.equals(register.term(span.in_lane(index, start)))
                differs = code.let(f"or i1 {differs}, {others.any()}")
            with code.either(differs) as otherwise:
                each(*range(start, start + self.width))
                otherwise()
                for number, array, at, combine in stores:
                    assert combine is not None
                    part = self._span().part(number, start, self.width)
                    span.store_one(register.across(part, combine), array, at, combine, start)

    def _depth_of_totals(self, sink: Node) -> int | None:
        """The level from which on a sink combines all numbers in one, if there is one."""
        op = op_of(sink)
        if isinstance(op, body.Total | body.ColumnDot):
            return 0
        if not isinstance(op, body.Store) or not op.combine or self.loop.lanes == 1:
            return None
        access = self.accesses[sink]
        if access.jumps or access.moves_along(self.axis):
            return None
        levels = enumerate(self.loop.nest, 1)
        return max((depth for depth, level in levels if access.moves_along(level[-1])), default=0)

    @contextlib.contextmanager
    def _totalling(self, sink: FrozenApply) -> Iterator[None]:
        """Keep a total for each lane, and join them at the end."""
        if isinstance(op_of(sink), body.ColumnDot):
            with self._totalling_columns(sink):
                yield
            return
        combine, dtype, span = (
            body.combine_of(sink),
            dtype_of(sink.inputs[0]),
            self._register(dtype_of(sink.inputs[0])),
        )
        assert combine is not None
        self.totals[sink] = slot = span.put(span.constant(dtype, combine.start_in(dtype)))
        outer = dict(self.numbers)
        yield
        span = self._register(dtype)
        total = span.across(span.get(dtype, slot), combine)
        if isinstance(op_of(sink), body.Total):
            self.code.store(total.argument, f"%y{self.sinks.index(sink)}")
        else:
            _, array, *indices = operands_of(sink)
            span.store_one(total, self.arrays[array], [outer[i] for i in indices], combine)

    def _add_to_totals(self, span: Span, sink: Node) -> None:
        combine, number = body.combine_of(sink), span.as_value(self.numbers[sink.inputs[0]])
        assert combine is not None
        dtype, register = number.kind.dtype, self._register(number.kind.dtype)
        if not span.is_whole:
            start = span.term(span.constant(dtype, combine.start_in(dtype)))
            number = Vector(number.kind, span.masked(span.term(number), start).operand)
        before, number = (
            register.get(dtype, self.totals[sink]),
            span.folded(number, combine, register.lanes),
        )
        register.put(elements.combined(register, combine, before, number), self.totals[sink])

    def _column_total(self, sink: FrozenApply, column: str, k: int) -> str:
        """The address of one register of totals, for a column and one of the vectors."""
        type_ = f"[{self.width} x {self.arrays[sink.inputs[1]].kind.element}]"
        all_vectors = f"[{len(operands_of(sink)[4:])} x {type_}]"
        return self.code.let(
            f"getelementptr {all_vectors}, ptr {self.totals[sink]}, i64 {column}, i64 {k}"
        )

    @contextlib.contextmanager
    def _totalling_columns(self, sink: FrozenApply) -> Iterator[None]:
        code, op, (_, array, columns, _, *vectors) = self.code, op_of(sink), operands_of(sink)
        assert isinstance(op, body.ColumnDot)
        target, count = self.arrays[array], self.numbers[columns].operand
        size = product(code, [count, str(len(vectors) * self.width)])
        self.totals[sink] = code.let(f"alloca {target.kind.element}, i64 {size}, align 64")
        with code.counting(count, unrolled=False) as column:
            register = self._register()
            for k in range(len(vectors)):
                zero = register.constant(target.kind.dtype, 0)
                register.put(zero, self._column_total(sink, column, k))
        yield
        with code.counting(count, unrolled=False) as column:
            register, combine = self._register(), body.adding()
            for k in range(len(vectors)):
                total = register.get(target.kind.dtype, self._column_total(sink, column, k))
                at = [Number(INDEX, column), Number(INDEX, str(k))][:: -1 if op.axis else 1]
                register.store_one(register.across(total, combine), target, at, None)

    def _add_to_columns(self, span: Span, sink: FrozenApply) -> None:
        def registers(span: Span, number: Number) -> list[Vector]:
            filled = Vector(number.kind, span.masked(span.term(number), 0).operand)
            return [span.part(filled, i, self.width) for i in range(0, span.lanes, self.width)]

        vectors = [registers(span, number) for number in self._given(operands_of(sink)[4:])]
        with self._columns(span, sink) as (inside, column, numbers):
            register, parts = inside.narrower(self.width), registers(inside, numbers)
            for k, weights in enumerate(vectors):
                total = self._column_total(sink, column.operand, k)
                for pair in zip(parts, weights, strict=True):
                    register.add_product(total, *pair)
