"""Conditions, comparisons of lengths, and loops over the positions of an array."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from pytensor_compat.kernels.llvm.assembly import Function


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
