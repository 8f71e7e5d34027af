"""The code of the ops that give a symmetric matrix. LAPACK computes one triangle of it."""

from __future__ import annotations

from collections.abc import Sequence

from frozen_graph.nodes import FrozenApply
from pytensor_compat.conversion.payloads import op_in
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.linalg import blas
from pytensor_compat.kernels.linalg.triangular import (
    fill_with_nan,
    require_square,
    solve,
    workspace,
)
from pytensor_compat.kernels.llvm.integers import all_of
from pytensor_compat.kernels.llvm.values import Array, Value, View, as_array, product

#: Up to this size, two solves take less time than the half of their work that LAPACK does.
_SOLVED_TWICE = 160


def _by_columns(inner: Emitter, array: Array, n: str) -> View:
    """A dense square matrix as Fortran sees it. For one in C's order, that is the transpose."""
    kind = array.kind._replace(layout="F")
    strides = View.dense_strides(inner.code, [n, n], kind)
    return View(inner.code, kind, inner.take(array.data, "ptr"), [n, n], strides)


def _reverse(matrix: Array) -> None:
    """Reverse both axes of a dense matrix, which is to reverse its memory."""
    code, size = matrix.code, product(matrix.code, matrix.shape)
    flat, last = matrix.part(matrix.data, [size], ["0"], 1), code.let(f"sub i64 {size}, 1")
    with code.counting(code.let(f"lshr i64 {size}, 1")) as i:
        ends = [i], [code.let(f"sub i64 {last}, {i}")]
        for number, at in zip([flat.read(end) for end in ends], ends[::-1], strict=True):
            code.store(number.argument, flat.element_at(at))


def _mirror(
    emitter: Emitter, array: Array, from_upper: bool = False, is_right: str = "true"
) -> None:
    """Copy one triangle of a dense matrix to the other, unless it has to be all NaN.

    The first element of a result depends on all that was read.
    """
    with emitter.inner(effort=2) as inner:
        code, matrix = inner.code, _by_columns(inner, array, inner.take(array.shape[0]))
        first, is_right = matrix.read(["0", "0"]), inner.take(is_right, "i1")
        nothing = code.let(f"fsub {first.argument}, {first.operand}")
        is_finite = code.let(f"fcmp oeq {matrix.kind.element} {nothing}, 0.0")
        with code.either(all_of(code, [is_right, is_finite])) as otherwise:
            with code.counting(matrix.shape[0]) as j, code.counting(j) as i:
                known, other = [[j, i], [i, j]][:: -1 if from_upper != _by_rows(array) else 1]
                code.store(matrix.read(known).argument, matrix.element_at(other))
            otherwise()
            fill_with_nan(matrix)


def _by_rows(matrix: Array) -> bool:
    return matrix.kind.layout == "C"


def _result(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> tuple[Array, str]:
    """The array that starts as the last input, and whether it has any elements."""
    result = workspace(emitter, node, values[-1], op_in(node.op).overwrites)
    require_square(emitter.code, as_array(emitter.code, values[0]), result)
    _ = result.data, result.strides  # Loaded ahead of any branch.
    return result, emitter.code.let(f"icmp sgt i64 {result.shape[0]}, 0")


def inverse(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    code, (result, has_elements) = emitter.code, _result(emitter, node, values)
    with code.when(has_elements):
        triangle, status = blas.letter(code, "UL"[_by_rows(result)]), code.alloca("i32")
        arguments = result.shape[0], f"ptr {result.data}", result.shape[0], f"ptr {status}"
        blas.call(code, "lapack.potri", result.kind.dtype, [triangle, *arguments])
        _mirror(emitter, result, True, code.let(f"icmp eq i32 {code.load('i32', status)}, 0"))
    return [result if _by_rows(result) else result.transposed((1, 0))]


def _by_lapack(emitter: Emitter, upper: Array, result: Array) -> None:
    """LAPACK has ``inv(L) @ M @ inv(L).T``. Reversing both axes makes an ``L`` of our ``U``."""
    scratch = emitter.allocate(result.kind, result.shape)
    with emitter.inner(effort=3) as inner:
        code, n = inner.code, inner.take(result.shape[0])
        matrix, factor = (_by_columns(inner, array, n) for array in (result, scratch))
        upper, last = inner.take_elements(upper, [n, n]), code.let(f"sub i64 {n}, 1")
        # Reversed, a lower triangle is the upper. So in C's order, Fortran sees it as the lower.
        with code.counting(n) as j, code.counting(code.let(f"add i64 {j}, 1")) as i:
            at = [code.let(f"sub i64 {last}, {k}") for k in (i, j)]
            code.store(
                upper.read([i, j]).argument, factor.element_at(at[:: 1 if _by_rows(result) else -1])
            )
        _reverse(matrix)
        triangle, status = blas.letter(code, "UL"[_by_rows(result)]), code.alloca("i32")
        arrays = f"ptr {matrix.data}", n, f"ptr {factor.data}", n, f"ptr {status}"
        blas.call(code, "lapack.sygst", matrix.kind.dtype, ["1", triangle, n, *arrays])
        _reverse(matrix)


def congruence(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    code, upper = emitter.code, as_array(emitter.code, values[0])
    (result, has_elements), _ = _result(emitter, node, values), (upper.data, upper.strides)
    turned = View(
        code,
        result.kind._replace(layout="F" if _by_rows(result) else "C"),
        result.data,
        result.shape,
        result.strides[::-1],
        result,
    )
    with code.when(has_elements):
        with code.either(code.let(f"icmp sle i64 {result.shape[0]}, {_SOLVED_TWICE}")) as otherwise:
            _mirror(emitter, result)
            for side in (result, turned):
                solve(emitter, upper, side, is_lower=False, is_unit=False, checks=True)
            otherwise()
            _by_lapack(emitter, upper, result)
        _mirror(emitter, result)
    return [result if _by_rows(result) else turned]
