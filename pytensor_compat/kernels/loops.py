"""The loop around a scalar graph, with stock's shape checks, as a piece of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.scalar.basic import add

from pytensor_compat.kernels import runtime
from pytensor_compat.kernels.assembly import SELF, Function, Module
from pytensor_compat.kernels.machine_code import Code
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.scalars import Arithmetic
from pytensor_compat.kernels.values import Array, Number, View
from pytensor_compat.upstream import numba_backend
from pytensor_compat.upstream.numba_backend import Reduction
from pytensor_compat.upstream.numba_layout import Kind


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


class Output(NamedTuple):
    """What becomes of one result of the scalar op. ``into`` is the position of an operand."""

    dtype: str
    broadcasts: tuple[bool, ...]
    into: int | None = None
    adds: bool = False
    reduction: Reduction | None = None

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
    """``op`` takes the first operands, of the declared ``dtypes``. None passes them through."""

    op: Any
    dtypes: Sequence[str]
    operands: Sequence[Operand]
    outputs: Sequence[Output]


def _identity(reduction: Reduction) -> object:
    dtype, value = np.dtype(reduction.dtype), reduction.identity
    if dtype.kind in "biu" and np.isinf(value):
        if dtype.kind == "b":
            return value > 0
        return np.iinfo(dtype).max if value > 0 else np.iinfo(dtype).min
    return value


def _require_length(code: Function, found: str, expected: str, number: int, axis: int) -> None:
    errors = [
        f"ptr {code.module.error(ValueError, message.format(input=number, axis=axis))}"
        for message in (numba_backend.WOULD_BROADCAST, numba_backend.OTHER_LENGTH)
    ]
    with code.when(code.let(f"icmp ne i64 {found}, {expected}"), "br label %exit"):
        is_one = code.let(f"icmp eq i64 {found}, 1")
        code.store(f"ptr {code.let(f'select i1 {is_one}, {errors[0]}, {errors[1]}')}", "%error")


class _Writer:
    def __init__(self, loop: Loop, library: Library) -> None:
        self.loop, self.module = loop, Module()
        self.code = code = Function(self.module, SELF, ["ptr %error"])
        self.arithmetic = Arithmetic(code, library)
        self.arrays: dict[int, Array] = {}
        for i, (kind, *_) in enumerate(loop.operands):
            code.parameters.append(f"{'ptr' if kind.is_array else kind.element} %x{i}")
            if kind.is_array:
                self.arrays[i] = Array(code, kind, f"%x{i}")
                self.arrays[i].prepare()
        code.parameters += [f"ptr %y{j}" for j, out in enumerate(loop.outputs) if out.into is None]
        self.overwritten = {out.into: j for j, out in enumerate(loop.outputs)}
        self._declare_scopes()

    def _declare_scopes(self) -> None:
        """PyTensor ensures that an output overlaps nothing but the input that it overwrites."""
        scopes = [f"!{j + 1}" for j in range(len(self.loop.outputs) + 1)]
        self.module.globals.append("!0 = distinct !{!0}")
        self.scopes = []
        for scope in scopes:
            self.module.globals.append(f"{scope} = distinct !{{{scope}, !0}}")
            others = ", ".join(other for other in scopes if other != scope)
            self.scopes.append(f", !alias.scope !{{{scope}}}, !noalias !{{{others}}}")

    def lengths(self) -> list[str]:
        """The loop's shape, once the operands are known to agree on it."""
        code, found = self.code, []
        for axis in range(len(self.loop.outputs[0].broadcasts)):
            length = None
            for i, array in self.arrays.items():
                operand = self.loop.operands[i]
                if (operand.axis == axis) == (
                    operand.through is not None
                ) and operand.axis is not None:
                    continue  # An indexed axis has any length, and an index has one axis.
                own = array.shape[axis if array.kind.ndim == len(operand.broadcasts) else 0]
                if operand.broadcasts[axis]:
                    message = numba_backend.NOT_ONE.format(input=operand.number, axis=axis)
                    code.require_equal(own, "1", message)
                elif length is None:
                    length = own
                else:
                    _require_length(code, own, length, operand.number, axis)
            found.append(length or "1")
        return found

    def target(self, j: int, lengths: Sequence[str]) -> Array:
        code, output = self.code, self.loop.outputs[j]
        if output.into is not None:
            return self.arrays[output.into]
        kind = output.kind
        shape = ["1" if output.broadcasts[axis] else lengths[axis] for axis in output.axes]
        if kind.is_array:
            runtime.allocate(code, f"%y{j}", kind, shape)
        data = Array(code, kind, f"%y{j}").data if kind.is_array else code.room(kind.element)
        target = View(code, kind, data, shape, ())
        if output.reduction is not None:
            identity = self.arithmetic.constant(kind.dtype, _identity(output.reduction))
            with contextlib.ExitStack() as loops:
                indices = [loops.enter_context(code.counting(length)) for length in shape]
                code.store(identity.argument, target.place(indices))
        return target

    def position(self, i: int, counters: Sequence[str]) -> list[str]:
        code, operand = self.code, self.loop.operands[i]
        indices = ["0" if b else c for b, c in zip(operand.broadcasts, counters, strict=True)]
        if operand.through is not None and operand.axis is not None:
            found = self.arrays[operand.through].read([counters[operand.axis]], self.scopes[-1])
            index = found.as_index(code)
            if found.kind.dtype.startswith("int"):
                wrapped = code.let(f"add i64 {index}, {self.arrays[i].shape[operand.axis]}")
                is_negative = code.let(f"icmp slt i64 {index}, 0")
                index = code.let(f"select i1 {is_negative}, i64 {wrapped}, i64 {index}")
            indices[operand.axis] = index
        return indices

    def read(self, i: int, counters: Sequence[str]) -> Number:
        if i not in self.arrays:
            return Number(self.loop.operands[i].kind, f"%x{i}")
        scopes = self.scopes[self.overwritten.get(i, -1)]
        return self.arrays[i].read(self.position(i, counters), scopes)

    def write(self, j: int, target: Array, number: Number, counters: Sequence[str]) -> None:
        output, scopes = self.loop.outputs[j], self.scopes[j]
        if output.into is not None:
            indices = self.position(output.into, counters)
        else:
            indices = ["0" if output.broadcasts[a] else counters[a] for a in output.axes]
        if output.reduction is not None:
            number = self.arithmetic.cast(number, target.kind.dtype)
            number = self.arithmetic.combine(
                output.reduction.op, target.read(indices, scopes), number
            )
        elif output.adds:
            number = self.arithmetic.combine(add, target.read(indices, scopes), number)
        number = self.arithmetic.cast(number, target.kind.dtype)
        self.code.do(f"store {number.argument}, ptr {target.place(indices)}{scopes}")

    def write_all(self) -> None:
        code, loop = self.code, self.loop
        for array in self.arrays.values():
            _ = array.shape
        lengths = self.lengths()
        targets = [self.target(j, lengths) for j in range(len(loop.outputs))]
        with contextlib.ExitStack() as loops:
            counters = [loops.enter_context(code.counting(length)) for length in lengths]
            numbers = [self.read(i, counters) for i in range(len(loop.dtypes))]
            if loop.op is not None:
                declared = [output.dtype for output in loop.outputs]
                numbers = self.arithmetic.apply(loop.op, loop.dtypes, declared, numbers)
            for j, (target, number) in enumerate(zip(targets, numbers, strict=True)):
                self.write(j, target, number, counters)
        for j, target in enumerate(targets):
            if not target.kind.is_array:
                code.store(target.read().argument, f"%y{j}")
        code.end()


def piece_for(loop: Loop, library: Library) -> Code:
    """It takes the operands, and gives the outputs that do not go into one of them."""
    writer = _Writer(loop, library)
    writer.write_all()
    results = [output.kind for output in loop.outputs if output.into is None]
    return library.assembled(writer.module, results, effort=3)
