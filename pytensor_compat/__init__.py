"""Frozen inner graphs for PyTensor, and compiles that are paid for once.

Importing this package imports neither PyTensor nor NumPy, and changes nothing in them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pytensor_compat.collector import collecting_less

if TYPE_CHECKING:
    from pytensor_compat.cache.report import cache_info, explain
    from pytensor_compat.conversion.public import freeze, inner_graph, thaw
    from pytensor_compat.editing.rewriting import rewrite
    from pytensor_compat.editing.substitution import (
        graph_substitute,
        independent_apply_nodes_between,
        is_in_ancestors,
    )
    from pytensor_compat.ops.dropins import Blockwise, OpFromGraph, Scan
    from pytensor_compat.shim.switch import install, installed, uninstall

__all__ = [
    "Blockwise",
    "OpFromGraph",
    "Scan",
    "cache_info",
    "explain",
    "freeze",
    "graph_substitute",
    "independent_apply_nodes_between",
    "inner_graph",
    "install",
    "installed",
    "is_in_ancestors",
    "rewrite",
    "thaw",
    "uninstall",
]

_HOMES = {
    "conversion.public": ("freeze", "inner_graph", "thaw"),
    "editing.rewriting": ("rewrite",),
    "editing.substitution": (
        "graph_substitute",
        "independent_apply_nodes_between",
        "is_in_ancestors",
    ),
    "cache.report": ("cache_info", "explain"),
    "ops.dropins": ("Blockwise", "OpFromGraph", "Scan"),
    "shim.switch": ("install", "installed", "uninstall"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            with collecting_less():
                globals()[name] = value = getattr(import_module(f"{__name__}.{home}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
