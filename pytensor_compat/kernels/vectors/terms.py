"""Vectors of LLVM's, with Python's operators to write instructions on them."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import attrs

from pytensor_compat.kernels.llvm.assembly import Function

_FLOATS = {"double": "f64", "float": "f32"}


def _suffix(element: str) -> str:
    return _FLOATS.get(element, element)


class Vectors:
    """Writes instructions without effects, each once. So all must be in one line of blocks."""

    def __init__(self, code: Function, lanes: int) -> None:
        self.code, self.lanes = code, lanes
        self._known: dict[str, str] = {}

    def type(self, element: str) -> str:
        return f"<{self.lanes} x {element}>"

    def name(self, element: str) -> str:
        """What the name of an intrinsic calls the type."""
        return f"v{self.lanes}{_suffix(element)}"

    def let(self, element: str, instruction: str) -> Term:
        if instruction not in self._known:
            self._known[instruction] = self.code.let(instruction)
        return Term(self, element, self._known[instruction])

    def spread(self, element: str, operand: str) -> Term:
        """One number in every lane."""
        if not operand.startswith("%"):
            return Term(self, element, f"splat ({element} {operand})")
        type_ = self.type(element)
        first = self.let(element, f"insertelement {type_} poison, {element} {operand}, i64 0")
        order = f"{self.type('i32')} zeroinitializer"
        return self.let(element, f"shufflevector {first}, {type_} poison, {order}")

    def constant(self, element: str, value: float) -> Term:
        text = f"0x{bits_of(value):016X}" if element in _FLOATS else str(value)
        return self.spread(element, text)

    def intrinsic(self, name: str, *terms: Term) -> Term:
        element = terms[0].element
        callee, type_ = f"llvm.{name}.{self.name(element)}", self.type(element)
        self.code.module.declare(callee, type_, [self.type(term.element) for term in terms])
        return self.let(element, f"call {type_} @{callee}({', '.join(map(str, terms))})")


def bits_of(value: float) -> int:
    return struct.unpack("Q", struct.pack("d", value))[0]


@attrs.frozen(eq=False)
class Term:
    """One vector. Its instructions carry no fast-math flags, so LLVM keeps them as written."""

    vectors: Vectors
    element: str
    operand: str

    def __str__(self) -> str:
        return f"{self.vectors.type(self.element)} {self.operand}"

    def like(self, other: Term | float) -> Term:
        return other if isinstance(other, Term) else self.vectors.constant(self.element, other)

    def _binary(self, name: str, other: Term | float, element: str | None = None) -> Term:
        instruction = f"{name} {self}, {self.like(other).operand}"
        return self.vectors.let(element or self.element, instruction)

    def __add__(self, other: Term | float) -> Term:
        return self._binary("fadd" if self.element == "double" else "add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self._binary("fsub" if self.element == "double" else "sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return self._binary("fmul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self._binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self.vectors.let(self.element, f"fneg {self}")

    def __abs__(self) -> Term:
        return self.vectors.intrinsic("fabs", self)

    def __and__(self, other: Term | int) -> Term:
        return self._binary("and", other)

    def __or__(self, other: Term | int) -> Term:
        return self._binary("or", other)

    def __xor__(self, other: Term | int) -> Term:
        return self._binary("xor", other)

    def __invert__(self) -> Term:
        return self ^ -1

    def __lshift__(self, count: int) -> Term:
        return self._binary("shl", count)

    def __rshift__(self, count: int) -> Term:
        return self._binary("lshr", count)

    def __lt__(self, other: Term | float) -> Term:
        return self._binary("fcmp olt" if self.element in _FLOATS else "icmp slt", other, "i1")

    def __gt__(self, other: Term | float) -> Term:
        return self._binary("fcmp ogt", other, "i1")

    def equals(self, other: Term | float) -> Term:
        return self._binary("fcmp oeq" if self.element in _FLOATS else "icmp eq", other, "i1")

    def choose(self, then: Term | float, otherwise: Term | float) -> Term:
        """``then`` in the lanes where this mask is set. Two plain numbers are doubles."""
        terms = [value for value in (then, otherwise) if isinstance(value, Term)]
        model = terms[0] if terms else self.vectors.constant("double", 0)
        instruction = f"select {self}, {model.like(then)}, {model.like(otherwise)}"
        return self.vectors.let(model.element, instruction)

    def any(self) -> str:
        """Whether this mask is set in some lane."""
        code, word = self.vectors.code, f"i{self.vectors.lanes}"
        return code.let(f"icmp ne {word} {code.let(f'bitcast {self} to {word}')}, 0")

    def any_negative(self) -> str:
        """Whether some lane of these integers is. A wide mask would have to be packed first."""
        code, type_ = self.vectors.code, self.vectors.type(self.element)
        callee = f"llvm.vector.reduce.or.{self.vectors.name(self.element)}"
        code.module.declare(callee, self.element, [type_])
        joined = code.let(f"call {self.element} @{callee}({self})")
        return code.let(f"icmp slt {self.element} {joined}, 0")

    def as_doubles(self) -> Term:
        """Signed integers of 64 bits, rounded once. AVX2 has no instruction for it."""
        high = ((self >> 32) ^ (bits_of(2.0**84) | 2**31)).as_floats()
        low = ((self & (2**32 - 1)) | bits_of(2.0**52)).as_floats()
        return (high - (2.0**84 + 2.0**63 + 2.0**52)) + low

    def converted(self, how: str, element: str) -> Term:
        return self.vectors.let(element, f"{how} {self} to {self.vectors.type(element)}")

    def as_bits(self) -> Term:
        return self.converted("bitcast", "i64")

    def as_floats(self) -> Term:
        return self.converted("bitcast", "double")

    def times_plus(self, factor: Term | float, addend: Term | float) -> Term:
        """Rounded once."""
        return self.vectors.intrinsic("fma", self, self.like(factor), self.like(addend))

    def clamped(self, low: float | None, high: float) -> Term:
        """NaN stays."""
        raised = self if low is None else (self < low).choose(low, self)
        return (raised > high).choose(high, raised)

    def polynomial(self, coefficients: Sequence[float]) -> Term:
        """Lowest power first. The higher powers go in pairs, so that fewer steps wait in line."""
        first, second, *rest = coefficients
        pairs = [
            self.times_plus(rest[k + 1], rest[k]) if k + 1 < len(rest) else self.like(rest[k])
            for k in range(0, len(rest), 2)
        ]
        total = pairs.pop()
        for pair in reversed(pairs):
            total = total.times_plus(self * self, pair)
        return total.times_plus(self, second).times_plus(self, first)
