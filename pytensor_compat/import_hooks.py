"""Run a function once a module has been imported, without importing it."""

from __future__ import annotations

import importlib.util
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

from pytensor_compat.collector import collecting_less

if TYPE_CHECKING:
    from importlib.abc import Loader

Callback = Callable[[ModuleType], None]


class _Loader:
    """Stands in for a module's loader until the module starts to run."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        with collecting_less():  # With ArviZ, importing nutpie is a third of a refit.
            self._loader.exec_module(module)
        for callback in _finder.take(module.__name__):
            callback(module)


class _Finder:
    """It is on ``sys.meta_path`` only while something waits."""

    def __init__(self) -> None:
        self.waiting: list[tuple[str, Callback]] = []
        self.searching = threading.local()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in dict(self.waiting) or getattr(self.searching, "active", False):
            return None
        self.searching.active = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching.active = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec

    def take(self, name: str, only: Callback | None = None) -> list[Callback]:
        taken = [wait for wait in self.waiting if wait[0] == name and only in (None, wait[1])]
        self.waiting = [wait for wait in self.waiting if wait not in taken]
        if not self.waiting and self in sys.meta_path:
            sys.meta_path.remove(self)
        return [callback for _, callback in taken]


_finder = _Finder()


def when_imported(name: str, callback: Callback) -> Callable[[], object]:
    """Call ``callback(module)`` now if it is imported, or else right after it is.

    Returns a function that cancels the wait. wrapt's hooks cannot be cancelled, and importing
    wrapt takes several times as long as starting Python.
    """
    if (module := sys.modules.get(name)) is not None:
        callback(module)
    else:
        _finder.waiting.append((name, callback))
        if _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)
    return lambda: _finder.take(name, callback)
