"""Replacing attributes and dispatch entries so that each can be put back."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
Undo = Callable[[], None]
#: Given what is there (None if nothing is), returns what is to take its place.
Replacement = Callable[[Any], Any]


def constant(value: object) -> Replacement:
    """A replacement that has no use for the original."""
    return lambda stock: value


def set_attribute(target: object, name: str, replacement: Replacement) -> Undo:
    own = vars(target)
    had, before = name in own, own.get(name)
    setattr(target, name, replacement(inspect.getattr_static(target, name, None)))
    return lambda: setattr(target, name, before) if had else delattr(target, name)


def set_handler(dispatcher: Any, cls: type, replacement: Replacement) -> Undo:
    """Replace what a ``functools.singledispatch`` function does for ``cls``."""
    before = dispatcher.registry.get(cls)
    dispatcher.register(cls, replacement(dispatcher.dispatch(cls)))

    def undo() -> None:
        if before is not None:
            dispatcher.register(cls, before)
        else:
            # singledispatch cannot unregister, and shows its registry through a proxy.
            (registry,) = gc.get_referents(dispatcher.registry)
            del registry[cls]
            dispatcher._clear_cache()

    return undo
