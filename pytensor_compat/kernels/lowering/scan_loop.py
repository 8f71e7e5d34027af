"""A Scan: the loop around its body, as a piece that calls the pieces of the step.

A *trace* is the buffer of an output that has a row for each step. It is circular if it has
fewer rows than that. A *state* is an output of which only the latest value is kept.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from pytensor.compile.ops import DeepCopyOp
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenInput, Node, type_of
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.payloads import op_in, type_in
from pytensor_compat.kernels.copying import assign, byte_count, copied, move, zero
from pytensor_compat.kernels.dependencies import aliases_of
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.llvm.integers import all_of, larger, negated, same_shape, smaller
from pytensor_compat.kernels.llvm.values import (
    INDEX,
    Array,
    Declined,
    Number,
    Other,
    Value,
    as_array,
    as_index,
    as_indices,
    as_number,
    cell,
    value_at,
)
from pytensor_compat.parameters.kernel_inputs import ROW_SHAPES
from pytensor_compat.upstream.numba_layout import Kind

_SHORT_SEQUENCE = "A sequence is shorter than the Scan's number of steps"
_SHORT_TRACE = "An output's buffer is too short for the Scan's taps"


def _require_rows(code: Function, steps: str, rows: str, needed: str, message: str) -> None:
    conditions = [code.let(f"icmp sgt i64 {steps}, 0"), code.let(f"icmp slt i64 {rows}, {needed}")]
    code.fail_if(all_of(code, conditions), code.module.error(ValueError, message))


def _at(array: Array, position: str) -> Array:
    """A row. A number is copied, so that it can stay in a register."""
    row = array.row([position])
    return row if row.shape else cell(array.code, row.read(), 0)


def _differs(array: Array, other: Array) -> str:
    """Whether two arrays are not the very same elements, as they are after an update in place."""
    code, _ = array.code, (array.data, array.shape, array.strides)  # Loaded ahead of any branch.
    if array.kind[:2] != other.kind[:2]:
        return "true"
    same = [code.let(f"icmp eq ptr {array.data}, {other.data}")]
    same.append(same_shape(code, array.shape, other.shape))
    for length, *strides in zip(array.shape, array.strides, other.strides, strict=True):
        is_one = code.let(f"icmp eq i64 {length}, 1")
        same.append(code.let(f"or i1 {is_one}, {same_shape(code, strides[:1], strides[1:])}"))
    return negated(code, all_of(code, same))


class _Trace:
    """A trace within the loop. ``reads`` and ``writes`` count rows from the step's first."""

    def __init__(
        self, loop: Emitter, rows: str, reads: Sequence[int], writes: Sequence[int]
    ) -> None:
        self.loop, self.rows, self.reads, self.writes = loop, rows, reads, writes
        self._first = loop.code.alloca("i64")
        loop.code.store("i64 0", self._first)

    def position(self, offset: int) -> str:
        """An offset is at most the number of rows, so no division is needed."""
        if self.rows == "1":
            return "0"
        code = self.loop.code
        ahead = code.let(f"add i64 {code.load('i64', self._first)}, {offset}")
        wrapped = code.let(f"sub i64 {ahead}, {self.rows}")
        return code.call("llvm.umin.i64", f"i64 {ahead}", f"i64 {wrapped}", returns="i64")

    def advance(self) -> None:
        self.loop.code.store(f"i64 {self.position(1)}", self._first)


