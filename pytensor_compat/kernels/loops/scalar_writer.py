"""Writes a loop that takes one element at each step."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np
from pytensor.scalar.basic import add, gt, lt, switch

from pytensor_compat.kernels.llvm.assembly import SELF, Function, Module
from pytensor_compat.kernels.llvm.values import Array, Number, View
from pytensor_compat.kernels.loops.description import Level, Loop, Output
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.runtime import runtime
from pytensor_compat.kernels.scalars import Arithmetic
from pytensor_compat.upstream import numba_backend
from pytensor_compat.upstream.numba_backend import Reduction


def identity_of(reduction: Reduction) -> object:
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


class ScalarWriter:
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
        domain = self.module.distinct()
        scopes = [self.module.distinct(domain) for _ in range(len(self.loop.outputs) + 1)]
        self.scopes = []
        for scope in scopes:
            others = ", ".join(other for other in scopes if other != scope)
            self.scopes.append(f", !alias.scope !{{{scope}}}, !noalias !{{{others}}}")

    def lengths(self) -> list[str]:
        """The loop's shape, once the operands are known to agree on it."""
        code, found = self.code, []
        for axis in range(self.loop.ndim):
            length = None
            for i, array in self.arrays.items():
                operand = self.loop.operands[i]
                # An indexed axis has any length, and a product's vector has none of the loop's.
                if (operand.axis == axis) != operand.has_own_axis or not operand.broadcasts:
                    continue
                own = array.shape[0 if operand.has_own_axis else axis]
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
        if output.times is not None:
            shape = [self.arrays[output.times].shape[1]]
        if kind.is_array:
            runtime.allocate(code, f"%y{j}", kind, shape)
        data = Array(code, kind, f"%y{j}").data if kind.is_array else code.alloca(kind.element)
        target = View(code, kind, data, shape, ())
        if output.reduction is not None:
            identity = self.arithmetic.constant(kind.dtype, identity_of(output.reduction))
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

    def target_position(self, j: int, counters: Sequence[str]) -> list[str]:
        output = self.loop.outputs[j]
        if output.into is not None:
            return self.position(output.into, counters)
        return ["0" if output.broadcasts[axis] else counters[axis] for axis in output.axes]

    def scopes_of(self, i: int) -> str:
        return self.scopes[self.overwritten.get(i, -1)]

    def read(self, i: int, counters: Sequence[str]) -> Number:
        if i not in self.arrays:
            return Number(self.loop.operands[i].kind, f"%x{i}")
        return self.arrays[i].read(self.position(i, counters), self.scopes_of(i))

    def computed(self, arithmetic: Arithmetic, numbers: list[Number]) -> list[Number]:
        loop, declared = self.loop, [output.dtype for output in self.loop.outputs]
        if loop.op is None:
            return numbers
        return arithmetic.apply(loop.op, loop.dtypes, declared, numbers)

    @staticmethod
    def accumulated(
        arithmetic: Arithmetic, output: Output, total: Number, number: Number
    ) -> Number:
        reduction, dtype = output.reduction, total.kind.dtype
        if reduction is None:
            return arithmetic.combine(add, total, number)
        number = arithmetic.cast(number, dtype)
        if not reduction.skips_nan:
            return arithmetic.combine(reduction.op, total, number)
        beats = gt if reduction.identity < 0 else lt
        (wins,) = arithmetic.apply(beats, [dtype, dtype], ["bool"], [number, total])
        return arithmetic.apply(switch, ["bool", dtype, dtype], [dtype], [wins, number, total])[0]

    def write(self, j: int, target: Array, number: Number, counters: Sequence[str]) -> None:
        output, scopes = self.loop.outputs[j], self.scopes[j]
        indices = self.target_position(j, counters)
        if output.accumulates:
            number = self.accumulated(self.arithmetic, output, target.read(indices, scopes), number)
        number = self.arithmetic.cast(number, target.kind.dtype)
        self.code.do(f"store {number.argument}, ptr {target.place(indices)}{scopes}")

    def length_of(self, level: Level, lengths: Sequence[str]) -> str:
        length = lengths[level[0]]
        for axis in level[1:]:
            length = self.code.let(f"mul nsw i64 {length}, {lengths[axis]}")
        return length

    def write_nest(self, lengths: Sequence[str], targets: Sequence[Array]) -> None:
        """A level's counter stands for its fastest axis, and runs on past that axis's end."""
        counters = ["0"] * self.loop.ndim
        with contextlib.ExitStack() as levels:
            for level in self.loop.nest:
                counting = self.code.counting(self.length_of(level, lengths))
                counters[level[-1]] = levels.enter_context(counting)
            numbers = [self.read(i, counters) for i in range(len(self.loop.dtypes))]
            results = self.computed(self.arithmetic, numbers)
            for j, (target, number) in enumerate(zip(targets, results, strict=True)):
                self.write(j, target, number, counters)

    def write_all(self) -> None:
        for array in self.arrays.values():
            _ = array.shape, array.strides
        lengths = self.lengths()
        targets = [self.target(j, lengths) for j in range(len(self.loop.outputs))]
        self.write_nest(lengths, targets)
        for j, target in enumerate(targets):
            if not target.kind.is_array:
                self.code.store(target.read().argument, f"%y{j}")
        self.code.end()
