"""Where the ops that index, join and split have their indices and axes, in each release."""

from __future__ import annotations

from typing import NamedTuple

from pytensor.graph.basic import Apply, Constant
from pytensor.tensor import special
from pytensor.tensor.basic import Join
from pytensor.tensor.subtensor import IncSubtensor, Subtensor
from pytensor.tensor.type_other import NoneTypeT, SliceType

from pytensor_compat.upstream import lines

READS: tuple[type, ...] = (Subtensor, *lines.ARRAY_READS)
WRITES: tuple[type, ...] = (IncSubtensor, *lines.ARRAY_WRITES)
SOFTMAXES: tuple[type, ...] = tuple(
    getattr(special, name)
    for name in ("Softmax", "LogSoftmax", "SoftmaxGrad", "LogSumExp")
    if hasattr(special, name)
)
WHOLE, PART = slice(None), slice(0)


class Entry(NamedTuple):
    """``by`` is `WHOLE`, `PART` or an operand's position. A new axis has None for ``axis``."""

    axis: int | None
    by: int | slice


def indices_of(node: Apply) -> list[Entry] | None:
    """What stands between the brackets, up to the last axis. None if there is a mask."""
    position, axes, found = (
        1 + isinstance(node.op, WRITES),
        iter(range(node.inputs[0].type.ndim)),
        [],
    )
    for entry in getattr(node.op, "idx_list", None) or node.inputs[position:]:
        if isinstance(entry, slice):
            position += sum(part is not None for part in (entry.start, entry.stop, entry.step))
            found.append(Entry(next(axes), WHOLE if entry == WHOLE else PART))
            continue
        index = node.inputs[position]
        if isinstance(index.type, NoneTypeT):
            found.append(Entry(None, PART))
        elif isinstance(index.type, SliceType):
            is_whole = isinstance(index, Constant) and index.data == WHOLE
            found.append(Entry(next(axes), WHOLE if is_whole else PART))
        elif "int" in index.type.dtype:
            found.append(Entry(next(axes), position))
        else:
            return None
        position += 1
    return [*found, *(Entry(axis, WHOLE) for axis in axes)]


def parts_of(node: Apply) -> tuple[range, int] | None:
    """The arrays among a Join's or a Split's operands, and its axis. None if that may vary."""
    is_join, count = isinstance(node.op, Join), len(node.inputs)
    if (axis := getattr(node.op, "axis", None)) is not None:
        return range(count if is_join else 1), axis
    if not isinstance(given := node.inputs[0 if is_join else 1], Constant):
        return None
    return range(1, count) if is_join else range(1), int(given.data)
