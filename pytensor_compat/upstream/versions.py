"""The releases that the tests run on."""

from __future__ import annotations

import re
import sys

#: The newest release of each library that is tested.
NEWEST = {"pytensor": "3.4.1", "numba": "0.68.1", "pymc": "6.5.0", "nutpie": "0.16.11"}


def loaded() -> dict[str, str]:
    """The version of each of those libraries that this process has imported."""
    return {library: _version(library) for library in NEWEST if sys.modules.get(library)}


def _version(library: str) -> str:
    if version := getattr(sys.modules[library], "__version__", None):
        return str(version)
    from importlib import metadata  # Slow to import. The library is only half imported.

    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "unknown"


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version.partition("+")[0])[:3]]


def untested() -> list[str]:
    """A sentence for each imported library that is newer than any tested release."""
    return [
        f"{name} {version} is newer than {NEWEST[name]}, the last that frozen-graph is tested with"
        for name, version in loaded().items()
        if _numbers(version) > _numbers(NEWEST[name])
    ]
