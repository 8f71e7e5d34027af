"""The convolution of two vectors."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor import config

from frozen_graph.nodes import FrozenApply
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.kernels.copying import in_c_order
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.integers import larger, smaller
from pytensor_compat.kernels.llvm.values import Array, Declined, Value, View, as_array, as_number
from pytensor_compat.upstream.numba_layout import Kind

#: So many neighbouring results are summed at once.
_BLOCK = 16


def _sum(signal: Array, kernel: Array, time: str, taps: Sequence[str], width: int) -> str:
    """The full convolution from ``time`` on, over some of the kernel's taps, summed in doubles."""
    code, real, (first, end) = signal.code, signal.kind.element, taps
    type_, wide = (f"<{width} x {t}>" if width > 1 else t for t in (real, "double"))
    total, alignment = code.alloca(wide), f"align {signal.kind.itemsize}"

    def widened(operand: str) -> str:
        return operand if type_ == wide else code.let(f"fpext {type_} {operand} to {wide}")

    code.do(f"store {wide} zeroinitializer, ptr {total}, {alignment}")
    with code.counting(code.let(f"sub i64 {end}, {first}")) as k:
        tap = code.let(f"add i64 {first}, {k}")
        weight = kernel.read([tap]).operand
        if width > 1:
            one = code.let(f"insertelement {type_} poison, {real} {weight}, i64 0")
            mask = f"<{width} x i32> zeroinitializer"
            weight = code.let(f"shufflevector {type_} {one}, {type_} poison, {mask}")
        address = signal.element_at([code.let(f"sub i64 {time}, {tap}")])
        numbers = widened(code.let(f"load {type_}, ptr {address}, {alignment}"))
        term = code.let(f"fmul contract {wide} {numbers}, {widened(weight)}")
        so_far = code.let(f"load {wide}, ptr {total}, {alignment}")
        more = code.let(f"fadd contract reassoc {wide} {so_far}, {term}")
        code.do(f"store {wide} {more}, ptr {total}, {alignment}")
    found = code.let(f"load {wide}, ptr {total}, {alignment}")
    return f"{type_} {found if type_ == wide else code.let(f'fptrunc {wide} {found} to {type_}')}"


def _convolve(signal: Array, kernel: Array, result: Array, start: str) -> None:
    """The result is the part of the full convolution from ``start`` on."""
    code, (length,), (taps,) = signal.code, signal.shape, kernel.shape

    def write(time: str, bounds: Sequence[str], width: int) -> None:
        total = _sum(signal, kernel, time, bounds, width)
        address = result.element_at([code.let(f"sub i64 {time}, {start}")])
        code.do(f"store {total}, ptr {address}, align {result.kind.itemsize}")

    # Where the whole kernel lies on the signal. The last block overlaps the one before it.
    first = code.let(f"sub i64 {taps}, 1")
    inside = code.let(f"sub i64 {length}, {first}")
    is_long = code.let(f"icmp sge i64 {inside}, {_BLOCK}")
    in_blocks = code.let(f"and i1 {is_long}, {code.let(f'icmp sgt i64 {taps}, 0')}")
    covered = code.let(f"select i1 {in_blocks}, i64 {inside}, i64 0")
    last = code.let(f"sub i64 {length}, {_BLOCK}")
    with code.counting(
        code.let(f"udiv i64 {code.let(f'add i64 {covered}, {_BLOCK - 1}')}, {_BLOCK}")
    ) as i:
        time = code.let(f"add i64 {first}, {code.let(f'mul i64 {i}, {_BLOCK}')}")
        write(smaller(code, time, last), ("0", taps), _BLOCK)
    with code.counting(code.let(f"sub i64 {result.shape[0]}, {covered}")) as i:
        time = code.let(f"add i64 {start}, {i}")
        is_past = code.let(f"icmp sge i64 {time}, {first}")
        time = code.let(f"add i64 {time}, {code.let(f'select i1 {is_past}, i64 {covered}, i64 0')}")
        following = code.let(f"add i64 {time}, 1")
        oldest = larger(code, code.let(f"sub i64 {following}, {length}"), "0")
        write(time, (oldest, smaller(code, following, taps)), 1)


def convolve(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    code, kind = emitter.code, Kind(type_in(node.type).dtype, 1, "C")
    if kind.dtype not in ("float32", "float64") or len(values) != 3 or not config.numba__fastmath:
        raise Declined
    is_full = code.let(f"icmp ne {as_number(values[2]).argument}, 0")
    x, y = (in_c_order(emitter, as_array(code, value), kind.dtype) for value in values[:2])
    is_shorter = code.let(f"icmp slt i64 {x.shape[0]}, {y.shape[0]}")
    pairs = (y, x), (x, y)
    data = [code.let(f"select i1 {is_shorter}, ptr {a.data}, ptr {b.data}") for a, b in pairs]
    length, taps = larger(code, *x.shape, *y.shape), smaller(code, *x.shape, *y.shape)
    overhang = code.let(f"sub i64 {taps}, 1")
    start = code.let(f"select i1 {is_full}, i64 0, i64 {overhang}")
    end = code.let(
        f"select i1 {is_full}, i64 {code.let(f'add i64 {length}, {overhang}')}, i64 {length}"
    )
    result = emitter.allocate(kind, [code.let(f"sub i64 {end}, {start}")])
    with emitter.inner(effort=3) as inner:
        given = zip([*data, result.data], [length, taps, *result.shape], strict=True)
        signal, kernel, out = (
            View(inner.code, kind, inner.take(address, "ptr"), [inner.take(size)], ())
            for address, size in given
        )
        _convolve(signal, kernel, out, inner.take(start))
    return [result]
