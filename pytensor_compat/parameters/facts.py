"""What rewriting may learn of a parameter. Each answer is stored, and asked again on a hit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.tensor.type import TensorType

from frozen_graph.nodes import Node, type_of
from pytensor_compat.fixes.exact_constants import same_bytes
from pytensor_compat.parameters.policy import is_recognised
from pytensor_compat.parameters.values import Values
from pytensor_compat.upstream import rewriting


class Kind(NamedTuple):
    """All that is told of every value.

    Attributes
    ----------
    shape
        Where lengths are hidden, one over 1 is given as -1 for the first that was seen, -2...
    number
        The bytes of a recognised number that fills the value.
    twin
        The place of the first equal array, among all arrays.
    """

    shape: tuple[int, ...]
    uniform: bool
    number: bytes | None = None
    twin: int | None = None


class Facts:
    """Answers questions. Some answers refer to earlier questions, so the order matters."""

    def __init__(self, values: Values, hides_lengths: bool) -> None:
        self.values, self.hides_lengths = values, hides_lengths
        self._lengths: dict[int, int] = {}
        self._arrays: dict[Hashable, list[tuple[int, np.ndarray]]] = defaultdict(list)
        self._array_count = 0
        self._groups: dict[int, dict[tuple[bytes, ...], int]] = defaultdict(dict)

    def _array(self, node: Node) -> np.ndarray:
        return np.asarray(self.values.of(node))

    def _name(self, length: int) -> int:
        if length < 2 or not self.hides_lengths:
            return length
        return self._lengths.setdefault(length, -1 - len(self._lengths))

    def length(self, node: Node) -> int:
        return self._name(int(self._array(node)))

    def kind(self, node: Node) -> Kind:
        array = self._array(node)
        shape = tuple(map(self._name, array.shape))
        if not array.size:
            return Kind(shape, False)
        first = array.flat[0]
        if array.size == 1 or (
            same_bytes(first, array.flat[-1])
            and same_bytes(array, np.broadcast_to(first, array.shape))
        ):
            shown = is_recognised(first) or (array.dtype.kind in "iu" and not self.hides_lengths)
            return Kind(shape, True, first.tobytes() if shown else None)
        # Stock merges equal constants, and so cancels them. Samples spare a hash.
        sample = array.flat[:: max(1, array.size // 8)].tobytes()
        peers = self._arrays[type_of(node), array.shape, sample]
        twin = next((at for at, peer in peers if peer is array or same_bytes(peer, array)), None)
        if twin is None:
            peers.append((twin := self._array_count, array))
            self._array_count += 1
        return Kind(shape, False, twin=twin)

    def first_equal(self, *nodes: Node, group: int) -> int:
        """The place of these numbers among the distinct ones that a group has had."""
        seen = self._groups[group]
        return seen.setdefault(tuple([self._array(node).tobytes() for node in nodes]), len(seen))

    def is_positive(self, node: Node) -> bool:
        return (array := self._array(node)).dtype.kind != "c" and bool((array > 0).all())

    def is_negative(self, node: Node) -> bool:
        return (array := self._array(node)).dtype.kind != "c" and bool((array < 0).all())

    def is_non_negative(self, node: Node) -> bool:
        return (array := self._array(node)).dtype.kind != "c" and bool((array >= 0).all())

    def is_unsigned_index(self, node: Node) -> bool:
        return self.is_non_negative(node) and bool(self._array(node).max() < 2**32)

    def is_no_larger(self, node: Node, length: Node) -> bool:
        return self._array(node).size <= int(self._array(length))

    def has_unique_indices(self, node: Node) -> bool:
        return rewriting.has_unique_indices(self._constant(node))

    def assumption(self, node: Node, name: str) -> object:
        """Whether a matrix is diagonal, a permutation or the like, as PyTensor decides it."""
        return rewriting.assumption_of(self._constant(node), name)

    def _constant(self, node: Node) -> Constant:
        array = self._array(node)
        return TensorType(array.dtype.name, array.shape).make_constant(array)
