"""Run a function once a module has been imported, without importing it."""

from __future__ import annotations

import importlib.util
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.abc import Loader

Callback = Callable[[ModuleType], None]

_waiting: dict[str, list[Callback]] = {}
_searching = threading.local()


class _Loader:
    """Stands in for a module's loader until the module starts to run."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for callback in _waiting.pop(module.__name__, []):
            callback(module)
        _stand_down()


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _waiting or getattr(_searching, "active", False):
            return None
        _searching.active = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            _searching.active = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


_FINDER = _Finder()


def _stand_down() -> None:
    if not _waiting and _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)


def when_imported(name: str, callback: Callback) -> Callable[[], None]:
    """Call ``callback(module)`` now if it is imported, or else right after it is.

    Returns a function that cancels the wait.
    """
    if (module := sys.modules.get(name)) is not None:
        callback(module)
    else:
        _waiting.setdefault(name, []).append(callback)
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)

    def cancel() -> None:
        if callback in _waiting.get(name, ()):
            _waiting[name].remove(callback)
            if not _waiting[name]:
                del _waiting[name]
        _stand_down()

    return cancel
