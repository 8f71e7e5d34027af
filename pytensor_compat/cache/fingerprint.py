"""A digest of a rewriter or a mode: of the released code that it names, and of its settings."""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Iterable
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

from pytensor.graph.rewriting.basic import FromFunctionNodeRewriter

from frozen_graph.payload import Payload
from pytensor_compat.conversion.encoding import Encoder
from pytensor_compat.conversion.op_state import attributes_of
from pytensor_compat.conversion.provenance import Token, is_installed, is_released, package_of

# What PyTensor's rewriters count and time as they run, and indexes that repeat their members.
_STATISTICS = frozenset(
    "applied_true node_created node_tracker pre_profile process_count time_rewrites tracker".split()
)
#: Libraries whose objects are no more than their attributes.
_TRANSPARENT = frozenset({"pymc", "pytensor", "pytensor_compat", "unification"})


class UnkeyableError(Exception):
    pass


class Fingerprint(Encoder):
    """Encodes objects by their state, where `Encoder` takes their identity.

    Code is left to its package's version, and ``libraries`` collects the packages.
    """

    def __init__(self) -> None:
        super().__init__()
        self.libraries: set[str] = set()
        self._visited: dict[int, tuple[int, object]] = {}

    def digest(self, things: Iterable[object]) -> bytes:
        return sha256(self.sequence(b"", things)).digest()

    def _again(self, thing: object) -> bytes | None:
        if id(thing) in self._visited:
            return b"again %d" % self._visited[id(thing)][0]
        self._visited[id(thing)] = len(self._visited), thing
        return None

    def named(self, thing: Any) -> bytes:
        name = f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', '')}"
        if not is_released(thing):
            raise UnkeyableError(f"{name} is your own code, which runs on every compile")
        self.libraries.add(package_of(thing))
        if not isinstance(thing, FunctionType) or not thing.__closure__:
            return name.encode()
        cells = [cell.cell_contents for cell in thing.__closure__]
        return self._again(thing) or self.sequence(name.encode(), cells)

    def payload(self, payload: Payload) -> bytes:
        # A payload's digest only names the code and the objects that it depends on.
        self.portable &= payload.portable
        return self.sequence(b"payload " + payload.digest, payload.value.foreign)

    def opaque(self, thing: Any) -> bytes:
        cls = type(thing)
        if cls is Token:
            return self.encode(type(thing.thing))
        if cls is FromFunctionNodeRewriter:
            return self.encode(thing.fn)  # Nearly all of PyTensor's own are of this kind.
        if cls is logging.Logger:
            return b"no effect on a value"
        if package_of(cls) == "etuples":
            return self.sequence(b"pattern", thing)
        if is_released(cls) and package_of(cls) not in _TRANSPARENT:
            raise UnkeyableError(f"the state of a {cls.__name__} is unknown")
        state = [(k, v) for k, v in attributes_of(thing).items() if k not in _STATISTICS]
        return self._again(thing) or self.sequence(b"object", (cls, state))


@functools.cache
def library_version(package: str) -> str:
    """A release's version; for a checkout, a digest of its source."""
    if package in sys.stdlib_module_names:
        return ""
    module = import_module(package)
    if is_installed(package):
        return module.__version__
    digest = sha256()
    for file in sorted(Path(module.__file__ or "").parent.rglob("*.py")):
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
