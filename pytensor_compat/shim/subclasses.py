"""Equality by body for the subclasses of PyTensor's ops, present and future."""

from __future__ import annotations

import contextlib
from typing import Any

from frozen_graph.traversal import postorder
from pytensor_compat.ops import dropins, holding
from pytensor_compat.patching import Undo, constant, set_attribute
from pytensor_compat.upstream import lines


def cover(family: Any) -> Undo:
    """A class with ``__props__`` has its own ``__eq__``, which ignores the body. Replace it."""
    undo = contextlib.ExitStack()
    stock = {name: vars(family).get(name) for name in ("__eq__", "__hash__")}

    def cover_one(cls: type) -> None:
        for name, ours in (("__eq__", holding.equal), ("__hash__", holding.hash_of)):
            if vars(cls).get(name, ours) is not ours:
                undo.callback(set_attribute(cls, name, constant(ours)))

    def __init_subclass__(cls: type, **keywords: object) -> None:
        super(family, cls).__init_subclass__(**keywords)
        if issubclass(cls, (dropins.OpFromGraph, dropins.Scan, dropins.ScipyWrapperOp)):
            return
        if issubclass(cls, lines.SYMBOLIC_OPS) and "__props__" in vars(cls):
            # SymbolicOp is about to copy the pair from OpFromGraph, where ours now is.
            for name, method in stock.items():
                setattr(cls, name, method)
        cover_one(cls)

    existing: list[type] = family.__subclasses__()
    for cls in postorder(existing, lambda cls: cls.__subclasses__()):
        cover_one(cls)
    hook = constant(classmethod(__init_subclass__))
    undo.callback(set_attribute(family, "__init_subclass__", hook))
    return undo.close
