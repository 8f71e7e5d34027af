"""The arithmetic of a loop's body, on one element or on a vector of them."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor.scalar.basic import gt, lt, switch

from frozen_graph.nodes import FrozenApply
from pytensor_compat.kernels.llvm.integers import checked_index
from pytensor_compat.kernels.llvm.values import INDEX, Number
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.body import Combine, dtype_of, op_of
from pytensor_compat.kernels.scalars import Arithmetic
from pytensor_compat.kernels.vectors.lanes import Vector, VectorArithmetic


def combined(arithmetic: Arithmetic, op: Combine, total: Number, number: Number) -> Number:
    if not op.skips_nan:
        return arithmetic.combine(op.op, total, number)
    dtype, beats = total.kind.dtype, gt if op.start < 0 else lt
    (wins,) = arithmetic.apply(beats, [dtype, dtype], ["bool"], [number, total])
    return arithmetic.apply(switch, ["bool", dtype, dtype], [dtype], [wins, number, total])[0]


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
