"""``%load_ext pytensor_compat`` and ``%unload_ext pytensor_compat``."""

from __future__ import annotations

from pytensor_compat.options import installed_options
from pytensor_compat.shim.switch import install, uninstall


def load_ipython_extension(shell: object) -> None:
    """Turn the shim on, with the cache on disk. Options that are already in force stay."""
    if installed_options() is None:
        install(cache=True)


def unload_ipython_extension(shell: object) -> None:
    uninstall()
