"""``install``, ``uninstall`` and ``installed``."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

from pytensor_compat.cache import memory, report
from pytensor_compat.cache.store import Store, default_folder
from pytensor_compat.import_hooks import when_imported
from pytensor_compat.locks import Lock
from pytensor_compat.options import VARIABLE, Options, installed_options, set_installed
from pytensor_compat.shim.patches import FEATURES, Feature
from pytensor_compat.upstream import gates, versions
from pytensor_compat.upstream.gate import Gate, UpstreamWarning


class State(NamedTuple):
    """A feature is ``on``, ``off``, or ``unused`` since its library is not installed."""

    feature: str
    state: str
    reason: str = ""


class _Shim:
    """What is patched at the moment. Each gate keeps the undoing of its own patches."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.requested: Options | None = None
        self.inherited: str | None = None
        self.active: list[Feature] = []
        self.said: set[str] = set()

    def switch(self, options: Options | None) -> None:
        if self.requested is None:
            self.inherited = os.environ.get(VARIABLE)
            if options is not None:
                report.history.reset()
        self.requested = options
        wanted = [feature for feature in FEATURES if options and feature.wanted(options)]
        self.patch(wanted)
        if options is None:
            for feature in FEATURES:
                feature.gate.reset()
            memory.clear_memory()
        else:
            options = options._replace(
                reuse=options.reuse and gates.KEYS.is_open(),
                late_folding=options.late_folding and gates.LATE_FOLDING.is_open(),
            )
        set_installed(options, self.lifted)
        # For the processes that this one starts.
        _export(self.requested.spelling() if self.requested else self.inherited)

    def patch(self, wanted: list[Feature]) -> None:
        """Make these the features whose patches are applied."""
        before, after = (dict.fromkeys(f.gate for f in own) for own in (self.active, wanted))
        self.active = wanted
        for gate in reversed(before):
            if gate not in after:
                gate.undo.close()
        for feature in wanted:
            if feature.gate not in before:
                apply = functools.partial(self.apply, feature)
                feature.gate.undo.callback(when_imported(feature.when, apply))

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Take all patches off for a block. What was remembered and counted stays."""
        with self.lock:
            options, features = installed_options(), self.active
            set_installed(None, self.lifted)
            try:
                self.patch([])
                yield
            finally:
                self.patch(features)
                set_installed(options, self.lifted)

    def apply(self, feature: Feature, module: object = None) -> None:
        gate = feature.gate
        # A feature that loads its modules when it is first used is checked only then.
        if gate.reason is None and (feature.loads or gate.is_open()):
            with gate.guarding():
                for patch in feature.patches():
                    gate.undo.callback(patch.apply())
        for doubt in versions.untested():
            if doubt not in self.said:
                self.said.add(doubt)
                advice = "To compare its results with stock's, use install(verify=True)."
                warnings.warn(f"{doubt}. {advice}", UpstreamWarning, stacklevel=1)


_shim = _Shim()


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
    with _shim.lock:
        try:
            _shim.switch(options)
        except BaseException:
            _shim.switch(None)
            raise
        memory.use_store(store)


def states() -> list[State]:
    """Try each feature, and say whether it works here. This imports PyMC, Numba and nutpie."""
    found: dict[Gate, bool] = {}
    with _shim.lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", UpstreamWarning)
        before = _shim.requested
        _shim.switch(Options(late_folding=True))
        try:
            for feature in FEATURES:
                found.setdefault(feature.gate, False)
                with contextlib.suppress(ImportError):
                    import_module(feature.when)
                    found[feature.gate] = True
            # Afterwards, since a gate may spare itself the import of a library.
            for feature in FEATURES:
                for module in feature.loads if found[feature.gate] else ():
                    feature.gate.load(f"pytensor_compat.{module}")
            return [
                State(gate.feature, "off", gate.reason)
                if gate.reason
                else State(gate.feature, "on" if present else "unused")
                for gate, present in found.items()
            ]
        finally:
            _shim.switch(before)


def install(
    cache: bool | str | os.PathLike[str] = False,
    late_folding: bool = False,
    verify: bool = False,
    reuse: bool = True,
    progress: bool = True,
) -> None:
    """Make PyTensor's own ops, and all subclasses, hold frozen graphs; and remember compiles.

    Calling it again only changes the options. Child processes get the same ones. A feature
    that finds upstream changed turns itself off, with a warning.

    Parameters
    ----------
    cache
        Keep compiles on disk too: True for a folder in PyTensor's compile directory, or a folder.
    late_folding
        Keep ``eye``, ``arange`` and ``alloc`` symbolic until rewrites have used them.
    verify
        Compile each function with stock PyTensor too, and raise if the first results differ.
    reuse
        False keeps the frozen ops and the fixes, but rewrites and links as stock does.
    progress
        In a terminal or a notebook, say what a compile is doing once it takes some seconds.

    Raises
    ------
    PermissionError
        If other users can write to the cache folder. This is not checked on Windows.
    """
    _switch(Options.checked(cache, late_folding, verify, reuse, progress))


def uninstall() -> None:
    """Restore all that `install` changed. Ops and functions built meanwhile keep working."""
    _switch(None)


@contextlib.contextmanager
def installed(
    cache: bool | str | os.PathLike[str] = False,
    late_folding: bool = False,
    verify: bool = False,
    reuse: bool = True,
    progress: bool = True,
) -> Iterator[None]:
    """`install` for a block. Afterwards the shim is as it was before, so blocks nest."""
    before = _shim.requested
    install(cache, late_folding, verify, reuse, progress)
    try:
        yield
    finally:
        _switch(before)
