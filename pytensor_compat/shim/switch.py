"""``install``, ``uninstall`` and ``installed``."""

from __future__ import annotations

import contextlib
import functools
import os
import pkgutil
import threading
from collections.abc import Iterator
from typing import Any

from frozen_graph.traversal import postorder
from pytensor_compat.cache import memory, report
from pytensor_compat.cache.store import Store, default_folder
from pytensor_compat.import_hooks import when_imported
from pytensor_compat.ops import dropins, holding
from pytensor_compat.options import VARIABLE, Options, installed_options, set_installed
from pytensor_compat.patching import Undo, constant, set_attribute, set_handler
from pytensor_compat.shim import patches
from pytensor_compat.upstream import lines

_undo: list[Undo] = []
_lock = threading.RLock()


class UnsupportedPyTensorError(RuntimeError):
    """This PyTensor lacks something that the shim has to replace."""


def _target(patch: patches.Patch) -> Any:
    """The object that a patch changes, or None if it or the patched name is not there."""
    try:
        target = pkgutil.resolve_name(patch.target)
    except (ImportError, AttributeError):
        return None
    needed = patch.name if isinstance(patch.name, str) else "registry"
    return target if patch.adds or hasattr(target, needed) else None


def _apply(patch: patches.Patch, module: object = None) -> None:
    if (target := _target(patch)) is None:
        return
    if isinstance(patch.name, str):
        _undo.append(set_attribute(target, patch.name, patch.replacement))
    else:
        _undo.append(set_handler(target, patch.name, patch.replacement))


def _cover_subclass(cls: type) -> None:
    """A class with ``__props__`` has its own ``__eq__``, which ignores the body."""
    for name, ours in (("__eq__", holding.equal), ("__hash__", holding.hash_of)):
        if vars(cls).get(name, ours) is not ours:
            _undo.append(set_attribute(cls, name, constant(ours)))


def _cover_subclasses(family: Any) -> None:
    for cls in postorder(family.__subclasses__(), type.__subclasses__):
        _cover_subclass(cls)
    stock = {name: vars(family).get(name) for name in ("__eq__", "__hash__")}

    def __init_subclass__(cls: type, **keywords: Any) -> None:
        super(family, cls).__init_subclass__(**keywords)
        if issubclass(cls, (dropins.OpFromGraph, dropins.Scan, dropins.ScipyWrapperOp)):
            return
        if issubclass(cls, lines.SYMBOLIC_OPS) and "__props__" in vars(cls):
            # SymbolicOp is about to copy the pair from OpFromGraph, where ours now is.
            for name, method in stock.items():
                setattr(cls, name, method)
        _cover_subclass(cls)

    _undo.append(
        set_attribute(family, "__init_subclass__", constant(classmethod(__init_subclass__)))
    )


def _patch_everything() -> None:
    rows = patches.immediate()
    if missing := [
        f"{p.target}.{getattr(p.name, '__name__', p.name)}" for p in rows if not _target(p)
    ]:
        raise UnsupportedPyTensorError(
            f"cannot install the shim: PyTensor {lines.VERSION} has no {', '.join(missing)}. "
            f"The supported releases are {', '.join(lines.SUPPORTED)}."
        )
    try:
        for family in lines.HOLDERS:
            _cover_subclasses(family)
        for patch in rows:
            _apply(patch)
        for module, patch in patches.deferred():
            _undo.append(when_imported(module, functools.partial(_apply, patch)))
    except BaseException:
        _unpatch()
        raise
    inherited = os.environ.get(VARIABLE)
    _undo.append(lambda: _export(inherited))
    report.reset()


def _unpatch() -> None:
    while _undo:
        _undo.pop()()
    holding.release_stock_ops()


def _export(value: str | None) -> None:
    if value is None:
        os.environ.pop(VARIABLE, None)
    else:
        os.environ[VARIABLE] = value


def _switch(options: Options | None) -> None:
    store = None
    if options is not None and options.cache:
        store = Store(default_folder() if options.cache is True else options.cache)
        store.check()
    with _lock:
        if options is None:
            _unpatch()
            memory.clear_memory()
        else:
            if not _undo:
                _patch_everything()
            _export(options.spelling())  # For the processes that this one starts.
        memory.use_store(store)
        set_installed(options)


def install(
    cache: bool | str | os.PathLike[str] = False,
    late_folding: bool = False,
    verify: bool = False,
    reuse: bool = True,
) -> None:
    """Make PyTensor's own ops, and all subclasses, hold frozen graphs; and remember compiles.

    Calling it again only changes the options. Child processes get the same ones.

    Parameters
    ----------
    cache
        Keep compiles on disk too: True for a folder in PyTensor's compile directory, or a folder.
    late_folding
        Keep ``eye``, ``arange`` and ``alloc`` symbolic until rewrites have used them.
    verify
        Compile by the stock path too on every hit, and raise if the first results differ.
    reuse
        False keeps the frozen graphs and the fixes, and compiles everything anew.

    Raises
    ------
    PermissionError
        If other users can write to the cache folder.
    RuntimeError
        If this PyTensor lacks something that the shim replaces. Nothing is changed then.
    """
    _switch(Options.checked(cache, late_folding, verify, reuse))


def uninstall() -> None:
    """Restore all that `install` changed. Ops and functions built meanwhile keep working."""
    _switch(None)


@contextlib.contextmanager
def installed(
    cache: bool | str | os.PathLike[str] = False,
    late_folding: bool = False,
    verify: bool = False,
    reuse: bool = True,
) -> Iterator[None]:
    """`install` for a block. Afterwards the shim is as it was before, so blocks nest."""
    before = installed_options()
    install(cache, late_folding, verify, reuse)
    try:
        yield
    finally:
        _switch(before)
