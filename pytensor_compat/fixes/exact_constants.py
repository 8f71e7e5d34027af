"""Constants that are equal only if their bytes are, so that merging never changes a value."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from pytensor.graph.type import Type
from pytensor.scalar.basic import ScalarConstant

Signature = tuple[Type, ArrayLike]


def same_bytes(a: ArrayLike, b: ArrayLike) -> bool:
    """Whether two arrays have one dtype, shape and content. It copies neither."""
    a, b = np.asarray(a), np.asarray(b)
    if a.dtype != b.dtype or a.shape != b.shape:
        return False
    if a.size < 64 or a.dtype.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    bits = f"u{a.dtype.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())


def same_signature(self: Signature, other: object) -> bool:
    if type(other) is not type(self):
        return False
    return self[0] == other[0] and same_bytes(self[1], other[1])


class _ScalarSignature(Signature):
    __eq__ = same_signature

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self[0], np.asarray(self[1]).tobytes()))

    def __reduce__(self) -> tuple[object, ...]:
        # The C cache stores signatures, and processes without this package read them.
        return tuple, (tuple(self),)


def scalar_merge_signature(self: ScalarConstant) -> _ScalarSignature:
    """For the line whose scalar constants compare as a plain ``(type, data)``."""
    return _ScalarSignature((self.type, self.data))
