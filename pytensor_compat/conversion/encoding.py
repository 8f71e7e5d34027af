"""Canonical bytes for the values that ops, types and constants are made of.

PyTensor's ``==`` and ``signature()`` take ``0.0`` for ``-0.0``, ``hash()`` differs between
processes, and pickles differ for equal values: none of them can name a graph.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import struct
from collections.abc import Callable, Iterable, Mapping, Set
from hashlib import sha256
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
from pytensor.compile.mode import Mode, optdb
from pytensor.graph.basic import Constant
from pytensor.graph.null_type import NullType
from pytensor.graph.op import Op
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.type import Type
from pytensor.link.basic import Linker
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.payload import Payload
from pytensor_compat.conversion.dispatch import describe
from pytensor_compat.conversion.op_state import attributes_of
from pytensor_compat.conversion.provenance import package_of, public_name, token_for
from pytensor_compat.upstream.attributes import LINKER_STATE, rewrites_of

_SELF_DESCRIBING = frozenset({type(None), bool, int, str, bytes, type(Ellipsis), range})
Rule = Callable[["Encoder", Any], bytes]


def array_digest(array: np.ndarray) -> bytes:
    # Bytes, not ==: 0.0 and -0.0 are equal, yet arctan2 tells them apart.
    digest = sha256(f"{array.dtype.descr}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.digest()


class Encoder:
    """Encodes values, and notes what the result depends on.

    Attributes
    ----------
    portable
        False once some value had to be named by a token.
    foreign
        The tokens, and the classes and functions from outside PyTensor, that were met.
    graphs
        The frozen graphs that were met.
    """

    def __init__(self) -> None:
        self.portable = True
        self.foreign: dict[int, Any] = {}
        self.graphs: list[FrozenFunctionGraph] = []

    def encode(self, value: object) -> bytes:
        kind: type = type(value)
        if kind in _SELF_DESCRIBING:
            return repr(value).encode(errors="backslashreplace")
        return _rule_for(kind)(self, value)

    def parts(self, value: object, *state: object) -> bytes:
        """Encode an object as its class and its state."""
        return self.sequence(b"object", (type(value), *state))

    def sequence(self, label: bytes, items: Iterable[object]) -> bytes:
        parts = [self.encode(item) for item in items]
        return label + b"(%b)" % b"".join([b"%d:%b" % (len(part), part) for part in parts])

    def unordered(self, label: bytes, items: Iterable[object]) -> bytes:
        parts = sorted([self.encode(item) for item in items])
        return label + b"(%b)" % b"".join([b"%d:%b" % (len(part), part) for part in parts])

    def named(self, thing: object) -> bytes:
        if (name := public_name(thing)) is None:
            return self.opaque(thing)
        if package_of(thing) != "pytensor":
            self.foreign[id(thing)] = thing
        return b"name " + name

    def opaque(self, thing: object) -> bytes:
        """Name a value that has no canonical form by its identity."""
        token = token_for(thing)
        self.portable = False
        self.foreign[id(token)] = token
        return b"token " + token.name

    def op(self, op: Op) -> bytes:
        return self.payload(describe(op).payload)

    def payload(self, payload: Payload) -> bytes:
        self.absorb(payload)
        self.graphs += payload.graphs
        return b"payload " + payload.digest

    def graph(self, graph: FrozenFunctionGraph) -> bytes:
        self.graphs.append(graph)
        return self.unlisted_graph(graph)

    def unlisted_graph(self, graph: FrozenFunctionGraph) -> bytes:
        """Encode a graph that the value depends on, but does not run."""
        for payload in graph.payloads:
            self.absorb(payload)
        return b"graph " + graph.digest.encode()

    def absorb(self, payload: Payload) -> None:
        self.portable &= payload.portable
        for thing in payload.value.foreign:
            self.foreign[id(thing)] = thing


def is_a(value: object, *classes: type) -> bool:
    """``isinstance`` by inheritance alone.

    For an abstract class such as Op, the real one asks each of hundreds of subclasses the
    first time that it meets a type.
    """
    return not set(classes).isdisjoint(type(value).__mro__)


def is_sparse(value: object) -> bool:
    """``scipy.sparse.issparse``, without the import, which every refit would wait for."""
    return type(value).__module__.startswith("scipy.sparse") and hasattr(value, "toarray")


def _array(encoder: Encoder, array: np.ndarray | np.generic) -> bytes:
    if array.dtype.hasobject:
        return encoder.opaque(array)
    return (b"array" if isinstance(array, np.ndarray) else b"scalar") + array_digest(
        np.asarray(array)
    )


def _number(encoder: Encoder, number: complex) -> bytes:
    return encoder.parts(number, struct.pack("<dd", number.real, number.imag))


def _ufunc(encoder: Encoder, ufunc: np.ufunc) -> bytes:
    made_by_hand = "(vectorized)" in ufunc.__name__
    return encoder.opaque(ufunc) if made_by_hand else f"ufunc {ufunc.__name__}".encode()


def _mode(encoder: Encoder, mode: Mode) -> bytes:
    database = None if mode.optdb is optdb else mode.optdb  # type: ignore[has-type]
    extra = {} if type(mode) is Mode else vars(mode)
    return encoder.parts(mode, mode.linker, rewrites_of(mode), database, extra)


def _query(encoder: Encoder, query: RewriteDatabaseQuery) -> bytes:
    tags = [sorted(own) for own in (query.include, query.require, query.exclude)]
    return encoder.parts(query, tags, query.subquery, query.position_cutoff, query.extra_rewrites)


def _attributes(*skipped: str) -> Rule:
    return lambda e, value: e.parts(
        value, {k: v for k, v in attributes_of(value).items() if k not in skipped}
    )


def _other(encoder: Encoder, value: Any) -> bytes:
    if isinstance(value, Mapping):
        return encoder.unordered(b"map", value.items())
    if isinstance(value, Set):
        return encoder.unordered(b"set", value)
    if dataclasses.is_dataclass(value):
        return encoder.parts(
            value, {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        )
    if is_sparse(value) and value.format in ("csr", "csc"):
        return encoder.parts(value, value.shape, value.data, value.indices, value.indptr)
    if type(value).__module__ == "pytensor.scalar.basic":  # specific_out and its kin
        return encoder.parts(value, vars(value))
    return encoder.opaque(value)


#: A value is encoded by the rule of the nearest of its base classes.
_RULES: dict[type, Rule] = {
    **dict.fromkeys((type, FunctionType, BuiltinFunctionType), lambda e, thing: e.named(thing)),
    **dict.fromkeys((list, tuple), lambda e, items: e.sequence(b"seq", items)),
    **dict.fromkeys((float, complex), _number),
    **dict.fromkeys((np.ndarray, np.generic), _array),
    slice: lambda e, s: e.parts(s, s.start, s.stop, s.step),
    enum.Enum: lambda e, member: e.parts(member, member.name),
    functools.partial: lambda e, f: e.parts(f, f.func, f.args, f.keywords),
    MethodType: lambda e, method: e.sequence(b"method", (method.__func__, method.__self__)),
    np.dtype: lambda e, dtype: f"dtype {dtype.descr}".encode(),
    np.ma.MaskedArray: lambda e, array: e.parts(array, array.data, array.mask),
    np.random.Generator: lambda e, rng: e.sequence(b"generator", [rng.bit_generator.state]),
    np.ufunc: _ufunc,
    Payload: lambda e, payload: e.payload(payload),
    FrozenFunctionGraph: lambda e, graph: e.graph(graph),
    Op: lambda e, op: e.op(op),
    Type: _attributes("name"),
    TensorType: lambda e, t: (
        f"tensor {t.dtype}{t.shape}".encode() if type(t) is TensorType else _RULES[Type](e, t)
    ),
    NullType: lambda e, null: e.parts(null),
    Constant: lambda e, constant: e.sequence(b"constant", (constant.type, constant.data)),
    Mode: _mode,
    Linker: _attributes(*LINKER_STATE),
    RewriteDatabaseQuery: _query,
}


@functools.lru_cache(maxsize=512)
def _rule_for(cls: type) -> Rule:
    return next((_RULES[base] for base in cls.__mro__ if base in _RULES), _other)
