"""Which of an op's attributes are what it computes, and which are caches or cosmetics."""

from __future__ import annotations

import copy
import copyreg
from collections.abc import Mapping
from typing import Any

from pytensor.graph.op import Op
from pytensor.scan.op import Scan

from pytensor_compat.upstream import attributes

_RESET = attributes.RESET_IN_A_COPY
_DROPPED = attributes.DROPPED_FROM_A_COPY | {"_outer_rewrites", "_own_fn", "_traced_overrides"}
SCALAR_GRAPH_STATE = attributes.SCALAR_GRAPH_STATE | {"_nodes_in_order"}

#: No part of what any op computes, and of what one that holds or wraps a graph does.
NEVER_IDENTITY = frozenset({*_RESET, *_DROPPED, "code_sections", "func_codes", "func_files"})
NOT_HOLDER_IDENTITY = NEVER_IDENTITY | attributes.HOLDER_COSMETICS

#: Gradient overrides, with the lists that a callable one takes: like the inputs, or the outputs.
OVERRIDES = {
    "grad_overrides": "io",
    "lop_overrides": "ioo",
    "pullback_overrides": "ioo",
    "pushforward_overrides": "ii",
    "rop_overrides": "ii",
}


def attributes_of(thing: object) -> dict[str, Any]:
    """All of an object's attributes. ``vars`` misses those in ``__slots__``."""
    slots = copyreg._slotnames(type(thing))  # type: ignore[attr-defined]
    found = {name: getattr(thing, name) for name in slots if hasattr(thing, name)}
    return {**getattr(thing, "__dict__", {}), **found}


def restore_attributes(op: object, state: Mapping[str, object]) -> None:
    slots = copyreg._slotnames(type(op))  # type: ignore[attr-defined]
    for name, value in state.items():
        if name in slots:
            setattr(op, name, value)
        else:
            vars(op)[name] = value


def detach(state: Mapping[str, object]) -> dict[str, Any]:
    """Copy attributes so that no container is shared, and no cache comes along."""
    fresh = {}
    for name, value in state.items():
        if name not in _DROPPED:
            value = _RESET.get(name, value)
            fresh[name] = copy.copy(value) if type(value) in (dict, list, set) else value
    return fresh


def forget_caches(op: Op) -> None:
    """Drop what an op derived from its graph, which is about to change."""
    state = vars(op)
    kept = detach({name: state[name] for name in _RESET if name in state})
    for name in _DROPPED:
        state.pop(name, None)
    state.update(kept)


def default_name(cls: type) -> str | None:
    return "scan_fn" if issubclass(cls, Scan) else None
