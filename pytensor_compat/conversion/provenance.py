"""Where a class or function comes from, and so by what name other processes know it."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType

from frozen_graph.payload import Payload
from pytensor_compat.locks import Lock

#: Packages that count as libraries even when they run from a checkout.
_ALWAYS_LIBRARIES = frozenset({"pytensor", "pymc", "frozen_graph", "pytensor_compat"})


def package_of(thing: object) -> str:
    """The top-level package that defines a class or function."""
    # A function's __module__ may have been copied from the one that it wraps.
    module = thing.__globals__.get("__name__") if isinstance(thing, FunctionType) else None
    return str(module or getattr(thing, "__module__", None) or "").partition(".")[0]


def is_installed(package: str) -> bool:
    """Whether a package is a release, so that its version stands for its code."""
    module = sys.modules.get(package)
    folders = Path(getattr(module, "__file__", None) or "").parts
    in_site = "site-packages" in folders or "dist-packages" in folders
    return in_site and isinstance(getattr(module, "__version__", None), str)


@functools.cache
def is_library(package: str) -> bool:
    """Whether a package's code can be left out of a key, in favour of its version."""
    return (
        package in _ALWAYS_LIBRARIES or package in sys.stdlib_module_names or is_installed(package)
    )


def is_released(code: object) -> bool:
    """Whether a class or function belongs to a package whose version stands for its code."""
    return not isinstance(code, Token) and is_library(package_of(code))


def is_users(payload: Payload) -> bool:
    """Whether an op, type or value depends, at any depth, on what no version stands for."""
    return not all(map(is_released, payload.value.foreign))


def code_digest(code: CodeType) -> bytes:
    """A digest of what a function does, whatever its file and line."""
    digest = sha256(code.co_code)
    shape = (code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_exceptiontable)
    digest.update(repr((shape, code.co_names, code.co_varnames, code.co_freevars)).encode())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            digest.update(code_digest(constant))
        elif isinstance(constant, frozenset):
            digest.update(repr(sorted(map(repr, constant))).encode())
        else:
            digest.update(repr((constant,)).encode())
    return digest.digest()


def _own_code(thing: object) -> bytes:
    members = [thing]
    if isinstance(thing, type):
        bases = [base for base in thing.__mro__ if not is_library(package_of(base))]
        members = [member for base in bases for member in vars(base).values()]
    codes = [getattr(getattr(m, "__func__", m), "__code__", None) for m in members]
    return sha256(b"".join(code_digest(c) for c in codes if isinstance(c, CodeType))).digest()


class _Names:
    """The names that are given out. No two live objects may have the same one."""

    def __init__(self) -> None:
        self.in_libraries: dict[object, bytes] = {}
        self.claimed = weakref.WeakValueDictionary[bytes, object]()
        self.tokens = weakref.WeakValueDictionary[int, "Token"]()
        self.lock = Lock()


_names = _Names()


def public_name(thing: object) -> bytes | None:
    """The name by which any process can import a class or function, or None."""
    if (known := _names.in_libraries.get(thing)) is not None:
        return known
    module = getattr(thing, "__module__", None) or ""
    qualname = getattr(thing, "__qualname__", "")
    found: object = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, part, None)
    if found is not thing:
        return None
    name = f"{module.replace('__mp_main__', '__main__')}:{qualname}".encode()
    if is_library(package_of(thing)):
        _names.in_libraries[thing] = name
        return name
    # A notebook redefines a name at will. Two live definitions must never share it.
    name += _own_code(thing)
    return name if _names.claimed.setdefault(name, thing) is thing else None


class Token:
    """A random name for an object that has no canonical form. It keeps the object alive."""

    __slots__ = ("__weakref__", "name", "thing")

    def __init__(self, thing: object, name: bytes) -> None:
        self.thing = thing
        self.name = name

    def __reduce__(self) -> tuple[object, ...]:
        return token_for, (self.thing, self.name)


def token_for(thing: object, name: bytes | None = None) -> Token:
    """The one token of an object. An unpickled copy keeps the original's ``name``."""
    token = Token(thing, name or os.urandom(16))
    with _names.lock:
        return _names.tokens.setdefault(id(thing), token)
