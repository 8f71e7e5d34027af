"""A digest of users' code and of all that it can read."""

from __future__ import annotations

import functools
import logging
import pickle
import sys
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import FromFunctionNodeRewriter

from pytensor_compat.conversion.encoding import Encoder, is_a
from pytensor_compat.conversion.op_state import NEVER_IDENTITY, attributes_of
from pytensor_compat.conversion.provenance import (
    Token,
    code_digest,
    is_installed,
    is_library,
    package_of,
)

_CLASS_MACHINERY = frozenset(
    """__abstractmethods__ __annotations__ __dataclass_fields__ __dataclass_params__ __dict__
    __doc__ __firstlineno__ __module__ __orig_bases__ __parameters__ __slotnames__ __weakref__
    _abc_impl""".split()
)
# What PyTensor's rewriters count and time as they run, and indexes that repeat their members.
_REWRITER_STATISTICS = frozenset(
    """applied_true node_created node_tracker pre_profile process_count time_rewrites
    tracker""".split()
)
#: Libraries whose objects are no more than their attributes.
_TRANSPARENT = frozenset({"argparse", "collections", "pymc", "pytensor", "unification"})
_HEAP_TYPE = 1 << 9


class UnkeyableError(Exception):
    """Something that a compile depends on has no digest, so the compile cannot be remembered."""


def _names_read(code: CodeType) -> set[str]:
    nested = [_names_read(c) for c in code.co_consts if isinstance(c, CodeType)]
    return set(code.co_names).union(*nested)


def _cells(function: FunctionType) -> list[Any]:
    found = []
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:
            found.append(None)
    return found


class Fingerprint(Encoder):
    """Encodes code by what it does, and objects by their state, where `Encoder` names them.

    A library's code is left to its version, which ``libraries`` collects.
    """

    def __init__(self) -> None:
        super().__init__()
        self.libraries: set[str] = set()
        self.met_user_code = False
        self._visited: dict[int, tuple[int, Any]] = {}

    def digest(self, things: Iterable[Any]) -> bytes:
        try:
            return sha256(self.sequence(b"", things)).digest()
        except RecursionError:
            raise UnkeyableError("some user code reads a structure that is too deep") from None

    def _again(self, thing: Any) -> bytes | None:
        if id(thing) in self._visited:
            return b"again %d" % self._visited[id(thing)][0]
        self._visited[id(thing)] = len(self._visited), thing
        return None

    def named(self, thing: Any) -> bytes:
        name = f"{package_of(thing)}:{getattr(thing, '__qualname__', '')}".encode()
        if is_library(package := package_of(thing)):
            self.libraries.add(package)
            cells = _cells(thing) if isinstance(thing, FunctionType) else None
            name += str(getattr(thing, "__module__", "")).encode()
            return name if not cells else self._again(thing) or self.sequence(name, cells)
        self.met_user_code = True
        if again := self._again(thing):
            return again
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, type):
            members = {k: v for k, v in vars(thing).items() if k not in _CLASS_MACHINERY}
            return self.sequence(b"class", (thing.__bases__, sorted(members.items())))
        raise UnkeyableError(f"{name.decode()} is compiled code from a package with no version")

    def _function(self, function: FunctionType) -> bytes:
        names = sorted(_names_read(function.__code__))
        scope = function.__globals__
        read = [(n, scope[n] if n in scope else sys.modules.get(n)) for n in names]
        parts: list[Any] = [
            code_digest(function.__code__),
            function.__defaults__,
            function.__kwdefaults__,
        ]
        for name, value in [*read, *enumerate(_cells(function))]:
            parts += (name, self._members(value, names, set()))
        return self.sequence(b"function", [*parts, vars(function)])

    def _members(self, value: Any, names: list[str], seen: set[str]) -> Any:
        """Of a user's module, only the attributes that the code names."""
        if not isinstance(value, ModuleType) or is_library(value.__name__.partition(".")[0]):
            return value
        if value.__name__ in seen:
            return None
        seen.add(value.__name__)
        return [(n, self._members(vars(value)[n], names, seen)) for n in names if n in vars(value)]

    def op(self, op: Op) -> bytes:
        return self._again(op) or super().op(op)

    def payload(self, payload: Any) -> bytes:
        # A payload's digest only names the code and the objects that it depends on.
        self.portable &= payload.portable
        return self.sequence(b"payload " + payload.digest, payload.value.foreign)

    def opaque(self, thing: Any) -> bytes:
        if isinstance(thing, Token):
            inner = thing.thing
            if not is_a(inner, Op):
                return self.encode(inner)
            state = {k: v for k, v in attributes_of(inner).items() if k not in NEVER_IDENTITY}
            return self._again(thing) or self.sequence(b"op", (type(inner), sorted(state.items())))
        if isinstance(thing, ModuleType):
            self.libraries.add(thing.__name__.partition(".")[0])
            if is_library(thing.__name__.partition(".")[0]):
                return f"module {thing.__name__}".encode()
            raise UnkeyableError(f"some user code holds the whole module {thing.__name__}")
        if isinstance(thing, property):
            return self.sequence(b"property", (thing.fget, thing.fset))
        if isinstance(thing, MemberDescriptorType | logging.Logger):
            return b"no effect on a value"
        if (wrapped := getattr(type(thing), "__get__", None) and _wrapped(thing)) is not None:
            return self.sequence(b"wrapper", (type(thing), wrapped))
        return self._again(thing) or self._by_state(thing)

    def _by_state(self, thing: Any) -> bytes:
        cls = type(thing)
        package = package_of(cls)
        if package == "etuples":
            return self.sequence(b"pattern", thing)
        if cls is FromFunctionNodeRewriter and is_library(package_of(thing.fn)):
            return self.encode(thing.fn)  # Nearly all of PyTensor's own are of this kind.
        is_python = all(base.__flags__ & _HEAP_TYPE for base in cls.__mro__[:-1])
        if (is_python and (package in _TRANSPARENT or not is_library(package))) or (
            cls is SimpleNamespace
        ):
            skipped = _REWRITER_STATISTICS if package == "pytensor" else ()
            state = [(k, v) for k, v in attributes_of(thing).items() if k not in skipped]
            return self.sequence(b"object", (cls, state))
        try:
            # Equal things may pickle differently, which costs a miss. Unequal ones never alike.
            return sha256(pickle.dumps(thing)).digest() + self.named(type(thing))
        except Exception as error:
            kind = type(thing).__name__
            raise UnkeyableError(
                f"some user code reads a {kind}, whose state is unknown"
            ) from error


def _wrapped(thing: Any) -> Any:
    """The function inside a staticmethod, a cache or a Numba dispatcher."""
    for name in ("py_func", "__wrapped__", "func"):
        if (found := getattr(thing, name, None)) is not None:
            return found
    return None


@functools.cache
def library_version(package: str) -> str:
    """A release's version; for a checkout, a digest of its source."""
    if package in sys.stdlib_module_names or package not in sys.modules:
        return ""
    module = sys.modules[package]
    if is_installed(package):
        return module.__version__
    digest = sha256()
    for file in sorted(Path(module.__file__ or "").parent.rglob("*.py")):
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
