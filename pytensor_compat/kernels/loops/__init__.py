"""The loop around a scalar graph, with stock's shape checks, as a piece of its own.

A `Loop` is data. The functions in `schedules` choose the order of its axes, collapse them, and
give it lanes. A writer then emits what it says.
"""

from __future__ import annotations

from collections.abc import Sequence

from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.values import Declined, Value
from pytensor_compat.kernels.loops import schedules
from pytensor_compat.kernels.loops.description import Loop, Operand, Output
from pytensor_compat.kernels.loops.scalar_writer import ScalarWriter
from pytensor_compat.kernels.loops.vector_writer import VectorWriter

__all__ = ["Loop", "Operand", "Output", "call_loop"]


def call_loop(emitter: Emitter, loop: Loop, operands: Sequence[Value]) -> list[Value]:
    """Returns the outputs that do not go into one of the operands."""
    library = emitter.library
    loop = schedules.vectorised(
        schedules.collapsed(schedules.ordered(loop)), library, emitter.repeats
    )
    if loop.has_products and loop.lanes == 1:
        raise Declined
    writer = (VectorWriter if loop.lanes > 1 else ScalarWriter)(loop, library)
    writer.write_all()
    results = [output.kind for output in loop.outputs if output.into is None]
    # Only the highest effort runs LLVM's own vectoriser, which a loop with lanes has no use for.
    piece = library.assembled(writer.module, results, effort=2 if loop.lanes > 1 else 3)
    return emitter.call(piece, operands)
