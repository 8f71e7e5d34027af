"""A lock that cannot hang a forked child, such as one of PyMC's chains."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable


class Lock:
    """A reentrant lock, which is free in a child if another thread held it at the fork.

    Parameters
    ----------
    repair
        Runs in such a child, since the thread may have left its work half done.
    """

    def __init__(self, repair: Callable[[], object] = lambda: None) -> None:
        self._inner, self._repair = threading.RLock(), repair
        _all.add(self)

    def __enter__(self) -> None:
        self._inner.acquire()

    def __exit__(self, *error: object) -> None:
        self._inner.release()

    def _after_fork(self) -> None:
        if self._inner.acquire(blocking=False):
            self._inner.release()
        else:
            self._inner = threading.RLock()
            self._repair()


_all = weakref.WeakSet[Lock]()


def _after_fork() -> None:
    for lock in list(_all):
        lock._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
