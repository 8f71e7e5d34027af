"""How nutpie's sampler calls a model: its status codes, and its record of shared data."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np

_TESTED = "0.16."
FINE, WRONG_SIZE = 0, -1
LOGP_RAISED, GRADIENT_NOT_FINITE, LOGP_NOT_FINITE = 1, 3, 4
EXPANSION_RAISED = -2


def is_tested() -> None:
    """The protocol is written down nowhere, so only a release can vouch for it."""
    version = getattr(sys.modules.get("nutpie"), "__version__", None)
    if version is None:  # It is half imported.
        from importlib import metadata

        version = metadata.version("nutpie")
    if not version.startswith(_TESTED):
        raise NotImplementedError(f"the callbacks are written for nutpie {_TESTED}x")


class Offsets(NamedTuple):
    """Where the record has one shared array's address, size and shape, in bytes."""

    data: int
    size: int
    shape: int


def offsets(record: np.ndarray, key: str) -> Offsets:
    def offset(*path: str) -> int:
        dtype, total = record.dtype, 0
        for name in path:
            dtype, start = dtype.fields[name][:2]  # type: ignore[index]
            total += start
        return total

    return Offsets(*(offset("shared", field, key) for field in Offsets._fields))
