"""The private parts of PyTensor's rewriting that the shim relies on."""

from __future__ import annotations

from typing import Any

from pytensor import config
from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph

#: The group of passes for elementwise fusion, and the one in it that writes numbers into loops.
FUSION = "elemwise_fusion"
INLINE_CONSTANTS = "local_inline_composite_constants"
#: The passes that only make stock's own loops fast. The rest of that group also inlines ops.
LOOP_PASSES = (
    "composite_elemwise_fusion",
    "local_useless_composite_outputs",
    "local_careduce_fusion",
    "inplace_elemwise",
    "fuse_indexed_into_elemwise",
)


def flag_names() -> list[str]:
    return list(config._config_var_dict)


def query_of(mode: Mode) -> Any:
    return mode._optimizer


def active_mode(fgraph: FunctionGraph) -> Mode | None:
    """From 3.1 on, the passes that rewrite inner graphs read the mode from the graph."""
    return vars(fgraph).get("_compile_mode")


def set_active_mode(fgraph: FunctionGraph, mode: Mode | None) -> None:
    if mode is None:
        vars(fgraph).pop("_compile_mode", None)
    else:
        vars(fgraph)["_compile_mode"] = mode
