"""The loop over blocks of rows, and how its parts are put together."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pytensor.scalar.basic import ScalarOp

from frozen_graph.nodes import Node
from pytensor_compat.kernels.copying import assign
from pytensor_compat.kernels.emitter import Emitter, Step
from pytensor_compat.kernels.llvm.integers import positions, same_shape, smaller
from pytensor_compat.kernels.llvm.values import (
    INDEX,
    Array,
    Number,
    Value,
    as_array,
    as_index,
    as_number,
    cell,
)
from pytensor_compat.kernels.lowering.blocks.roles import Role
from pytensor_compat.kernels.runtime import runtime

#: The rows of a block. It is fixed, so that a sum is rounded alike on every run.
ROWS = 1024
_ALL_ROWS = 2**62


class _Block(NamedTuple):
    """The operands that tell where a block is among all ``n_rows``."""

    start: str
    n_rows: str
    is_first: str
    is_only: str


def _with_place(emitter: Emitter, part: Array) -> Array:
    """An array that is yet to be filled. ``part`` may then be used on either side of a branch."""
    _ = part.address, part.data, part.shape, part.strides
    (place,) = emitter.reserve([part.kind], foreign=True)
    return Array(emitter.code, part.kind, place, owner=place)


def _total(emitter: Emitter, op: ScalarOp, part: Value, block: _Block) -> Value:
    """Combine a block's total with that of the blocks before it."""
    code, combine = emitter.code, emitter.arithmetic.combine
    if not part.kind.ndim:
        number = as_number(part)
        place, kind = code.alloca(number.kind.element), number.kind
        with code.either(block.is_first) as otherwise:
            code.store(number.argument, place)
            otherwise()
            so_far = Number(kind, code.load(kind.element, place))
            code.store(combine(op, so_far, number).argument, place)
        number = Number(kind, code.load(kind.element, place))
        return number if isinstance(part, Number) else cell(code, number, 0)
    total = _with_place(emitter, part := as_array(code, part))
    with code.either(block.is_first) as otherwise:
        emitter.keep(part, total.address)
        otherwise()
        (kept := Array(code, part.kind, total.address)).prepare()
        with positions(code, part.shape) as at:
            code.store(combine(op, kept.read(at), part.read(at)).argument, kept.place(at))
    return total


def _gathered(emitter: Emitter, part: Array, block: _Block) -> Array:
    """Put a block's rows in an array of all rows, unless they are all already."""
    code, whole = emitter.code, _with_place(emitter, part)
    with code.either(block.is_only) as otherwise:
        emitter.keep(part, whole.address)
        otherwise()
        with code.when(block.is_first):
            runtime.allocate(code, whole.address, part.kind, [block.n_rows, *part.shape[1:]])
        rows = Array(code, part.kind, whole.address).window(0, block.start, part.shape[0])
        rows.shape = part.shape
        assign(emitter, rows, part)
    return whole


class Blocks:
    """Steps that work row by row, as one step.

    Attributes
    ----------
    wanted
        The values that are needed whole. A view is not gathered, but taken again of the whole.
    """

    def __init__(
        self, members: Sequence[tuple[Step, Role]], outputs: Sequence[Node], thin: Collection[Node]
    ) -> None:
        self.members, self.outputs, self.thin = members, outputs, thin
        made = {value for step, _ in members for value in step.outputs}
        given = dict.fromkeys(value for step, _ in members for value in step.inputs)
        self.inputs = [value for value in given if value not in made]
        split = {step.inputs[i] for step, role in members for i in role.split}
        self.split = [value for value in self.inputs if value in split]
        self.wanted = set(outputs)
        for step, role in reversed(members):
            if role.is_view and not self.wanted.isdisjoint(step.outputs):
                self.wanted.add(step.inputs[0])

    def write(self, emitter: Emitter, values: Sequence[Value]) -> list[Value]:
        whole = dict(zip(self.inputs, values, strict=True))
        # A few rows of a matrix that is stored by column are not dense, which slows a loop.
        layouts = {whole[value].kind.layout for value in self.split if value not in self.thin}
        rest = self._in_blocks(emitter, whole) if layouts <= {"C", "A"} else self.members
        for step, _ in rest:
            results = emitter.write(step, [whole[value] for value in step.inputs])
            whole.update(zip(step.outputs, results, strict=True))
        return [whole[value] for value in self.outputs]

    def _in_blocks(self, emitter: Emitter, whole: dict[Node, Value]) -> list[tuple[Step, Role]]:
        """Add the results to ``whole``, and return the views that are still to be taken."""
        code = emitter.code
        arrays = {value: as_array(code, whole[value]) for value in self.split}
        asked = [step.inputs[role.length] for step, role in self.members if role.length]
        lengths = {value: as_index(code, whole[value]) for value in asked}
        lengths |= {value: array.shape[0] for value, array in arrays.items()}
        count, *others = lengths.values()
        # With other numbers of rows there is one block, where a step broadcasts or raises.
        agree = same_shape(code, [count] * len(others), others)
        size = code.let(f"select i1 {agree}, i64 {ROWS}, i64 {_ALL_ROWS}")
        is_only = code.let(f"icmp sle i64 {count}, {size}")
        with code.counting_at_least_once(count, size) as start:
            block = _Block(start, count, code.let(f"icmp eq i64 {start}, 0"), is_only)
            rows: dict[Node, Value] = {}
            for value, length in lengths.items():
                length = smaller(code, code.let(f"sub i64 {length}, {start}"), size)
                if value not in arrays:
                    rows[value] = cell(code, Number(INDEX, length), 0)
                    continue
                rows[value] = window = arrays[value].window(0, start, length)
                if value in self.thin:  # A product's loop goes from column to column by the stride.
                    window.kind = arrays[value].kind
            for step, role in self.members:
                own = {*role.split, role.length}
                given = [(rows if i in own else whole)[v] for i, v in enumerate(step.inputs)]
                rows.update(zip(step.outputs, emitter.write(step, given), strict=True))
            self._collect(emitter, rows, whole, block)
        emitter.done(whole.values())
        return [(s, r) for s, r in self.members if r.is_view and self.wanted & {*s.outputs}]

    def _collect(
        self, emitter: Emitter, rows: Mapping[Node, Value], whole: dict[Node, Value], block: _Block
    ) -> None:
        """Add one block's share to each result."""
        windows = {id(rows[value]): whole[value] for value in self.split}
        for step, role in self.members:
            for j, value in enumerate(() if role.is_view else step.outputs):
                part = rows[value]
                if j in role.updates:
                    whole[value] = target = whole[step.inputs[role.updates[j]]]
                    if part is not target:
                        assign(emitter, as_array(emitter.code, target), part)
                elif value not in self.wanted:
                    continue
                elif j in role.totals:
                    whole[value] = _total(emitter, role.totals[j], part, block)
                elif id(part) in windows:  # It was computed in place.
                    whole[value] = windows[id(part)]
                else:
                    whole[value] = _gathered(emitter, as_array(emitter.code, part), block)
                emitter.used([part])
