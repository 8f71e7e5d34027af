"""Where the ops that index, join and split have their indices and axes, in each release."""

from __future__ import annotations

from collections.abc import Iterator

from pytensor.graph.basic import Apply, Constant
from pytensor.scalar.basic import ScalarType
from pytensor.tensor import special
from pytensor.tensor.basic import Join
from pytensor.tensor.subtensor import IncSubtensor, Subtensor
from pytensor.tensor.type import TensorType
from pytensor.tensor.type_other import SliceType

from pytensor_compat.upstream import lines

READS: tuple[type, ...] = (Subtensor, *lines.ARRAY_READS)
WRITES: tuple[type, ...] = (IncSubtensor, *lines.ARRAY_WRITES)
SOFTMAXES: tuple[type, ...] = tuple(
    getattr(special, name)
    for name in ("Softmax", "LogSoftmax", "SoftmaxGrad", "LogSumExp")
    if hasattr(special, name)
)
WHOLE, PART = slice(None), slice(0)


def _entries(node: Apply) -> Iterator[int | slice | None]:
    position = 1 + isinstance(node.op, WRITES)
    for entry in getattr(node.op, "idx_list", None) or node.inputs[position:]:
        if isinstance(entry, slice):
            position += sum(part is not None for part in (entry.start, entry.stop, entry.step))
            yield WHOLE if entry == WHOLE else PART
            continue
        index = node.inputs[position]
        if isinstance(index.type, SliceType):
            yield WHOLE if isinstance(index, Constant) and index.data == WHOLE else PART
        else:
            is_number = isinstance(index.type, TensorType | ScalarType)
            yield position if is_number and "int" in index.type.dtype else None
        position += 1


def indices_of(node: Apply) -> list[int | slice] | None:
    """For each axis of an indexed array: `WHOLE`, `PART`, or which operand holds its index.

    None if there is a mask or a new axis among the indices.
    """
    entries = list(_entries(node))
    known = [entry for entry in entries if entry is not None]
    rest = [WHOLE] * (node.inputs[0].type.ndim - len(known))
    return [*known, *rest] if len(known) == len(entries) else None


def parts_of(node: Apply) -> tuple[range, int] | None:
    """The arrays among a Join's or a Split's operands, and its axis. None if that may vary."""
    is_join, count = isinstance(node.op, Join), len(node.inputs)
    if (axis := getattr(node.op, "axis", None)) is not None:
        return range(count if is_join else 1), axis
    if not isinstance(given := node.inputs[0 if is_join else 1], Constant):
        return None
    return range(1, count) if is_join else range(1), int(given.data)
