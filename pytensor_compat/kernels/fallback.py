"""Telling the user that a function is compiled in stock's way, when they did not ask for that."""

from __future__ import annotations

import warnings

_told: set[str] = set()


def announced(cause: str, detail: object) -> str:
    """Warn, once in a process for each cause, and return the reason for `explain`."""
    reason = f"{cause}: {detail}"
    if cause not in _told:
        _told.add(cause)
        warnings.warn(
            "pytensor_compat left a function to PyTensor's own Numba backend, so its machine code "
            f"is not reused. Cause: {reason:.300}. pytensor_compat.explain() lists any others.",
            RuntimeWarning,
            stacklevel=1,
        )
    return reason
