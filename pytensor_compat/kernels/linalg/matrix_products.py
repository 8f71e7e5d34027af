"""Products of matrices: in plain loops where a call of BLAS would cost more than the work."""

from __future__ import annotations

from collections.abc import Sequence

from frozen_graph.nodes import FrozenApply
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.kernels.copying import copied, zero
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.linalg import blas
from pytensor_compat.kernels.llvm.integers import negated, positions
from pytensor_compat.kernels.llvm.values import Array, Declined, Value, View, as_array, product
from pytensor_compat.upstream import numba_ops
from pytensor_compat.upstream.numba_layout import Kind

#: The most multiplications that are done in plain loops.
SMALL_PRODUCT = 64
#: Sums of up to so many terms are written out.
_UNROLLED = 4


def _plain(left: Array, right: Array, result: Array, terms: str) -> None:
    code, real = result.code, result.kind.element
    total = code.alloca(real)
    with positions(code, result.shape) as (i, j):
        code.store(f"{real} 0.0", total)
        with code.counting(terms) as k:
            term = code.let(
                f"fmul contract {left.read([i, k]).argument}, {right.read([k, j]).operand}"
            )
            code.store(
                f"{real} {code.let(f'fadd contract {real} {code.load(real, total)}, {term}')}",
                total,
            )
        code.store(f"{real} {code.load(real, total)}", result.element_at([i, j]))


def _times_vector(
    emitter: Emitter, matrix: blas.Matrix, shape: Sequence[str], vector: blas.Matrix, result: Array
) -> None:
    """``vector`` is a matrix of one column."""
    code, dtype = emitter.code, result.kind.dtype
    one, none = (emitter.arithmetic.constant(dtype, value) for value in (1, 0))
    pairs = zip(reversed(shape), shape, strict=True)
    lengths = [code.let(f"select i1 {matrix.by_rows}, i64 {m}, i64 {n}") for m, n in pairs]
    step = code.let(f"select i1 {vector.by_rows}, i64 {vector.leading}, i64 1")
    zero(result)  # Some builds multiply what is there by 0, and it may be NaN.
    turned = blas.letter(code, "TN", matrix.by_rows)
    factors = f"ptr {matrix.data}", matrix.leading, f"ptr {vector.data}", step
    blas.call(
        code, "blas.gemv", dtype, [turned, *lengths, one, *factors, none, f"ptr {result.data}", "1"]
    )


def _by_blas(emitter: Emitter, a: blas.Matrix, b: blas.Matrix, result: Array, terms: str) -> None:
    code, dtype, (rows, columns) = emitter.code, result.kind.dtype, result.shape
    with code.when(code.let(f"icmp eq i64 {columns}, 1"), "br label %exit"):
        _times_vector(emitter, a, (rows, terms), b, result)
    with code.when(code.let(f"icmp eq i64 {rows}, 1"), "br label %exit"):
        left, right = (side._replace(by_rows=negated(code, side.by_rows)) for side in (b, a))
        _times_vector(emitter, left, (columns, terms), right, result)
    # Fortran sees the transpose of a result in C's order, so the factors change places.
    one, none = (emitter.arithmetic.constant(dtype, value) for value in (1, 0))
    sizes = *(blas.letter(code, "NT", side.by_rows) for side in (b, a)), columns, rows, terms
    factors = f"ptr {b.data}", b.leading, f"ptr {a.data}", a.leading
    blas.call(
        code, "blas.gemm", dtype, [*sizes, one, *factors, none, f"ptr {result.data}", columns]
    )


def _multiply(emitter: Emitter, left: Array, right: Array, result: Array) -> None:
    """The result is in C's order."""
    is_dense = [side.kind.layout != "A" for side in (left, right)]
    with emitter.inner(effort=2) as inner:
        code, a = inner.code, inner.take_elements(left)
        (rows, terms), columns = a.shape, inner.take(right.shape[1])
        b, shape = inner.take_elements(right, [terms, columns]), [rows, columns]
        out = View(code, result.kind, inner.take(result.data, "ptr"), shape, ())
        work = product(code, [*shape, terms])
        with code.when(code.let(f"icmp ule i64 {work}, {SMALL_PRODUCT}"), "br label %exit"):
            for count in map(str, range(1, _UNROLLED + 1)):
                with code.when(code.let(f"icmp eq i64 {terms}, {count}"), "br label %exit"):
                    _plain(a, b, out, count)
            _plain(a, b, out, terms)
        matrices = blas.matrix(inner, a, is_dense[0]), blas.matrix(inner, b, is_dense[1])
        _by_blas(inner, *matrices, out, terms)


def dot(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    """A Dot, or a BatchedDot, which has one more axis in front."""
    code, type_ = emitter.code, type_in(node.type)
    blas.require_support(type_.dtype)
    if type_.ndim < 2 or [value.kind.ndim for value in values] != [type_.ndim] * 2:
        raise Declined
    kind = Kind(type_.dtype, type_.ndim, "C")
    left, right = (
        side if side.kind.dtype == kind.dtype else copied(emitter, side, kind)
        for side in (as_array(code, value) for value in values)
    )
    (*batch, rows, terms), (*others, columns) = left.shape, right.shape
    for own, other in zip([*batch, terms], others, strict=True):
        code.require_equal(own, other, numba_ops.NOT_ALIGNED)
    result = emitter.allocate(kind, [*batch, rows, columns])
    if not batch:
        _multiply(emitter, left, right, result)
        return [result]
    with emitter.inner(effort=2) as loop:
        arrays = list(map(loop.take_array, (left, right, result)))
        with loop.code.counting(arrays[0].shape[0]) as i:
            _multiply(loop, *(array.row([i]) for array in arrays))
    return [result]
