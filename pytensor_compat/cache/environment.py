"""The state of the process that a compile depends on: rewrites, flags and versions."""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from pytensor import config
from pytensor.compile.mode import optdb
from pytensor.graph.rewriting.basic import Rewriter
from pytensor.graph.rewriting.db import RewriteDatabase

from frozen_graph.traversal import postorder
from pytensor_compat.cache.fingerprint import Fingerprint, library_version
from pytensor_compat.conversion.encoding import is_a

#: Flags, by prefix, that change no rewritten graph and no Numba kernel. All others count.
_IRRELEVANT_FLAGS = (
    "DebugMode__", "NanGuardMode__", "base_compiledir", "blas__", "cmodule__", "compile__",
    "compiledir", "exception_verbosity", "gcc_", "generated_src_dir", "mode", "nocleanup",
    "on_unused_input", "profiling__", "traceback__", "unittests__", "unpickle_function",
)  # fmt: skip
# Numba's backend imports these, which a hit never does. Their rewrites match only their own
# ops, and a graph can hold those only once they are imported.
_OPTIONAL = ("pytensor.sparse.rewriting", "pytensor.typed_list.rewriting")
_ALWAYS = ("pytensor", "numpy", "scipy", "frozen_graph", "pytensor_compat")


def flags(uses_c: bool) -> dict[str, Any]:
    names = [name for name in config._config_var_dict if not name.startswith(_IRRELEVANT_FLAGS)]
    values = {name: getattr(config, name) for name in names}
    # Rewrites ask only whether there is a compiler and a BLAS. Finding a BLAS is slow.
    values["cxx"] = bool(values["cxx"]) if uses_c else None
    values["blas__ldflags"] = bool(config.blas__ldflags) if values["cxx"] else None
    return values


def versions(libraries: Iterable[str]) -> dict[str, str]:
    found = {package: library_version(package) for package in sorted({*_ALWAYS, *libraries})}
    return {"python": sys.implementation.cache_tag, **{k: v for k, v in found.items() if v}}


class Rewrites(NamedTuple):
    """Everything registered in ``optdb``: a digest for each name."""

    digests: dict[str, str]
    libraries: frozenset[str]
    portable: bool


class _Leaf(NamedTuple):
    digest: bytes
    libraries: frozenset[str]
    portable: bool
    is_users: bool


_leaves: weakref.WeakKeyDictionary[Any, _Leaf] = weakref.WeakKeyDictionary()
_last: tuple[Any, Rewrites] | None = None


def _leaf(rewriter: Any) -> _Leaf:
    known = _leaves.get(rewriter)
    if known is None or known.is_users:  # A user's rewrite may read a global that has changed.
        fingerprint = Fingerprint()
        digest = fingerprint.digest([rewriter])
        libraries = frozenset(fingerprint.libraries)
        known = _Leaf(digest, libraries, fingerprint.portable, fingerprint.met_user_code)
        _leaves[rewriter] = known
    return known


def _members(database: Any) -> list[Any]:
    if hasattr(database, "db"):
        return [database.db]
    return [member for name in database._names for member in database.__db__[name]]


def _registrations(db: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each member's name, the member, and its tags and place."""
    tags = defaultdict(list)
    for tag, members in db.__db__.items():
        for member in members:
            tags[id(member)].append(tag)
    for name in db._names:
        place = [getattr(db, t, {}).get(name) for t in ("__position__", "__final__", "__cleanup__")]
        for member in db.__db__[name]:
            yield name, member, (sorted(tags[id(member)]), place)


def _defined_in(module: str) -> list[Any]:
    found: Any = vars(sys.modules[module]).values() if module in sys.modules else ()
    found = [value for value in found if is_a(value, Rewriter)]
    return [v for v in found if getattr(getattr(v, "fn", None), "__module__", module) == module]


def rewrites() -> Rewrites:
    """Read the whole database, since inner graphs query it again with tags of their own."""
    global _last
    databases = postorder(
        [optdb], lambda db: [m for m in _members(db) if isinstance(m, RewriteDatabase)]
    )
    tables = [db for db in databases if not hasattr(db, "db")]
    layout = [
        (
            [(tag, *members) for tag, members in db.__db__.items() if members],
            dict(getattr(db, "__position__", {})),
        )
        for db in tables
    ]
    if _last is not None and _last[0] == layout:
        return _last[1]
    optional = {id(v) for name in _OPTIONAL for v in _defined_in(name)}
    digests: dict[str, list[str]] = defaultdict(list)
    leaves = []
    for db in tables:
        for name, member, settings in _registrations(db):
            if id(getattr(member, "node_rewriter", member)) in optional:
                continue
            digest = sha256(repr(settings).encode())
            if not isinstance(member, RewriteDatabase):
                leaves.append(_leaf(member))
                digest.update(leaves[-1].digest)
            digests[name].append(f"{db.name}:{digest.hexdigest()}")
    by_name = {name: " ".join(sorted(digests[name])) for name in sorted(digests)}
    libraries = frozenset().union(*(leaf.libraries for leaf in leaves))
    result = Rewrites(by_name, libraries, all(leaf.portable for leaf in leaves))
    _last = None if any(leaf.is_users for leaf in leaves) else (layout, result)
    return result
