"""The releases that the tests run on."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from importlib import import_module

#: The newest release of each library that is tested.
NEWEST = {"pytensor": "3.4.1", "numba": "0.68.1", "pymc": "6.5.0", "nutpie": "0.16.11"}
#: The oldest releases that machine code can be made with. ``pyproject.toml`` has them too.
OLDEST = {"numba": "0.62", "llvmlite": "0.45"}


def loaded() -> dict[str, str]:
    """The version of each of those libraries that this process has imported."""
    return {library: _version(library) for library in NEWEST if sys.modules.get(library)}


def _version(library: str) -> str:
    return str(getattr(sys.modules[library], "__version__", "") or _recorded(library) or "unknown")


def _recorded(library: str) -> str | None:
    """The version in a library's metadata. A checkout or a frozen application has none."""
    from importlib import metadata  # Slow to import.

    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def installed(library: str) -> str:
    """A library's version. It is imported only if nothing else tells."""
    return _recorded(library) or str(import_module(library).__version__)


def _minor(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version.partition("+")[0])[:2]]


def require_oldest(found: Mapping[str, str]) -> None:
    """Raise if one of these libraries is too old to make machine code with."""
    for name, oldest in OLDEST.items():
        if _minor(found[name]) < _minor(oldest):
            raise ImportError(f"it needs {name} {oldest} or later, and this is {found[name]}")


def untested() -> list[str]:
    """A sentence for each imported library whose minor release is newer than any tested."""
    return [
        f"{name} {version} is newer than {NEWEST[name]}, the last that frozen-graph is tested with"
        for name, version in loaded().items()
        if _minor(version) > _minor(NEWEST[name])
    ]
