"""Cholesky factors and triangular solves: in plain loops if they are small, and else by LAPACK."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from frozen_graph.nodes import FrozenApply
from pytensor_compat.conversion.payloads import op_in, type_in
from pytensor_compat.kernels.copying import copied, zero
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.linalg import blas
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.llvm.integers import all_of, negated, positions, smaller
from pytensor_compat.kernels.llvm.values import Array, Value, View, as_array, product
from pytensor_compat.upstream import numba_ops
from pytensor_compat.upstream.numba_layout import Kind

#: The most rows of a matrix that is factored in plain loops.
SMALL_FACTOR = 12
#: The most rows squared, times right-hand sides, of a system that is solved in plain loops.
SMALL_SYSTEM = 256
_RETURN = "br label %exit"


def workspace(
    emitter: Emitter, node: FrozenApply, value: Value, may_overwrite: bool, for_rows: str = "C"
) -> Array:
    """A dense array with a value's elements, which becomes the result.

    It is in Fortran's order, but for a value in C's, which gets the order ``for_rows``.
    """
    array, dtype = as_array(emitter.code, value), type_in(node.type).dtype
    blas.require_support(dtype)
    by_rows = array.kind.ndim == 1 or array.kind.layout == for_rows == "C"
    kind = Kind(dtype, array.kind.ndim, "C" if by_rows else "F")
    return array if may_overwrite and array.kind == kind else copied(emitter, array, kind)


def _require(code: Function, lengths: Sequence[str], message: str, unless: str = "false") -> None:
    left, right = lengths
    fails = all_of(code, [code.let(f"icmp ne i64 {left}, {right}"), negated(code, unless)])
    code.fail_if(fails, code.module.error(np.linalg.LinAlgError, message))


def require_square(code: Function, *matrices: Array) -> None:
    for length in (length for matrix in matrices for length in matrix.shape):
        _require(code, (length, matrices[0].shape[0]), numba_ops.NOT_SQUARE)


def fill_with_nan(array: Array) -> None:
    nan = array.code.number(Kind(array.kind.dtype), np.nan)
    with positions(array.code, array.shape) as at:
        array.code.store(f"{array.kind.element} {nan}", array.element_at(at))


def _less_products(first: str, left: Array, right: Array, count: str) -> str:
    """``first - left[:count] @ right[:count]``."""
    code, real = left.code, left.kind.element
    code.store(f"{real} {first}", total := code.alloca(real))
    with code.counting(count) as k:
        term = code.let(f"fmul contract {left.read([k]).argument}, {right.read([k]).operand}")
        rest = code.let(f"fsub contract {real} {code.load(real, total)}, {term}")
        code.store(f"{real} {rest}", total)
    return code.load(real, total)


def _factor_plainly(lower: Array) -> None:
    """Return with the factor in place, or go on with the matrix untouched.

    Whether a matrix is positive definite is LAPACK's to say, wherever rounding could decide it.
    Scaled to a unit diagonal, a matrix has its least eigenvalue above its determinant over e. And
    any way of factoring succeeds if that eigenvalue is above ``n * (n + 1) * eps`` (Demmel).
    """
    code, kind, real = lower.code, lower.kind, lower.kind.element
    alloca, determinant = code.alloca(f"[{SMALL_FACTOR**2} x {real}]"), code.alloca(real)
    factor = View(code, kind._replace(layout="C"), alloca, lower.shape, ["0", "0"])
    margin = code.number(Kind(kind.dtype), 16 * SMALL_FACTOR**2 * np.finfo(kind.dtype).eps)
    code.store(f"{real} 1.0", determinant)
    with code.counting(lower.shape[0]) as i:
        row = factor.row([i])
        with code.counting(i) as j:
            rest = _less_products(lower.read([i, j]).operand, row, factor.row([j]), j)
            quotient = code.let(f"fdiv {real} {rest}, {factor.read([j, j]).operand}")
            code.store(f"{real} {quotient}", row.element_at([j]))
        given = lower.read([i, i])
        pivot = _less_products(given.operand, row, row, i)
        root = code.call(f"llvm.sqrt.f{8 * kind.itemsize}", f"{real} {pivot}", returns=real)
        # The square of the root is NaN for a negative pivot.
        share = code.let(f"fdiv {real} {code.let(f'fmul {real} {root}, {root}')}, {given.operand}")
        so_far = code.let(f"fmul {real} {code.load(real, determinant)}, {share}")
        code.store(f"{real} {so_far}", determinant)
        code.store(f"{real} {root}", row.element_at([i]))
    is_clear = code.let(f"fcmp ogt {real} {code.load(real, determinant)}, {margin}")
    with code.when(is_clear, _RETURN), code.counting(lower.shape[0]) as i:
        with code.counting(code.let(f"add i64 {i}, 1")) as j:
            code.store(f"{real} 0.0", lower.element_at([j, i]))
            code.store(factor.read([i, j]).argument, lower.element_at([i, j]))


def cholesky(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    """As on stock, the factor of a matrix that is not positive definite is all NaN."""
    op = op_in(node.op)
    is_turned = numba_ops.FACTORS_COPY_BY_COLUMN and not op.overwrite_a
    result = workspace(emitter, node, values[0], op.overwrite_a, "F" if is_turned else "C")
    size = smaller(emitter.code, *result.shape)
    _require(
        emitter.code, result.shape, numba_ops.NOT_SQUARE, emitter.code.let(f"icmp eq i64 {size}, 0")
    )
    by_columns = op.lower == (result.kind.layout == "F")
    with emitter.inner(effort=2) as inner:
        code, n, is_lower = inner.code, inner.take(size), inner.take(str(int(by_columns)), "i1")
        lower = inner.take_elements(result.transposed((0, 1) if op.lower else (1, 0)), [n, n])
        with code.when(code.let(f"icmp sle i64 {n}, {SMALL_FACTOR}")):
            _factor_plainly(lower)
        status = code.alloca("i32")
        arguments = [blas.letter(code, "LU", is_lower), n, f"ptr {lower.data}", n, f"ptr {status}"]
        blas.call(code, "lapack.potrf", lower.kind.dtype, arguments)
        with code.when(code.let(f"icmp ne i32 {code.load('i32', status)}, 0"), _RETURN):
            fill_with_nan(lower)
        for by_column in (True, False):  # In the order of memory.
            with code.when(is_lower if by_column else negated(code, is_lower)):
                with code.counting(n) as i:
                    start = "0" if by_column else code.let(f"add i64 {i}, 1")
                    count = i if by_column else code.let(f"sub i64 {n}, {start}")
                    address = lower.element_at([start, i] if by_column else [i, start])
                    zero(lower.part(address, [count], [str(lower.kind.itemsize)], 1))
    return [result]


def _reversed(array: Array, axes: Sequence[int]) -> Array:
    code, first, strides = array.code, ["0", "0"], list(array.strides)
    for axis in axes:
        first[axis] = code.let(f"sub i64 {array.shape[axis]}, 1")
        strides[axis] = code.let(f"sub i64 0, {strides[axis]}")
    return array.part(array.element_at(first), array.shape, strides)


def _substitute(matrix: Array, sides: Array, is_lower: bool, is_unit: bool) -> None:
    if not is_lower:
        matrix, sides = _reversed(matrix, (0, 1)), _reversed(sides, (0,))
    code, real, columns = sides.code, sides.kind.element, sides.transposed((1, 0))
    with positions(code, sides.shape) as (i, j):
        rest = _less_products(sides.read([i, j]).operand, matrix.row([i]), columns.row([j]), i)
        if not is_unit:
            rest = code.let(f"fdiv {real} {rest}, {matrix.read([i, i]).operand}")
        code.store(f"{real} {rest}", sides.element_at([i, j]))


def solve(
    emitter: Emitter, matrix: Array, result: Array, is_lower: bool, is_unit: bool, checks: bool
) -> None:
    """Solve in place. With ``checks``, a zero on the diagonal makes the whole result NaN."""
    dtype, is_dense = result.kind.dtype, matrix.kind.layout != "A"
    by_rows = result.kind.layout == "C" and result.kind.ndim == 2
    if result.kind.ndim == 1:
        result = result.part(result.data, [result.shape[0], "1"], [result.strides[0], "0"])
    with emitter.inner(effort=2) as inner:
        code, sides = inner.code, inner.take_elements(result)
        n, count = sides.shape
        matrix = inner.take_elements(matrix, [n, n])
        with code.counting(n if checks else "0") as i:
            with code.when(code.let(f"fcmp oeq {matrix.read([i, i]).argument}, 0.0"), _RETURN):
                fill_with_nan(sides)
        work = product(code, [n, n, count])
        with code.when(code.let(f"icmp ule i64 {work}, {SMALL_SYSTEM}"), _RETURN):
            _substitute(matrix, sides, is_lower, is_unit)
        a = blas.matrix(inner, matrix, is_dense)
        triangle = blas.letter(code, "UL" if is_lower else "LU", a.by_rows)
        diagonal = blas.letter(code, "U" if is_unit else "N")
        arrays = f"ptr {a.data}", a.leading, f"ptr {sides.data}"
        with code.when(code.let(f"icmp eq i64 {count}, 1"), _RETURN):
            options = triangle, blas.letter(code, "TN", a.by_rows), diagonal
            blas.call(code, "blas.trsv", dtype, [*options, n, *arrays, "1"])
        # Fortran sees the transpose of a result in C's order, so that is solved from the right.
        side, turned, shape = ("R", "NT", (count, n)) if by_rows else ("L", "TN", (n, count))
        letters = blas.letter(code, side), triangle, blas.letter(code, turned, a.by_rows), diagonal
        one = inner.arithmetic.constant(dtype, 1)
        blas.call(code, "blas.trsm", dtype, [*letters, *shape, one, *arrays, shape[0]])


def _system(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> tuple[Array, Array]:
    code, matrix = emitter.code, as_array(emitter.code, values[0])
    result = workspace(emitter, node, values[1], op_in(node.op).overwrite_b)
    if matrix.kind.dtype != result.kind.dtype:
        matrix = copied(emitter, matrix, Kind(result.kind.dtype, 2, "C"))
    _require(code, (matrix.shape[0], result.shape[0]), numba_ops.NOT_CONFORMING)
    require_square(code, matrix)
    return matrix, result


def solve_triangular(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    op, (matrix, result) = op_in(node.op), _system(emitter, node, values)
    solve(emitter, matrix, result, op.lower, op.unit_diagonal, checks=not op.unit_diagonal)
    return [result]


def cholesky_solve(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    op, (factor, result) = op_in(node.op), _system(emitter, node, values)
    turned = factor.transposed((1, 0))
    lower, upper = (factor, turned) if op.lower else (turned, factor)
    solve(emitter, lower, result, is_lower=True, is_unit=False, checks=False)
    solve(emitter, upper, result, is_lower=False, is_unit=False, checks=False)
    return [result]
