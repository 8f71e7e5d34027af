"""Conditions, comparisons of lengths, and loops over the positions of an array."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.upstream.numba_backend import OUT_OF_BOUNDS


def larger(code: Function, left: str, right: str) -> str:
    return code.call("llvm.smax.i64", f"i64 {left}", f"i64 {right}", returns="i64")


def smaller(code: Function, left: str, right: str) -> str:
    return code.call("llvm.smin.i64", f"i64 {left}", f"i64 {right}", returns="i64")


def all_of(code: Function, conditions: Sequence[str]) -> str:
    found, *rest = conditions or ["true"]
    for condition in rest:
        found = code.let(f"and i1 {found}, {condition}")
    return found


def negated(code: Function, condition: str) -> str:
    return code.let(f"xor i1 {condition}, 1")


def same_shape(code: Function, left: Sequence[str], right: Sequence[str]) -> str:
    pairs = zip(left, right, strict=True)
    return all_of(code, [code.let(f"icmp eq i64 {a}, {b}") for a, b in pairs if a != b])


@contextlib.contextmanager
def positions(code: Function, shape: Sequence[str]) -> Iterator[list[str]]:
    """Loop over the positions of an array, in C's order."""
    with contextlib.ExitStack() as loops:
        yield ["0" if n == "1" else loops.enter_context(code.counting(n)) for n in shape]


def from_the_end(code: Function, index: str, size: str) -> str:
    if index.isdecimal():
        return index
    is_negative = code.let(f"icmp slt i64 {index}, 0")
    wrapped = code.let(f"add i64 {index}, {size}")
    return code.let(f"select i1 {is_negative}, i64 {wrapped}, i64 {index}")


def out_of_bounds(code: Function) -> str:
    return code.module.error(IndexError, OUT_OF_BOUNDS)


def checked_index(code: Function, index: str, size: str, is_signed: bool = True) -> str:
    """An index counted from the start. One that is out of range raises."""
    if not is_signed or index.isdecimal():
        code.fail_if(code.let(f"icmp uge i64 {index}, {size}"), out_of_bounds(code))
        return index
    code.store(f"i64 {index}", found := code.alloca("i64"))
    with code.when(code.expect(code.let(f"icmp uge i64 {index}, {size}"), False)):
        wrapped = code.let(f"add i64 {index}, {size}")
        code.fail_if(code.let(f"icmp uge i64 {wrapped}, {size}"), out_of_bounds(code))
        code.store(f"i64 {wrapped}", found)
    return code.load("i64", found)
