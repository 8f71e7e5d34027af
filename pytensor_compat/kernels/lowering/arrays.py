"""The ops of a lowered graph that stand outside its loops: they make, view and measure arrays."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from frozen_graph.nodes import FrozenApply, FrozenOutput, Node
from frozen_graph.payload import Payload
from pytensor_compat.kernels.dependencies import aliases_of
from pytensor_compat.kernels.loops.body import Op, op_of, payload_of


@attrs.frozen
class Call(Op):
    """A node of the graph as it was, on arrays in memory."""

    node: FrozenApply

    def payload(self) -> Payload:
        return payload_of(self)  # Not cached, since that would keep the graph alive.

    def __str__(self) -> str:
        return str(self.node.op)


@attrs.frozen
class Length(Op):
    """``(array)``."""

    axis: int


@attrs.frozen
class Same(Op):
    """``(a, b)``: the first of two integers, or an error if they differ.

    If ``has_numbers``, the message has a ``%zd`` for each. ``if_one`` is the message for when the
    second is 1.
    """

    message: str
    error: type[Exception] = ValueError
    has_numbers: bool = False
    if_one: str = ""

    def __str__(self) -> str:
        return "Same"


@attrs.frozen
class Size(Op):
    """``(number)`` as a length. A negative one is taken for 0, or else is an error."""

    at_least_zero: bool = False


@attrs.frozen
class Empty(Op):
    """``(*lengths)``: a new array, for loops to fill."""


@attrs.frozen
class Pack(Op):
    """``(*numbers)`` as an array on the stack."""

    shape: tuple[int, ...]


@attrs.frozen
class Own(Op):
    """``(array)`` as one that may be written to: itself if it is ``given_up``, or else a copy."""

    given_up: bool


@attrs.frozen
class View(Op):
    """Its result is its first input, or lies in that input's memory."""


@attrs.frozen
class After(View):
    """``(value, *steps)``: the value, once those steps have run."""


@attrs.frozen
class Sized(View):
    """``(array)``, or an error unless it has these lengths where they are given."""

    shape: tuple[int | None, ...]
    error: Same


@attrs.frozen
class Window(View):
    """``(array, *bounds)``, as a Subtensor gives it. An entry is an index, or a slice's parts."""

    entries: tuple[int | tuple[int | None, ...], ...]


@attrs.frozen
class Stretched(View):
    """``(array, *lengths)``: as in NumPy, an axis of length 1 is repeated."""

    error: Same


def _owner(value: Node) -> tuple[Node, int]:
    return (value.owner, value.index) if isinstance(value, FrozenOutput) else (value, 0)


def viewed_by(value: Node) -> Node | None:
    """The value in whose memory this one lies."""
    node, index = _owner(value)
    if isinstance(op := op_of(node), Call):
        return next((node.inputs[i] for i in aliases_of(op.node, "view_map").get(index, ())), None)
    return node.inputs[0] if isinstance(op, View) else None


def overwritten_by(node: Node) -> Sequence[int]:
    """The positions of the inputs that a node overwrites."""
    if isinstance(op := op_of(node), Call):
        return [i for own in aliases_of(op.node, "destroy_map").values() for i in own]
    return [0] if isinstance(op, Own) and op.given_up else []


class EqualLengths:
    """Which lengths must be equal for a call to succeed, by the checks among some nodes."""

    def __init__(self) -> None:
        self._parents: dict[Node, Node] = {}

    def note(self, node: Node) -> None:
        if isinstance(op := op_of(node), Same | After):
            joined = node.inputs if isinstance(op, Same) else node.inputs[:1]
            # Two lengths that are both 3 have no rows in common for that.
            first, *others = (self.find(n) for n in (*joined, node) if isinstance(n, FrozenApply))
            self._parents |= {other: first for other in others if other is not first}

    def find(self, length: Node) -> Node:
        """One length that stands for all that equal this."""
        path = []
        while length in self._parents:
            path.append(length)
            length = self._parents[length]
        self._parents |= dict.fromkeys(path, length)
        return length
