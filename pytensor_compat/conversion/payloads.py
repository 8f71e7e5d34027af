"""Payloads for types and for the data of constants."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

import attrs
import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.type import Type
from pytensor.tensor.type import TensorType

from frozen_graph.payload import Payload
from pytensor_compat.conversion.encoding import Encoder
from pytensor_compat.conversion.model import Content

#: The tags that PyTensor's rewrites take as facts, and that can therefore change a value.
HINTS = frozenset(
    {"indestructible", "lower_triangular", "positive", "psd", "symmetric", "upper_triangular"}
)
Hints = tuple[str, ...]


def tags_of(owner: Variable | Apply) -> dict[str, Any]:
    """The live tags of a variable or node."""
    # A Scratchpad's own __getattribute__ is written in Python, and slow.
    return object.__getattribute__(owner.tag, "__dict__")


def hints_of(variable: Variable) -> Hints:
    tags = tags_of(variable)
    if HINTS.isdisjoint(tags):
        return ()
    return tuple(sorted(hint for hint in HINTS if tags.get(hint)))


def intern(encoder: Encoder, content: bytes, make: Callable[[], object]) -> Payload:
    """The payload for encoded content; ``make`` is called only if there is none yet."""
    digest = sha256(content).digest()
    if (known := Payload.find(digest)) is not None:
        return known
    value = Content(make(), tuple(encoder.foreign.values()))
    return Payload(digest, value, encoder.portable, tuple(dict.fromkeys(encoder.graphs)))


class HintedType(NamedTuple):
    type: Type
    hints: Hints

    def __str__(self) -> str:
        return " ".join([*self.hints, str(self.type)])


def _intern_type(type_: Type, hints: Hints) -> Payload:
    encoder = Encoder()
    content = encoder.sequence(b"type", (type_, hints))
    return intern(encoder, content, lambda: HintedType(type_, hints))


@functools.lru_cache(maxsize=1024)
def tensor_type_payload(dtype: str, shape: tuple[int | None, ...], hints: Hints = ()) -> Payload:
    return _intern_type(TensorType(dtype, shape), hints)


def type_payload(type_: Type, hints: Hints = ()) -> Payload:
    if type(type_) is TensorType:
        return tensor_type_payload(type_.dtype, type_.shape, hints)
    return _intern_type(type_, hints)


def type_in(payload: Payload) -> Any:
    """The PyTensor type in a type's payload."""
    return payload.value.thing.type


def hints_in(payload: Payload) -> Hints:
    return payload.value.thing.hints


def op_in(payload: Payload) -> Any:
    """The op in an op's payload: a PyTensor `Op`, or an `OpRecord` if it holds a graph."""
    return payload.value.thing


@attrs.frozen(eq=False, repr=False)
class ArrayData:
    """An array over ``bytes``, which no flag can make writable again."""

    dtype: np.dtype
    shape: tuple[int, ...]
    buffer: bytes

    def array(self) -> np.ndarray:
        return np.frombuffer(self.buffer, self.dtype).reshape(self.shape)

    def __str__(self) -> str:
        return np.array2string(self.array(), threshold=6)


def data_payload(data: Any) -> Payload:
    encoder = Encoder()
    content = encoder.sequence(b"data", (data,))

    def private_copy() -> object:
        if not encoder.portable:
            return data
        if type(data) in (np.ndarray, np.memmap):
            return ArrayData(data.dtype, data.shape, data.tobytes())
        return copy.deepcopy(data)

    return intern(encoder, content, private_copy)


def data_in(payload: Payload) -> Any:
    """A constant's data, in a form through which the payload cannot be changed."""
    thing = payload.value.thing
    if isinstance(thing, ArrayData):
        return thing.array()
    return copy.deepcopy(thing) if payload.portable else thing
