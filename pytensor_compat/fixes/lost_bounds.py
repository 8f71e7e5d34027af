"""Two rewrites turn an index that is out of range into one that reads or writes something else.

``x[:3][i]`` becomes ``x[i]``. A sampler slices all variables out of one vector, so there the index
reaches the next variable. And for Numba a mask becomes positions, whatever its length.
"""

from __future__ import annotations

from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from pytensor.tensor.type_other import NoneTypeT

from pytensor_compat.fixes.pushed_out_sums import Rule
from pytensor_compat.matching import op_of
from pytensor_compat.upstream import lines

_MASK_CHECK = CheckAndRaise(IndexError, "a boolean index does not match the indexed array")


def _known(index: Any) -> Any:
    return int(index.data) if isinstance(index, Constant) else index


def _stays_inside(part: slice, index: Any, length: int | None, is_trace: bool) -> bool:
    """Whether an index into a slice of this length can only be out of range for the whole too."""
    start, stop, step, index = map(_known, (part.start, part.stop, part.step, index))
    if start is None and stop is None and step in (None, 1, -1):
        return True
    if not isinstance(index, int):
        return False
    if length is not None:
        return -length <= index < length
    if is_trace:  # A Scan keeps all its steps unless it sees which one is read.
        return True
    start = 0 if start is None else start
    is_forward = step in (None, 1) and isinstance(start, int) and min(start, index) >= 0
    return is_forward and (stop is None or (isinstance(stop, int) and start + index < stop))


def within_slices_only(stock: Rule) -> Rule:
    """Merge an index with a slice only if that cannot hide an error."""

    def rule(fgraph: FunctionGraph, node: Apply) -> object:
        sliced = node.inputs[0]
        if isinstance(op_of(sliced), Subtensor):
            is_trace = isinstance(op_of(sliced.owner.inputs[0]), Scan)
            parts = [part for part in lines.indices_of(sliced.owner) if isinstance(part, slice)]
            for part, index, length in zip(
                parts, lines.indices_of(node), sliced.type.shape, strict=False
            ):
                if not (isinstance(index, slice) or _stays_inside(part, index, length, is_trace)):
                    return None
        return stock(fgraph, node)

    return rule


def with_masks_checked(stock: Rule) -> Rule:
    """Compare each mask's lengths with the array's, unless their types show them to be equal."""

    def rule(fgraph: FunctionGraph, node: Apply) -> object:
        array, axis, conditions = pt.as_tensor(node.inputs[0]), 0, []
        for index in lines.indices_of(node, 1 if isinstance(node.op, AdvancedSubtensor) else 2):
            is_mask = getattr(index, "dtype", None) == "bool"
            for own, length in enumerate(index.type.shape) if is_mask else ():
                if length is None or length != array.type.shape[axis + own]:
                    conditions.append(pt.eq(index.shape[own], array.shape[axis + own]))
            axis += (
                index.ndim if is_mask else not isinstance(getattr(index, "type", None), NoneTypeT)
            )
        if conditions:
            node = node.op.make_node(_MASK_CHECK(array, *conditions), *node.inputs[1:])
        return stock(fgraph, node)

    return rule
