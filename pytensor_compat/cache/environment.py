"""The state of the process that a compile depends on: flags and versions."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from hashlib import sha256
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from pytensor import config

from pytensor_compat.conversion.provenance import is_installed
from pytensor_compat.upstream import passes as upstream

#: Flags, by prefix, that change no rewritten graph and no Numba kernel. All others count.
_IRRELEVANT_FLAGS = (
    "DebugMode__", "NanGuardMode__", "base_compiledir", "blas__", "cmodule__", "compile__",
    "compiledir", "cxx", "exception_verbosity", "gcc_", "generated_src_dir", "mode", "nocleanup",
    "on_unused_input", "profiling__", "traceback__", "unittests__", "unpickle_function",
)  # fmt: skip
_OURS = ("frozen_graph", "pytensor_compat")
_ALWAYS = ("pytensor", "numpy", "scipy", *_OURS)


def flags() -> dict[str, object]:
    names = [name for name in upstream.flag_names() if not name.startswith(_IRRELEVANT_FLAGS)]
    return {name: getattr(config, name) for name in names}


def with_flags(wanted: Mapping[str, object]) -> AbstractContextManager[object]:
    """Put back earlier flags for a block. Only those that differ are set."""
    changed = {name: value for name, value in wanted.items() if getattr(config, name) != value}
    return config.change_flags(**changed)


def versions(libraries: Iterable[str]) -> dict[str, str]:
    found = {package: library_version(package) for package in sorted({*_ALWAYS, *libraries})}
    return {"python": EXTENSION_SUFFIXES[0], **{k: v for k, v in found.items() if v}}


@functools.cache
def library_version(package: str) -> str:
    """A release's version; for a checkout, and always for our own code, a digest of its source."""
    if package in sys.stdlib_module_names:
        return ""
    module = import_module(package)
    if is_installed(package) and package not in _OURS:
        return module.__version__
    digest = sha256()
    for file in sorted(Path(module.__file__ or "").parent.rglob("*.py")):
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
