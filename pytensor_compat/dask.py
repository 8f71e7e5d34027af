"""The shim on the workers of a Dask cluster. It needs the ``dask`` extra."""

from __future__ import annotations

import os

from distributed import Worker, WorkerPlugin

import pytensor_compat
from pytensor_compat.locks import Lock
from pytensor_compat.options import Options, installed_options

__all__ = ["ShimPlugin"]


class _Workers:
    """The workers in this process. They share one shim with each other, and with the user."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._ids: set[str] = set()
        self._ours: Options | None = None
        self._users: Options | None = None

    def join(self, worker: Worker, options: Options) -> None:
        # First, since this imports PyTensor, upon which PYTENSOR_COMPAT may install the shim.
        install = pytensor_compat.install
        with self._lock:
            if (current := installed_options()) is not self._ours:
                self._users = current
            install(*options)
            self._ours = installed_options()
            self._ids.add(worker.id)

    def leave(self, worker: Worker) -> None:
        with self._lock:
            self._ids.discard(worker.id)
            # By identity: each `install` makes new options, and a later one is the user's.
            if self._ids or installed_options() is not self._ours:
                return
            if self._users is None:
                pytensor_compat.uninstall()
            else:
                pytensor_compat.install(*self._users)
            self._ours = self._users = None


_workers = _Workers()


class ShimPlugin(WorkerPlugin):
    """Installs the shim on each worker, present or future. The options are ``install``'s.

    Workers share their compiles if ``cache`` is a folder that they all see. Each worker finds
    that folder itself, so ``~`` is the worker's home.

    Examples
    --------
    >>> client.register_plugin(ShimPlugin(cache="/shared/compiles"))  # doctest: +SKIP
    """

    name = "pytensor-compat"

    def __init__(
        self,
        cache: bool | str | os.PathLike[str] = False,
        late_folding: bool = False,
        verify: bool = False,
        reuse: bool = True,
    ) -> None:
        self.options = Options.checked(cache, late_folding, verify, reuse)
        if not isinstance(cache, bool):
            self.options = self.options._replace(cache=os.fspath(cache))

    def setup(self, worker: Worker) -> None:
        _workers.join(worker, self.options)

    def teardown(self, worker: Worker) -> None:
        _workers.leave(worker)
