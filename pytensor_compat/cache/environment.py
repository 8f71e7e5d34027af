"""The state of the process that a compile depends on: rewrites, flags and versions."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any, NamedTuple

from pytensor import config
from pytensor.compile.mode import optdb
from pytensor.graph.rewriting.basic import NodeRewriter, Rewriter
from pytensor.graph.rewriting.db import RewriteDatabase

from frozen_graph.traversal import postorder
from pytensor_compat.cache.fingerprint import Fingerprint, UnkeyableError, library_version
from pytensor_compat.conversion.encoding import is_a
from pytensor_compat.conversion.provenance import is_released
from pytensor_compat.upstream import rewriting as upstream

#: Flags, by prefix, that change no rewritten graph and no Numba kernel. All others count.
_IRRELEVANT_FLAGS = (
    "DebugMode__", "NanGuardMode__", "base_compiledir", "blas__", "cmodule__", "compile__",
    "compiledir", "cxx", "exception_verbosity", "gcc_", "generated_src_dir", "mode", "nocleanup",
    "on_unused_input", "profiling__", "traceback__", "unittests__", "unpickle_function",
)  # fmt: skip
# Numba's backend imports these, which a hit never does. Their rewrites match only their own
# ops, and a graph can hold those only once they are imported.
_OPTIONAL = ("pytensor.sparse.rewriting", "pytensor.typed_list.rewriting")
_ALWAYS = ("pytensor", "numpy", "scipy", "frozen_graph", "pytensor_compat")


def flags(uses_c: bool = False) -> dict[str, Any]:
    names = [name for name in upstream.flag_names() if not name.startswith(_IRRELEVANT_FLAGS)]
    return {name: getattr(config, name) for name in names}


def with_flags(wanted: Mapping[str, object]) -> AbstractContextManager[object]:
    """Put back earlier flags for a block. Only those that differ are set."""
    changed = {name: value for name, value in wanted.items() if getattr(config, name) != value}
    return config.change_flags(**changed)


def versions(libraries: Iterable[str]) -> dict[str, str]:
    found = {package: library_version(package) for package in sorted({*_ALWAYS, *libraries})}
    return {"python": EXTENSION_SUFFIXES[0], **{k: v for k, v in found.items() if v}}


class Rewrites(NamedTuple):
    """Everything registered in ``optdb``: a digest for each name.

    ``users`` lists the user's own rewrites, each with whether it looks only at their own ops.
    """

    digests: dict[str, str]
    libraries: frozenset[str]
    portable: bool
    users: dict[str, bool]


def _is_for_users_ops(rewriter: Any) -> bool:
    inner = getattr(rewriter, "node_rewriter", rewriter)
    tracked = inner.tracks() if isinstance(inner, NodeRewriter) else None
    classes = [op if isinstance(op, type) else type(op) for op in tracked or ()]
    return bool(classes) and not any(map(is_released, classes))


def _defined_in(module: str) -> list[Rewriter]:
    found = list(vars(sys.modules[module]).values()) if module in sys.modules else []
    found = [value for value in found if is_a(value, Rewriter)]
    return [v for v in found if getattr(getattr(v, "fn", None), "__module__", module) == module]


def _databases_in(database: RewriteDatabase) -> list[RewriteDatabase]:
    if hasattr(database, "db"):
        return [database.db]
    members = {id(member): member for _, own in upstream.tagged(database) for member in own}
    return [member for member in members.values() if isinstance(member, RewriteDatabase)]


def _read(tables: Sequence[RewriteDatabase]) -> Rewrites:
    optional = {id(v) for name in _OPTIONAL for v in _defined_in(name)}
    digests: dict[str, list[str]] = defaultdict(list)
    leaves: dict[int, bytes] = {}
    libraries: set[str] = set()
    portable, users = True, {}
    for table in tables:
        for name, member, settings in upstream.registrations(table):
            if id(getattr(member, "node_rewriter", member)) in optional:
                continue
            if id(member) not in leaves and not isinstance(member, RewriteDatabase):
                try:
                    leaves[id(member)] = (fingerprint := Fingerprint()).digest([member])
                except UnkeyableError:
                    users[name] = _is_for_users_ops(member)
                    continue
                libraries |= fingerprint.libraries
                portable &= fingerprint.portable
            digest = sha256(repr(settings).encode() + leaves.get(id(member), b""))
            digests[name].append(f"{table.name}:{digest.hexdigest()[:32]}")
    by_name = {name: " ".join(sorted(digests[name])) for name in sorted(digests)}
    return Rewrites(by_name, frozenset(libraries), portable, users)


class _Registry:
    """The last reading of ``optdb``, which holds for as long as its tables stay as they are."""

    def __init__(self) -> None:
        self._last: tuple[list[RewriteDatabase], object, Rewrites] | None = None

    @staticmethod
    def _layout(tables: Sequence[RewriteDatabase]) -> object:
        return [(upstream.tagged(table), upstream.positions(table)) for table in tables]

    def rewrites(self) -> Rewrites:
        """Read the whole database, since inner graphs query it again with tags of their own."""
        if (last := self._last) is None or self._layout(last[0]) != last[1]:
            root: RewriteDatabase = optdb
            tables = [db for db in postorder([root], _databases_in) if not hasattr(db, "db")]
            last = self._last = tables, self._layout(tables), _read(tables)
        return last[2]


rewrites = _Registry().rewrites
