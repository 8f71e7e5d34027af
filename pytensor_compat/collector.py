"""Fewer runs of the cyclic collector, which otherwise takes a quarter of a warm compile."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from pytensor_compat.locks import Lock

_THRESHOLD = 200_000
_lock = Lock()


@contextlib.contextmanager
def collecting_less() -> Iterator[None]:
    """Raise the youngest generation's threshold for a block. Memory stays bounded."""
    with _lock:
        before = gc.get_threshold()
        raised = 0 < before[0] < _THRESHOLD
        if raised:
            gc.set_threshold(_THRESHOLD, *before[1:])
    try:
        yield
    finally:
        if raised:
            gc.set_threshold(*before)
