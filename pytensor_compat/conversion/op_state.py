"""Which of an op's attributes are what it computes, and which are caches or cosmetics."""

from __future__ import annotations

import copy
import copyreg
from collections.abc import Mapping
from typing import Any

from pytensor.graph.op import Op
from pytensor.scan.op import Scan

#: Filled lazily. PyTensor reads these without a check, so a copy gets the empty value.
_RESET: dict[str, Any] = {
    "_fn": None,
    "_fn_wrapped": None,
    "_frozen_lop": None,
    "_frozen_rop": None,
    "_lop_op_cache": {},
    "_rop_op_cache": None,
    "nfunc": None,
    "ufunc": None,
}

#: Filled lazily or derived from the graph, and absent from a copy.
_DROPPED = frozenset(
    {
        "_cmodule_key",
        "_frozen_fgraph",
        "_hash_inner_graph",
        "_inner_shape_frozen",
        "_inner_shape_template",
        "_outer_rewrites",
        "_own_fn",
        "_traced_overrides",
        "fgraph",
        "t_call",
        "t_fn",
    }
)

#: Kept in a copy, but no part of what any op computes.
NEVER_IDENTITY = frozenset({*_RESET, *_DROPPED, "code_sections", "func_codes", "func_files"})

#: The same for ops that hold or wrap a graph. Shared variables reach a node as its inputs.
NOT_HOLDER_IDENTITY = NEVER_IDENTITY | {
    "_init_kwargs",
    "name",
    "shared_inputs",
    "strict",
    "vector_outs",
    "vector_seqs",
}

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


def restore_attributes(op: Any, state: Mapping[str, Any]) -> None:
    slots = copyreg._slotnames(type(op))  # type: ignore[attr-defined]
    for name, value in state.items():
        if name in slots:
            setattr(op, name, value)
        else:
            vars(op)[name] = value


def detach(state: Any) -> dict[str, Any]:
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
