"""How a loop runs. Each function takes a loop, and gives one that computes the same."""

from __future__ import annotations

from pytensor import config

from pytensor_compat.kernels.llvm.assembly import Function, Module
from pytensor_compat.kernels.llvm.values import Number
from pytensor_compat.kernels.loops.description import Level, Loop, Walk
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.vectors.lanes import Vector, VectorArithmetic
from pytensor_compat.upstream import numba_runtime
from pytensor_compat.upstream.numba_layout import Kind

#: How many vector registers of elements a step takes.
_REGISTERS = 4


def ordered(loop: Loop) -> Loop:
    """With a level for each axis that may be longer than 1, in the order of most of its arrays."""
    walks = loop.walks
    axes = sorted({axis for walk in walks for axis in walk.axes})
    votes = [walk.axes[0] > walk.axes[-1] for walk in walks if len(walk.axes) > 1]
    # Of two writes to one indexed place, the later must stay the later.
    is_free = config.numba__fastmath and all(walk.indexed is None for walk in walks)
    if is_free and 2 * sum(votes) > len(votes):
        axes.reverse()
    return loop._replace(nest=tuple((axis,) for axis in axes))


def _runs_on(walk: Walk, outer: int, inner: int) -> bool:
    """Whether a step along ``outer`` is a step past the end of ``inner``."""
    if outer not in walk.axes and inner not in walk.axes:
        return True
    neighbours = (outer, inner) in zip(walk.axes, walk.axes[1:], strict=False)
    return neighbours and walk.is_dense and walk.indexed not in (outer, inner)


def collapsed(loop: Loop) -> Loop:
    """With one level for neighbours that every array runs through as one."""
    nest: list[Level] = []
    for level in loop.nest:
        if nest and all(_runs_on(walk, nest[-1][-1], level[0]) for walk in loop.walks):
            nest[-1] += level
        else:
            nest.append(level)
    return loop._replace(nest=tuple(nest))


def _rehearsed(loop: Loop, library: Library) -> VectorArithmetic:
    """The arithmetic of one step with lanes, written for nothing but to see what it takes."""
    arithmetic = VectorArithmetic(Function(Module(), "", []), library, 2)
    numbers = [
        (Vector if loop.nest[-1][-1] in operand.walk.axes else Number)(
            Kind(operand.kind.dtype), f"%x{i}"
        )
        for i, operand in enumerate(loop.operands[: len(loop.dtypes)])
    ]
    if loop.op is not None:
        arithmetic.apply(loop.op, loop.dtypes, [output.dtype for output in loop.outputs], numbers)
    return arithmetic


def vectorised(loop: Loop, library: Library, is_inner: bool) -> Loop:
    """With lanes, if it has a vector function or a product, or is nothing but vector arithmetic.

    Any other loop is bound by its reads and writes, which lanes do not make faster. The arrays
    of an inner graph are mostly small, so its loops take one register at a step. Others take
    several, whose chains of instructions overlap, and may lay them across rows that are short.
    """
    lanes = numba_runtime.lanes()
    kinds = [operand.kind for operand in loop.operands] + [out.kind for out in loop.outputs]
    if lanes == 1 or not loop.nest or any(kind.dtype.startswith("complex") for kind in kinds):
        return loop
    step, has_rows = _rehearsed(loop, library), len(loop.nest) > 1 and not is_inner
    is_one_run = len(loop.nest) == 1 and all(walk.is_dense for walk in loop.walks)
    is_plain = (is_one_run or has_rows) and not step.has_scalar_ops
    if step.has_complex or not (step.has_functions or loop.has_products or is_plain):
        return loop
    if is_inner:
        return loop._replace(lanes=lanes)
    return loop._replace(lanes=lanes * _REGISTERS, lane_levels=(-1, -2) if has_rows else (-1,))
