"""Payloads: the ops, types and constant values that a graph carries but never reads."""

from __future__ import annotations

from typing import Any

from frozen_graph.interning import Interned, allocate, assign, find_interned, interned, publish


@interned
class Payload(Interned):
    """An opaque value, named by the SHA-256 of its canonical bytes.

    Attributes
    ----------
    digest
        Whoever makes a payload promises that values with one digest are interchangeable.
    value
        The value that was given first for this digest.
    portable
        Whether another process would compute the same digest for an equal value.
    graphs
        The frozen graphs nested in the value. The digest must cover them.
    """

    digest: bytes
    value: Any
    portable: bool
    graphs: tuple[Any, ...]

    def __new__(
        cls,
        digest: bytes,
        value: Any,
        portable: bool = True,
        graphs: tuple[Any, ...] = (),
    ) -> Payload:
        if (known := cls.find(digest)) is not None:
            return known
        self = allocate(cls)
        assign(self, "digest", digest)
        assign(self, "value", value)
        assign(self, "portable", portable)
        assign(self, "graphs", tuple(graphs))
        return publish(b"P" + digest, self)

    @staticmethod
    def find(digest: bytes) -> Payload | None:
        """Return the live payload with this digest, so that a costly value need not be made."""
        return find_interned(b"P" + digest)

    def __reduce__(self) -> tuple[object, ...]:
        return Payload, (self.digest, self.value, self.portable, self.graphs)

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return f"Payload({self.value})"
