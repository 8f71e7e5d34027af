"""Running the steps of PyTensor's ``DestroyHandler`` on only some of its in-place nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.destroyhandler import DestroyHandler, _build_droot_impact

Tables = tuple[dict[Variable, Variable], dict[Variable, Any], dict[Variable, Apply]]

_IS_OLD = not hasattr(DestroyHandler, "on_validate")
#: What a feature's check of a replacement is called.
VALIDATE = "validate" if _IS_OLD else "on_validate"
_DESTROYERS = "destroyers" if _IS_OLD else "_destroying_apps"


def destroyers(handler: DestroyHandler) -> Collection[Apply]:
    return getattr(handler, _DESTROYERS)


def _with_only(handler: DestroyHandler, nodes: Collection[Apply], **more: object) -> Any:
    kept = {name: getattr(handler, name) for name in ("clients", "view_i", "view_o")}
    return SimpleNamespace(**kept, **{_DESTROYERS: nodes}, **more)


def tables_of(handler: DestroyHandler, nodes: Collection[Apply]) -> Tables:
    """The rows that these nodes have in what ``refresh_droot_impact`` returns."""
    return _build_droot_impact(_with_only(handler, nodes))


def orderings_of(
    handler: DestroyHandler, nodes: Collection[Apply], impacts: Mapping[Variable, Any]
) -> Mapping[Apply, Iterable[Apply]]:
    """The readers that these nodes wait for. It raises if one may not overwrite its input."""
    roots = {variable: root for root, impact in impacts.items() for variable in impact}
    part = _with_only(handler, nodes, refresh_droot_impact=lambda: (roots, impacts, None))
    return type(handler).orderings(part, handler.fgraph, ordered=False)
