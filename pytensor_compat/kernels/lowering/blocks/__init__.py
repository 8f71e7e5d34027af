"""Neighbouring loops over the same rows, run on one block of rows after another.

What passes between them is then as long as a block, and stays in the processor's cache. `roles`
tells which nodes work row by row, `grouping` brings those together, and `writing` emits the loop.
"""

from __future__ import annotations

from pytensor_compat.kernels.lowering.blocks.grouping import grouped

__all__ = ["grouped"]
