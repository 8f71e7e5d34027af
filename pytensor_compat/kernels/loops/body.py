"""The ops of a loop's body. They work on single numbers, at one position of the loop's axes.

The sum of ``exp(a[g])`` over ``n`` rows, where ``a`` has ``m`` elements::

    v0 = Position(axis=0)()
    v1 = Load()(g, v0)
    v2 = Checked()(v1, m)
    v3 = Load()(a, v2)
    v4 = exp(v3)
    v5 = Total(add)(v4, n)

A `Load` at an index that is computed is a gather, and such a `Store` is a scatter.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from hashlib import sha256

import attrs
import numpy as np
import pytensor.scalar as ps
from pytensor.scalar.basic import get_scalar_type

from frozen_graph.nodes import FrozenApply, FrozenConstant, Node, type_of
from frozen_graph.payload import Payload
from pytensor_compat.conversion.describing import describe, record_payload
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import (
    data_payload,
    op_in,
    tensor_type_payload,
    type_in,
    type_payload,
)

#: Scalar ops that cost less than a store and a load.
_CHEAP = (
    ps.Add, ps.Sub, ps.Mul, ps.Neg, ps.Sqr, ps.Abs, ps.Cast, ps.Switch, ps.Second, ps.Identity,
    ps.LogicalComparison, ps.FixedLogicalComparison, ps.AND, ps.OR, ps.Invert,
)  # fmt: skip


@attrs.frozen
class Op:
    """What the nodes of a lowered graph apply."""

    def __call__(self, inputs: Sequence[Node], *types: Payload, occurrence: int = 0) -> FrozenApply:
        return FrozenApply(self.payload(), inputs, types, occurrence)

    def payload(self) -> Payload:
        return _cached_payload(self)

    def identity(self) -> str:
        parts = attrs.astuple(self, recurse=False)
        return repr([type(self).__name__, *map(_identity, parts)])


def _identity(part: object) -> object:
    return part.identity() if isinstance(part, Op) else getattr(part, "digest", part)


def payload_of(op: Op) -> Payload:
    return Payload(sha256(f"lowered {op.identity()}".encode()).digest(), op)


_cached_payload = functools.lru_cache(maxsize=1024)(payload_of)


@attrs.frozen
class Position(Op):
    """The loop's counter along one of its axes."""

    axis: int


@attrs.frozen
class Compute(Op):
    """One of PyTensor's scalar ops."""

    op: Payload

    def __str__(self) -> str:
        return str(self.op)


@attrs.frozen
class Cast(Op):
    """Its input, in the node's dtype."""


@attrs.frozen
class Combine(Op):
    """``(total, number)``: one step of a reduction, which starts from ``start``."""

    op: Payload
    start: float
    #: Whether a maximum or a minimum passes over NaN.
    skips_nan: bool = False

    def __repr__(self) -> str:
        return str(self.op)

    def start_in(self, dtype: str) -> object:
        kind = np.dtype(dtype).kind
        if kind not in "biu" or np.isfinite(self.start):
            return self.start
        if kind == "b":
            return self.start > 0
        return np.iinfo(dtype).max if self.start > 0 else np.iinfo(dtype).min


@attrs.frozen
class IfEqual(Op):
    """``(a, b, then, otherwise)``, where ``a`` and ``b`` are indices."""


@attrs.frozen
class Checked(Op):
    """``(index, length, ...)``: the index counted from the start, or an IndexError."""


@attrs.frozen
class Load(Op):
    """``(array, *indices)``."""


@attrs.frozen
class RowDot(Op):
    """``(matrix, factor, columns, row)``: a row's product with each of a few vectors.

    The vectors lie along ``axis`` of the matrix ``factor``.
    """

    axis: int


@attrs.frozen
class Sink(Op):
    """What a loop is run for. Its last ``rank`` inputs are the lengths of the loop's axes."""

    rank: int


@attrs.frozen
class Store(Sink):
    """``(number, array, *indices)``: sets an element, or combines it with the number."""

    combine: Combine | None = None


@attrs.frozen
class Total(Sink):
    """``(number)``: the numbers at all positions, combined."""

    combine: Combine


@attrs.frozen
class ColumnDot(Sink):
    """``(matrix, array, columns, row, *numbers)``: each column's product with each of a few
    vectors, of which a row has ``numbers``. The columns go along ``axis`` of ``array``."""

    axis: int


@attrs.frozen
class Evaluate(Sink):
    """``(number)``: for a number that nothing uses, but whose error must not be lost."""


def op_of(node: Node) -> Op | None:
    return node.op.value if isinstance(node, FrozenApply) else None


def dtype_of(node: Node) -> str:
    return type_in(type_of(node)).dtype


@functools.cache
def number_type(dtype: str) -> Payload:
    return type_payload(get_scalar_type(dtype))


def array_type(dtype: str, ndim: int) -> Payload:
    return tensor_type_payload(dtype, (None,) * ndim)


def is_number(value: Node) -> bool:
    return type_of(value) is number_type(dtype_of(value))


INDEX_TYPE = number_type("int64")


def constant(value: object, dtype: str = "int64") -> FrozenConstant:
    return FrozenConstant(data_payload(np.asarray(value).astype(dtype)), number_type(dtype))


@functools.lru_cache(maxsize=256)
def index(value: int) -> FrozenConstant:
    return constant(value)


@functools.cache
def position(axis: int) -> FrozenApply:
    return Position(axis)((), INDEX_TYPE)


def positions(rank: int) -> list[Node]:
    return [position(axis) for axis in range(rank)]


def lengths_of(sink: Node) -> Sequence[Node]:
    return sink.inputs[len(operands_of(sink)) :]


def operands_of(node: Node) -> Sequence[Node]:
    """A node's inputs, without a sink's lengths."""
    op = op_of(node)
    return node.inputs[: len(node.inputs) - op.rank] if isinstance(op, Sink) else node.inputs


def axes_of(nodes: Iterable[Node]) -> dict[Node, frozenset[int]]:
    """The loop's axes along which each node varies. The nodes are in topological order."""
    found: dict[Node, frozenset[int]] = {}
    for node in nodes:
        op, axes = op_of(node), frozenset[int]()
        if isinstance(op, Position):
            axes = frozenset([op.axis])
        elif not isinstance(op, Sink):
            axes = axes.union(*(found[given] for given in node.inputs))
        found[node] = axes
    return found


def arrays_among(op: Op, count: int) -> dict[int, int]:
    """The positions of the arrays among an op's ``count`` operands, and their numbers of axes."""
    if isinstance(op, Load | Store):
        first = int(isinstance(op, Store))
        return {first: count - first - 1}
    return {0: 2, 1: 2} if isinstance(op, RowDot | ColumnDot) else {}


def is_cheap(node: Node) -> bool:
    """Whether computing a cell again costs less than storing and loading it."""
    if isinstance(op := op_of(node), Compute):
        return issubclass(class_of(op_in(op.op)), _CHEAP)
    return op is not None and not isinstance(op, RowDot)


def combine_of(sink: Node) -> Combine | None:
    op = op_of(sink)
    return op.combine if isinstance(op, Store | Total) else None


@functools.lru_cache(maxsize=256)
def scalar_payload(op: ps.ScalarOp | OpRecord) -> Payload:
    return record_payload(op) if isinstance(op, OpRecord) else describe(op).payload


def adding() -> Combine:
    return Combine(scalar_payload(ps.add), 0)
