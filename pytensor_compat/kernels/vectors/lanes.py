"""Scalar graphs, computed for several elements at once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from pytensor.scalar.math import Erfcx, GammaLn, Psi

from pytensor_compat.kernels.llvm.assembly import Function, Module
from pytensor_compat.kernels.llvm.machine_code import Bitcode
from pytensor_compat.kernels.llvm.values import Number
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.scalars import AnyScalarOp, Arithmetic
from pytensor_compat.kernels.vectors import functions, widening
from pytensor_compat.kernels.vectors.functions import Lanes
from pytensor_compat.kernels.vectors.terms import Term, Vectors
from pytensor_compat.upstream.numba_layout import Kind

#: Ops whose scalar code calls SciPy or reads tables, and so cannot be widened.
_OPS: dict[type | None, Callable[[Term], Lanes]] = {
    GammaLn: functions.gammaln,
    Psi: functions.digamma,
    Erfcx: functions.erfcx,
}


class Vector(Number):
    """A number for each lane. A plain `Number` is the same in all."""

    __slots__ = ()


class VectorArithmetic(Arithmetic):
    """What has no vector form runs lane by lane, and the ops around it keep theirs.

    Attributes
    ----------
    count
        How many lanes hold elements. The others never reach scalar code, which might raise.
    has_functions, has_scalar_ops, has_complex
        What has been written: a vector function, an op without a vector form, a complex number.
    """

    def __init__(self, code: Function, library: Library, lanes: int, count: str = "") -> None:
        super().__init__(code, library)
        self.vectors, self.count = Vectors(code, lanes), count or str(lanes)
        self.has_functions = self.has_scalar_ops = self.has_complex = False

    @classmethod
    def rehearsal(cls, library: Library) -> VectorArithmetic:
        """Arithmetic that is written for nothing but to see what it takes."""
        return cls(Function(Module(), "", []), library, 2)

    def rehearse(self, op: AnyScalarOp, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.apply(op, inputs, outputs, [Vector(Kind(dtype), "%x") for dtype in inputs])

    def term(self, number: Number) -> Term:
        if isinstance(number, Vector):
            return Term(self.vectors, number.kind.element, number.operand)
        return self.vectors.spread(number.kind.element, number.operand)

    def on_stack(self, term: Term) -> str:
        """The address of a copy, of which single lanes can be read and written."""
        slot = self.code.alloca(f"[{self.vectors.lanes} x {term.element}]")
        self.code.do(f"store {term}, ptr {slot}, align 1")
        return slot

    def from_stack(self, element: str, slot: str) -> str:
        return self.code.let(f"load {self.vectors.type(element)}, ptr {slot}, align 1")

    def lane(self, element: str, slot: str, lane: str) -> str:
        return self.code.let(f"getelementptr {element}, ptr {slot}, i64 {lane}")

    def _vector_form(
        self, piece: Bitcode, numbers: Sequence[Number], op: type | None
    ) -> Lanes | None:
        terms, (result, *others) = list(map(self.term, numbers)), piece.results
        if op in _OPS and result.dtype.startswith("float"):
            how = {"i": "sitofp", "u": "uitofp", "b": "uitofp"}.get(numbers[0].kind.dtype[0])
            self.has_functions = True
            given = terms[0].converted(how, "double") if how else terms[0]
            found = functions.in_doubles(_OPS[op], [given], result.element)
            if op is GammaLn:  # The releases differ in the sign of its zero at 1.
                (zero,) = super().call(piece, [self.constant(numbers[0].kind.dtype, 1)])
                values = found.values
                found = found._replace(values=given.equals(1).choose(self.term(zero), values))
            return found
        if others or (form := widening.form_of(piece.name, piece.content)) is None:
            return None
        self.has_functions |= form.has_functions
        return widening.widened(form, self.vectors, terms)

    def call(
        self, piece: Bitcode, numbers: Sequence[Number], op: type | None = None
    ) -> list[Number]:
        kinds = [*piece.results, *(number.kind for number in numbers)]
        self.has_complex |= any(kind.dtype.startswith("complex") for kind in kinds)
        if self.has_complex or not any(isinstance(number, Vector) for number in numbers):
            return super().call(piece, numbers)
        found = self._vector_form(piece, numbers, op)
        if found is None:
            self.has_scalar_ops = True
            zeros = [Term(self.vectors, kind.element, "zeroinitializer") for kind in piece.results]
            return self._lane_by_lane(piece, numbers, zeros, None)
        code, (kind,) = self.code, piece.results
        if found.left is None:
            return [Vector(kind, found.values.operand)]
        result = code.alloca(self.vectors.type(kind.element))
        code.do(f"store {found.values}, ptr {result}, align 1")
        with code.when(code.expect(found.left.any(), False)):
            (mended,) = self._lane_by_lane(piece, numbers, [found.values], found.left)
            code.do(f"store {self.term(mended)}, ptr {result}, align 1")
        return [Vector(kind, self.from_stack(kind.element, result))]

    def _lane_by_lane(
        self, piece: Bitcode, numbers: Sequence[Number], results: Sequence[Term], mask: Term | None
    ) -> list[Number]:
        """Have the scalar code replace ``results``, in the lanes of ``mask`` or in all."""
        code, slots = self.code, list(map(self.on_stack, results))
        given = [self.on_stack(self.term(n)) if isinstance(n, Vector) else None for n in numbers]
        with contextlib.ExitStack() as blocks:
            lane = blocks.enter_context(code.counting(self.count, unrolled=False))
            if mask is not None:
                blocks.enter_context(code.when(code.let(f"extractelement {mask}, i64 {lane}")))
            single = [
                Number(n.kind, code.load(n.kind.element, self.lane(n.kind.element, slot, lane)))
                if slot
                else n
                for n, slot in zip(numbers, given, strict=True)
            ]
            for number, slot in zip(super().call(piece, single), slots, strict=True):
                code.store(number.argument, self.lane(number.kind.element, slot, lane))
        pairs = zip(piece.results, slots, strict=True)
        return [Vector(kind, self.from_stack(kind.element, slot)) for kind, slot in pairs]
