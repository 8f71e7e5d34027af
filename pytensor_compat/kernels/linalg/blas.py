"""Calls of SciPy's BLAS and LAPACK, which are the ones that stock's code calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pytensor_compat.kernels.copying import copied
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.llvm.integers import all_of, negated
from pytensor_compat.kernels.llvm.values import Array, Declined, Number
from pytensor_compat.upstream import numba_runtime

_PREFIXES = {"float32": "s", "float64": "d"}
_TOO_LONG = "an array is too long for BLAS, whose lengths have 32 bits"


def require_support(dtype: str) -> None:
    if dtype not in _PREFIXES or numba_runtime.scipy_is_ilp64():
        raise Declined


def letter(code: Function, letters: str, condition: str = "true") -> str:
    """An option: the first letter if the condition holds, and else the last."""
    chosen = code.let(f"select i1 {condition}, i8 {ord(letters[0])}, i8 {ord(letters[-1])}")
    code.store(f"i8 {chosen}", slot := code.alloca("i8"))
    return f"ptr {slot}"


def call(code: Function, name: str, dtype: str, arguments: Sequence[str | Number]) -> None:
    """Call ``blas.gemm``, say. Fortran takes all by address; a bare operand is a length."""
    addresses = []
    for argument in arguments:
        if isinstance(argument, Number):
            code.store(argument.argument, slot := code.alloca(argument.kind.element))
        elif argument.startswith("ptr "):
            slot = argument.removeprefix("ptr ")
        else:
            too_long = code.let(f"icmp sgt i64 {argument}, {2**31 - 1}")
            code.fail_if(too_long, code.module.error(ValueError, _TOO_LONG))
            code.store(
                f"i32 {code.let(f'trunc i64 {argument} to i32')}", slot := code.alloca("i32")
            )
        addresses.append(f"ptr {slot}")
    function = name.replace(".", f".{_PREFIXES[dtype]}")
    code.call(f"{numba_runtime.SCIPY_PREFIX}scipy.{function}", *addresses)


class Matrix(NamedTuple):
    """A matrix as BLAS takes it. Its rows, or its columns, start ``leading`` elements apart."""

    data: str
    by_rows: str
    leading: str


def _by_rows(array: Array) -> tuple[str, str]:
    """Whether BLAS can read a matrix row by row, and the distance between its rows."""
    code, (rows, columns), (down, across) = array.code, array.shape, array.strides
    size = array.kind.itemsize
    is_row, is_column = (code.let(f"icmp eq i64 {length}, 1") for length in (rows, columns))
    whole = code.let(f"sdiv i64 {down}, {size}")
    leading = code.let(f"select i1 {is_row}, i64 {columns}, i64 {whole}")
    is_even = code.let(f"icmp eq i64 {code.let(f'mul i64 {whole}, {size}')}, {down}")
    conditions = [
        code.let(f"or i1 {is_column}, {code.let(f'icmp eq i64 {across}, {size}')}"),
        code.let(f"or i1 {is_row}, {is_even}"),
        code.let(f"icmp sge i64 {leading}, {columns}"),
    ]
    return all_of(code, conditions), leading


def matrix(emitter: Emitter, array: Array, is_dense: bool) -> Matrix:
    """A matrix that is not empty. It is copied if BLAS cannot follow its strides."""
    code = emitter.code
    (by_rows, down), (by_columns, across) = _by_rows(array), _by_rows(array.transposed((1, 0)))
    leading = code.let(f"select i1 {by_rows}, i64 {down}, i64 {across}")
    if is_dense:
        return Matrix(array.data, by_rows, leading)
    code.store(f"ptr {array.data}", data := code.alloca("ptr"))
    with code.when(is_copied := negated(code, code.let(f"or i1 {by_rows}, {by_columns}"))):
        code.store(f"ptr {copied(emitter, array).data}", data)
    leading = code.let(f"select i1 {is_copied}, i64 {array.shape[1]}, i64 {leading}")
    return Matrix(code.load("ptr", data), code.let(f"or i1 {by_rows}, {is_copied}"), leading)
