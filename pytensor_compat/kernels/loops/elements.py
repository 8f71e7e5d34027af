"""The arithmetic of a loop's body, on one element or on a vector of them."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor.scalar.basic import gt, lt, switch

from frozen_graph.nodes import FrozenApply
from pytensor_compat.kernels.llvm.integers import checked_index, out_of_bounds
from pytensor_compat.kernels.llvm.values import INDEX, Number
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.body import Combine, dtype_of, op_of
from pytensor_compat.kernels.scalars import Arithmetic
from pytensor_compat.kernels.vectors.lanes import Vector, VectorArithmetic
from pytensor_compat.kernels.vectors.terms import Term, Vectors


def combined(arithmetic: Arithmetic, op: Combine, total: Number, number: Number) -> Number:
    if not op.skips_nan:
        return arithmetic.combine(op.op, total, number)
    dtype, beats = total.kind.dtype, gt if op.start < 0 else lt
    (wins,) = arithmetic.apply(beats, [dtype, dtype], ["bool"], [number, total])
    return arithmetic.apply(switch, ["bool", dtype, dtype], [dtype], [wins, number, total])[0]


def _checked_lanes(arithmetic: VectorArithmetic, index: Number, length: Number) -> Vector:
    """One test serves if all are in range, and none counts from the end."""
    code, given = arithmetic.code, arithmetic.term(index)
    is_signed = index.kind.dtype.startswith("int")
    if given.element != INDEX.element:
        given = given.converted("sext" if is_signed else "zext", INDEX.element)
    found = arithmetic.on_stack(given)

    def any_outside(indices: Term) -> str:
        return (indices | (indices.vectors.spread(INDEX.element, last) - indices)).any_negative()

    last = code.let(f"sub i64 {length.operand}, 1")
    with code.when(code.expect(any_outside(given), False)):
        own = Term(Vectors(code, given.vectors.lanes), given.element, given.operand)
        if is_signed:
            own = (own < 0).choose(own + own.vectors.spread(INDEX.element, length.operand), own)
        code.fail_if(any_outside(own), out_of_bounds(code))
        code.do(f"store {own}, ptr {found}, align 1")
    return Vector(
        INDEX, arithmetic.from_stack(INDEX.element, found) if is_signed else given.operand
    )


def _if_equal(arithmetic: Arithmetic, given: Sequence[Number]) -> Number:
    code, kind = arithmetic.code, given[2].kind
    if isinstance(arithmetic, VectorArithmetic) and any(isinstance(n, Vector) for n in given):
        a, b, then, otherwise = map(arithmetic.term, given)
        return Vector(kind, a.equals(b).choose(then, otherwise).operand)
    is_equal = code.let(f"icmp eq {given[0].argument}, {given[1].operand}")
    return Number(kind, code.let(f"select i1 {is_equal}, {given[2].argument}, {given[3].argument}"))


def computed(arithmetic: Arithmetic, node: FrozenApply, given: Sequence[Number]) -> list[Number]:
    """The results of a node that touches no memory, in its declared dtypes."""
    dtypes = list(map(dtype_of, node.outputs))
    match op := op_of(node):
        case body.Compute():
            found = arithmetic.apply(op.op, list(map(dtype_of, node.inputs)), dtypes, given)
        case Combine():
            found = [combined(arithmetic, op, *given)]
        case body.IfEqual():
            found = [_if_equal(arithmetic, given)]
        case body.Checked() if isinstance(given[0], Vector):
            assert isinstance(arithmetic, VectorArithmetic)
            found = [_checked_lanes(arithmetic, *given[:2])]
        case body.Checked():
            code, (index, length, *_) = arithmetic.code, given
            is_signed = index.kind.dtype.startswith("int")
            found = [
                Number(INDEX, checked_index(code, index.as_index(code), length.operand, is_signed))
            ]
        case _:
            assert isinstance(op, body.Cast)
            found = list(given)
    return list(map(arithmetic.cast, found, dtypes))