class _Recurrence(_Trace):
    """A trace that steps read too. A number that the last step had is not loaded again."""

    def __init__(
        self, loop: Emitter, array: Array, reads: Sequence[int], writes: Sequence[int]
    ) -> None:
        self.array = loop.take_array(array)
        super().__init__(loop, self.array.shape[0], reads, writes)
        known, element = {*reads, *writes} if array.kind.ndim == 1 else (), array.kind.element
        self._carried = {k: loop.code.alloca(element) for k in reads if k + 1 in known}
        self._numbers: dict[int, Number] = {}

    def start(self) -> None:
        for offset, alloca in self._carried.items():
            self.loop.code.store(self.array.read([str(offset)]).argument, alloca)

    def read(self) -> Iterator[Array]:
        code, kind = self.loop.code, Kind(self.array.kind.dtype)
        for offset in self.reads:
            if self.array.kind.ndim > 1:
                yield self.array.row([self.position(offset)])
                continue
            address = self._carried.get(offset) or self.array.element_at([self.position(offset)])
            self._numbers[offset] = Number(kind, code.load(kind.element, address))
            yield cell(code, self._numbers[offset], 0)

    def write(self, results: Iterator[Value]) -> None:
        for offset, value in zip(self.writes, results, strict=False):
            row = self.array.row([self.position(offset)])
            if not row.shape:
                value = self.loop.arithmetic.cast(as_number(value), row.kind.dtype)
                self._numbers[offset] = value
            elif {value.kind.layout, row.kind.layout} != {"C"} and not self.loop.allocated(value):
                with row.code.when(_differs(array := as_array(row.code, value), row)):
                    assign(self.loop, row, copied(self.loop, array))  # It may overlap the row.
                continue
            assign(self.loop, row, value)
        for offset, alloca in self._carried.items():
            self.loop.code.store(self._numbers[offset + 1].argument, alloca)
        self.advance()


class _Record(_Trace):
    """A trace that steps only write. The first step tells the shape of its rows.

    If there is no step, that shape is ``typed``.
    """

    def __init__(
        self, loop: Emitter, rows: str, steps: str, output: Node, typed: Sequence[str]
    ) -> None:
        super().__init__(loop, loop.take(rows), (), (0,))
        code, type_ = loop.code, type_in(type_of(output))
        self.kind = Kind(type_.dtype, type_.ndim + 1, "C")
        (self.slot,) = loop.reserve([self.kind])
        self._array = None
        if None not in type_.shape:
            self._array = self._allocate(list(map(str, type_.shape)))
        else:
            shape = list(map(loop.take, typed)) or ["0"] * type_.ndim
            with code.when(code.let(f"icmp sle i64 {steps}, 0")):
                self._allocate(shape)

    def _allocate(self, shape: Sequence[str]) -> Array:
        return self.loop.allocate(self.kind, [self.rows, *shape], self.slot)

    def write(self, value: Value, step: str) -> None:
        code, array = self.loop.code, self._array
        if array is None:
            array, shape = Array(code, self.kind, self.slot), as_array(code, value).shape
            with code.when(code.let(f"icmp eq i64 {step}, 0")):
                self._allocate(shape)
        assign(self.loop, array.row([self.position(0)]), value)
        self.advance()


class _State:
    """A state within the loop. It starts as a copy, unless it ``is_ours`` to overwrite."""

    def __init__(self, loop: Emitter, initial: Value, declared: Node, is_ours: bool) -> None:
        self.loop, type_ = loop, type_in(type_of(declared))
        self.is_cell = type(type_) is TensorType and not type_.ndim
        value = loop.take_value(initial)()
        if isinstance(value, Other):
            self.kind = value.kind
        else:
            ndim = value.kind.ndim
            self.kind = Kind(type_.dtype, ndim, "C" if ndim else "scalar")
        is_ours &= self.kind.is_array and value.kind == self.kind
        (self.slot,) = loop.reserve([self.kind], foreign=is_ours)
        if is_ours:
            loop.keep(value, self.slot)
        elif isinstance(value, Array) and self.kind.is_array:
            assign(loop, loop.allocate(self.kind, value.shape, self.slot), value)
        else:
            loop.keep(value if isinstance(value, Other) else self._number(value), self.slot)

    def _number(self, value: Value) -> Number:
        return self.loop.arithmetic.cast(as_number(value), self.kind.dtype)

    def as_declared(self, code: Function, value: Value) -> Value:
        return cell(code, as_number(value), 0) if self.is_cell else value

    def read(self) -> Value:
        self._current = value_at(self.loop.code, self.kind, self.slot)
        return self.as_declared(self.loop.code, self._current)

    def following(self, value: Value, claimed: set[str]) -> Callable[[], None]:
        """Secure the next value. Another state may still need this one, so it is set later."""
        loop, kind = self.loop, self.kind
        if value is self._current:  # A generator, say, that the step only passes on.
            return lambda: None
        if kind.layout == "scalar":
            return functools.partial(loop.keep, self._number(value), self.slot)
        if kind.layout == "other":
            if value.kind[:4] != kind[:4]:
                raise Declined("a step changes the type of a state")
            (spare,) = loop.reserve([kind])
            loop.keep(value, spare)
            return functools.partial(self._replace_by, spare)
        array, changes = as_array(loop.code, value), "true"
        if not loop.allocated(array) or array.kind != kind or array.address in claimed:
            changes, shape = _differs(array, as_array(loop.code, self._current)), array.shape
            with loop.code.when(changes):
                assign(loop, array := loop.allocate(kind, shape), value)
        claimed.add(array.address)
        return functools.partial(self._swap_with, array.address, changes)

    def _replace_by(self, slot: str) -> None:
        self.loop.forget(self.slot)
        self.loop.keep(Other(self.kind, slot), self.slot)

    def _swap_with(self, slot: str, condition: str) -> None:
        """The next step then writes its result into the memory of this step's state."""
        code, words = self.loop.code, f"[{self.kind.words} x i64]"
        with code.when(condition):
            old, new = code.load(words, self.slot), code.load(words, slot)
            code.store(f"{words} {new}", self.slot)
            code.store(f"{words} {old}", slot)


