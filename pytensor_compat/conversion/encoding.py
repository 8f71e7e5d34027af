"""Canonical bytes for the values that ops, types and constants are made of.

PyTensor's ``==`` and ``signature()`` take ``0.0`` for ``-0.0``, ``hash()`` differs between
processes, and pickles differ for equal values: none of them can name a graph.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import struct
from collections.abc import Iterable, Mapping, Set
from hashlib import sha256
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
import scipy.sparse
from pytensor.compile.mode import Mode, optdb
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.null_type import NullType
from pytensor.graph.op import Op
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.type import Type
from pytensor.link.basic import Linker
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.payload import Payload
from pytensor_compat.conversion.provenance import package_of, public_name, token_for

_SELF_DESCRIBING = frozenset({type(None), bool, int, str, bytes, type(Ellipsis), range})
_LINKER_RUN_STATE = frozenset({"fgraph", "profile", "no_recycling", "updated_vars", "_scheduler"})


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

    def encode(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _SELF_DESCRIBING:
            return repr(value).encode(errors="backslashreplace")
        if kind is tuple or kind is list:
            return self.sequence(b"seq", value)
        if kind is TensorType:
            return f"tensor {value.dtype}{value.shape}".encode()
        if kind is float or kind is complex:
            return kind.__name__.encode() + struct.pack("<dd", value.real, value.imag)
        if isinstance(value, Op):
            return self.op(value)
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            return self.named(value)
        return self._encode_rare(value)

    def _encode_rare(self, value: Any) -> bytes:
        match value:
            case np.ndarray() | np.generic() if not value.dtype.hasobject:
                if isinstance(value, np.ma.MaskedArray):
                    return self.sequence(b"masked", (value.data, value.mask))
                return (b"array" if isinstance(value, np.ndarray) else b"scalar") + array_digest(
                    np.asarray(value)
                )
            case Payload():
                return self.payload(value)
            case FrozenFunctionGraph():
                return self.graph(value)
            case Mapping():
                return self.unordered(b"map", value.items())
            case Set():
                return self.unordered(b"set", value)
            case slice():
                return self.sequence(b"slice", (value.start, value.stop, value.step))
            case np.dtype():
                return f"dtype {value.descr}".encode()
            case np.ufunc() if "(vectorized)" not in value.__name__:
                return f"ufunc {value.__name__}".encode()
            case enum.Enum():
                return self.sequence(b"enum", (type(value), value.name))
            case tuple():
                return self.sequence(b"namedtuple", (type(value), *value))
            case MethodType():
                return self.sequence(b"method", (value.__func__, value.__self__))
            case functools.partial():
                return self.sequence(b"partial", (value.func, value.args, value.keywords))
            case np.random.Generator():
                return self.sequence(b"generator", (value.bit_generator.state,))
            case _ if scipy.sparse.issparse(value) and value.format in ("csr", "csc"):
                parts = (value.shape, value.data, value.indices, value.indptr)
                return self.sequence(b"sparse", (type(value), *parts))
        return self._encode_object(value)

    def _encode_object(self, value: Any) -> bytes:
        state: Any
        match value:
            case NullType():
                state = None
            case Type():
                state = {k: v for k, v in vars(value).items() if k != "name"}
            case Constant():
                state = (value.type, value.data)
            case Variable():
                return self.opaque(value)
            case Mode():
                database = None if value.optdb is optdb else value.optdb
                extra = {} if type(value) is Mode else vars(value)
                state = (value.linker, value._optimizer, database, extra)
            case Linker():
                state = {k: v for k, v in vars(value).items() if k not in _LINKER_RUN_STATE}
            case RewriteDatabaseQuery():
                tags = [sorted(t) for t in (value.include, value.require, value.exclude)]
                state = (tags, value.subquery, value.position_cutoff, value.extra_rewrites)
            case _ if dataclasses.is_dataclass(value):
                state = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
            case _ if type(value).__module__ == "pytensor.scalar.basic":
                state = vars(value)  # specific_out and its kin
            case _:
                return self.opaque(value)
        return self.sequence(b"object", (type(value), state))

    def sequence(self, label: bytes, items: Iterable[Any]) -> bytes:
        parts = [self.encode(item) for item in items]
        return label + b"(%b)" % b"".join([b"%d:%b" % (len(part), part) for part in parts])

    def unordered(self, label: bytes, items: Iterable[Any]) -> bytes:
        parts = sorted([self.encode(item) for item in items])
        return label + b"(%b)" % b"".join([b"%d:%b" % (len(part), part) for part in parts])

    def named(self, thing: Any) -> bytes:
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
        from pytensor_compat.conversion.describing import describe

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
