"""Nodes. Constructing one is interning it: equal structure gives the same object."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import sha256

from frozen_graph.interning import Interned, T, allocate, assign, find_interned, interned, publish
from frozen_graph.payload import Payload


class Node(Interned):
    """Base of the four kinds of node. Its digest covers all that it depends on."""

    __slots__ = ()
    digest: bytes
    inputs: tuple[Node, ...]


def _intern(cls: type[T], content: bytes, **fields: object) -> T:
    digest = sha256(content).digest()
    if (node := find_interned(digest)) is None:
        node = allocate(cls)
        for name, value in {"digest": digest, **fields}.items():
            assign(node, name, value)
        node = publish(digest, node)
    return node


@interned
class FrozenInput(Node):
    """The input at one position of a graph. Two inputs of one type are never merged."""

    digest: bytes
    index: int
    type: Payload
    inputs = ()

    def __new__(cls, index: int, type: Payload) -> FrozenInput:
        return _intern(cls, b"I%d:%b" % (index, type.digest), index=index, type=type)

    def __repr__(self) -> str:
        return f"FrozenInput({self.index}, {self.type})"


@interned
class FrozenConstant(Node):
    """A constant value of some type."""

    digest: bytes
    data: Payload
    type: Payload
    inputs = ()

    def __new__(cls, data: Payload, type: Payload) -> FrozenConstant:
        return _intern(cls, b"C" + data.digest + type.digest, data=data, type=type)

    def __repr__(self) -> str:
        return f"FrozenConstant({self.data}, {self.type})"


@interned
class FrozenApply(Node):
    """An op applied to inputs. With one output, the node itself stands for that output.

    ``occurrence`` tells apart deliberate duplicates, such as two equal buffers that
    different ops overwrite. A node's position in a graph is no part of its identity, so
    an edited graph shares all that the edit did not reach.
    """

    digest: bytes
    op: Payload
    inputs: tuple[Node, ...]
    types: tuple[Payload, ...]
    occurrence: int

    def __new__(
        cls, op: Payload, inputs: Sequence[Node], types: Sequence[Payload], occurrence: int = 0
    ) -> FrozenApply:
        # Freezing spends its time here, so this does not go through _intern.
        content = b"A%d,%d:%b" % (len(types), occurrence, op.digest)
        for output_type in types:
            content += output_type.digest
        for operand in inputs:
            content += operand.digest
        digest = sha256(content).digest()
        if (self := find_interned(digest)) is not None:
            return self
        self = allocate(cls)
        assign(self, "digest", digest)
        assign(self, "op", op)
        assign(self, "inputs", tuple(inputs))
        assign(self, "types", tuple(types))
        assign(self, "occurrence", occurrence)
        return publish(digest, self)

    @property
    def outputs(self) -> tuple[Node, ...]:
        """The nodes that stand for the op's results."""
        if len(self.types) == 1:
            return (self,)
        return tuple(FrozenOutput(self, index) for index in range(len(self.types)))

    @property
    def type(self) -> Payload:
        """The type of the only output."""
        (only,) = self.types
        return only

    def __repr__(self) -> str:
        return f"FrozenApply({self.op}, {len(self.inputs)} inputs, {self.digest.hex()[:8]})"


@interned
class FrozenOutput(Node):
    """One result of an op that has several."""

    digest: bytes
    owner: FrozenApply
    index: int

    def __new__(cls, owner: FrozenApply, index: int) -> FrozenOutput:
        return _intern(cls, b"O%d:%b" % (index, owner.digest), owner=owner, index=index)

    @property
    def inputs(self) -> tuple[Node, ...]:  # type: ignore[override]
        return (self.owner,)

    @property
    def type(self) -> Payload:
        return self.owner.types[self.index]

    def __repr__(self) -> str:
        return f"{self.owner!r}.{self.index}"


def type_of(value: Node) -> Payload:
    """The type of a node that stands for one value."""
    return value.type  # type: ignore[attr-defined]