def _in_order(emitter: Emitter, trace: Array, written: str, may_stop: bool) -> Array:
    """Turn a circular trace so that it ends with the last step, and drop or clear unused rows."""
    code, rows = emitter.code, trace.shape[0]
    _ = trace.data, trace.strides
    if rows != "1":
        wraps = [code.let(f"icmp slt i64 1, {rows}"), code.let(f"icmp slt i64 {rows}, {written}")]
        with code.when(all_of(code, wraps)):
            shift = code.let(f"urem i64 {written}, {rows}")
            rest = code.let(f"sub i64 {rows}, {shift}")
            newest = copied(emitter, trace.window(0, "0", shift))
            oldest = trace.window(0, shift, rest)
            move(code, trace.data, oldest.data, byte_count(oldest))
            assign(emitter, trace.window(0, rest, shift), newest)
    used = smaller(code, rows, written)
    if may_stop:
        return trace.window(0, "0", used)
    with code.when(code.let(f"icmp slt i64 {used}, {rows}")):
        zero(trace.window(0, used, code.let(f"sub i64 {rows}, {used}")))
    return trace


def _own_copy(emitter: Emitter, value: Value, declared: Node) -> Value:
    """A step may draw from a generator in place. A `_State` copies an array itself."""
    if not isinstance(value, Other):
        return value
    type_ = type_of(declared)
    copy = FrozenApply(describe(DeepCopyOp()).payload, [FrozenInput(0, type_)], [type_])
    return emitter.node(copy, [value])[0]


