"""PyTensor's backends, and the functions through which each finds an op's implementation."""

from __future__ import annotations

import sys

#: Each backend's dispatch package, and the functions in its ``basic`` module.
DISPATCHERS = {
    "pytensor.link.numba.dispatch": ("numba_funcify", "numba_funcify_and_cache_key"),
    "pytensor.link.jax.dispatch": ("jax_funcify",),
    "pytensor.link.pytorch.dispatch": ("pytorch_funcify",),
    "pytensor.link.mlx.dispatch": ("mlx_funcify",),
}


def has_implementation(cls: type) -> bool:
    """Whether code for exactly this class is registered with a backend."""
    modules = [sys.modules.get(f"{package}.basic") for package in DISPATCHERS]
    return any(
        cls in getattr(dispatcher, "registry", ())
        for module in filter(None, modules)
        for name, dispatcher in list(vars(module).items())
        if "funcify" in name
    )
