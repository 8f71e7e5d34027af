"""The shim on the workers of a Dask cluster. It needs the ``dask`` extra."""

from __future__ import annotations

import os
from typing import Any

from distributed import WorkerPlugin

import pytensor_compat
from pytensor_compat.options import Options

__all__ = ["ShimPlugin"]


class ShimPlugin(WorkerPlugin):
    """Installs the shim on each worker, present or future. The options are ``install``'s.

    Workers share their compiles if ``cache`` is a folder that they all see.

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

    def setup(self, worker: Any) -> None:
        pytensor_compat.install(*self.options)

    def teardown(self, worker: Any) -> None:
        pytensor_compat.uninstall()