def _overwritten(graph: FrozenFunctionGraph) -> set[Node]:
    """The values that a step overwrites, itself or through a view."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        views = aliases_of(node, "view_map").items()
        aliases = [at for output, at in views if node.outputs[output] in found]
        aliases += aliases_of(node, "destroy_map").values()
        found.update(node.inputs[i] for positions in aliases for i in positions)
    return found


def scan(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    if len(values) != len(node.inputs):
        raise Declined("one of its inputs is a constant that is not an array")
    code, record, given = emitter.code, op_in(node.op), iter(values[1:])
    info, graph = record.state["info"], record.body.graph
    destroyed, steps = record.state.get("destroy_map") or {}, as_index(code, values[0])
    taps = [*info.mit_mot_in_slices, *info.mit_sot_in_slices, *info.sit_sot_in_slices]
    n_free = len(info.mit_mot_in_slices)
    first_state = len(taps) + info.n_nit_sot

    sequences = [as_array(code, value) for value in itertools.islice(given, info.n_seqs)]
    for sequence in () if info.as_while else sequences:
        _require_rows(code, steps, sequence.shape[0], steps, _SHORT_SEQUENCE)
    buffers, reads, writes = [], [], []
    for j, (own, value) in enumerate(zip(taps, given, strict=False)):
        array, reach = as_array(code, value), max(0, -min(own))
        reads.append([reach + tap for tap in own])
        writes.append([reach + tap for tap in (info.mit_mot_out_slices[j] if j < n_free else [0])])
        needed = max(*reads[j], *writes[j]) + 1 if j < n_free else max(reach, 1)
        _require_rows(code, steps, array.shape[0], str(needed), _SHORT_TRACE)
        if j not in destroyed or (j >= n_free and array.kind.layout != "C"):
            array = copied(emitter, array, array.kind._replace(layout="C"))
        buffers.append(array)
    declared = node.outputs[first_state:]
    initial = [
        value if j in destroyed else _own_copy(emitter, value, output)
        for j, (output, value) in enumerate(zip(declared, given, strict=False), first_state)
    ]
    inner, overwritten = graph.inputs[info.n_seqs + sum(map(len, taps)) :], _overwritten(graph)
    in_place = [j in destroyed and v in overwritten for j, v in enumerate(inner, first_state)]
    lengths = [as_index(code, value) for value in itertools.islice(given, info.n_nit_sot)]
    for length in lengths:
        _require_rows(code, steps, length, "1", _SHORT_TRACE)
    typed = {
        j: as_indices(code, values[at - len(graph.inputs)], type_in(graph.inputs[at].type).shape[0])
        for j, at in record.state.get(ROW_SHAPES, {}).items()
    }

    with emitter.inner(effort=2) as loop:
        limit, sequences = loop.take(steps), list(map(loop.take_array, sequences))
        recurrences = list(map(functools.partial(_Recurrence, loop), buffers, reads, writes))
        recorded = zip(lengths, graph.outputs[sum(map(len, writes)) :], strict=False)
        records = [
            _Record(loop, length, limit, output, typed.get(j, ()))
            for j, (length, output) in enumerate(recorded)
        ]
        states = list(map(functools.partial(_State, loop), initial, declared, in_place))
        constants = list(map(loop.take_value, given))
        (taken,) = loop.reserve([INDEX])
        loop.code.store(f"i64 {larger(loop.code, limit, '0')}", taken)
        with loop.code.when(loop.code.let(f"icmp sgt i64 {limit}, 0")):
            for recurrence in recurrences:
                recurrence.start()
            with loop.code.counting(limit) as i:
                for sequence in sequences if info.as_while else ():  # It may stop in time.
                    is_past = loop.code.let(f"icmp sge i64 {i}, {sequence.shape[0]}")
                    loop.code.fail_if(is_past, loop.module.error(ValueError, _SHORT_SEQUENCE))
                with loop.step():
                    inputs: list[Value] = [_at(sequence, i) for sequence in sequences]
                    inputs += [tap for recurrence in recurrences for tap in recurrence.read()]
                    inputs += [state.read() for state in states]
                    outputs = loop.graph(graph, [*(lambda v=v: v for v in inputs), *constants])
                    stops = _write_back(loop, outputs, i, recurrences, records, states)
                if stops:
                    with loop.code.when(stops, "br label %exit"):
                        loop.code.store(f"i64 {loop.code.let(f'add i64 {i}, 1')}", taken)

    count = as_index(code, emitter.left_by(loop, taken))
    buffers += [as_array(code, emitter.left_by(loop, record.slot)) for record in records]
    results: list[Value] = list(buffers[:n_free])
    for buffer, trace in list(zip(buffers, [*recurrences, *records], strict=True))[n_free:]:
        written = code.let(f"add i64 {count}, {trace.writes[0]}")
        results.append(_in_order(emitter, buffer, written, info.as_while))
    for state in states:
        value = emitter.left_by(loop, state.slot)
        # As a view, since its slot changes hands.
        results.append(
            value.row(()) if isinstance(value, Array) else state.as_declared(code, value)
        )
    return results


def _write_back(
    loop: Emitter,
    outputs: Sequence[Value],
    step: str,
    recurrences: Sequence[_Recurrence],
    records: Sequence[_Record],
    states: Sequence[_State],
) -> str | None:
    """Store a step's outputs. Gives the condition for stopping, if there is one."""
    # Numbers are read first, and traces last: an output may be a view of a row that is written.
    values = [v.read() if isinstance(v, Array) and not v.shape else v for v in outputs]
    n_taps = sum(len(recurrence.writes) for recurrence in recurrences)
    others, claimed = iter(values[n_taps:]), set[str]()
    for record, value in zip(records, others, strict=False):
        record.write(value, step)
    changes = [state.following(v, claimed) for state, v in zip(states, others, strict=False)]
    results = iter(values[:n_taps])
    for recurrence in recurrences:
        recurrence.write(results)
    for change in changes:
        change()
    loop.used(outputs)
    for condition in others:
        flag = loop.arithmetic.cast(as_number(condition), "bool")
        return loop.code.let(f"icmp ne {flag.argument}, 0")
    return None
