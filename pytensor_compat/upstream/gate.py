"""A gate: it turns one feature off, with one warning, if upstream lacks what that relies on."""

from __future__ import annotations

import contextlib
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType

from pytensor_compat.upstream import versions

#: ``module`` or ``module:object.attribute``; or a function that raises if something is missing.
Need = str | Callable[[], object]


class UpstreamWarning(RuntimeWarning):
    """A library that the shim builds on is not as the shim expects."""


class Gate:
    """What one feature relies on. Nothing is imported until the gate is first asked.

    Attributes
    ----------
    reason
        Why the feature is off, or None.
    undo
        Puts back what the feature has patched. It runs if the gate closes.
    """

    def __init__(self, feature: str, *needs: Need, after: Gate | None = None) -> None:
        self.feature, self.needs, self.after = feature, needs, after
        self.dependants: list[Gate] = []
        self.undo = contextlib.ExitStack()
        self.reason: str | None = None
        self._checked = False
        if after is not None:
            after.dependants.append(self)

    def is_open(self) -> bool:
        if not self._checked and (self.after is None or self.after.is_open()):
            for need in self.needs if self.reason is None else ():
                with self.guarding(f"{need} is missing" if isinstance(need, str) else None):
                    pkgutil.resolve_name(need) if isinstance(need, str) else need()
            self._checked = True
        return self.reason is None

    @contextlib.contextmanager
    def guarding(self, reason: str | None = None) -> Iterator[None]:
        """If the block raises, close the gate and go on."""
        try:
            yield
        except UpstreamWarning:
            raise  # The user has made warnings errors.
        except Exception as error:
            self.close(reason or f"{type(error).__name__}: {error}")

    def load(self, module: str) -> ModuleType | None:
        """Our module for the feature, or None if the feature is off."""
        if self.is_open():
            with self.guarding():
                return import_module(module)
        return None

    def close(self, reason: str) -> None:
        if self.reason is None:
            _, *others = self._shut(reason)
            also = f", and with it {', '.join(map(repr, others))}" if others else ""
            found = ", ".join(f"{name} {version}" for name, version in versions.loaded().items())
            warnings.warn(
                f"pytensor_compat turned off {self.feature!r}{also}, so that work is done the "
                f"stock way. Cause: {reason}. Versions: {found}. A newer frozen-graph may help.",
                UpstreamWarning,
                stacklevel=1,
            )

    def _shut(self, reason: str) -> list[str]:
        self.reason = reason
        still_open = [gate for gate in self.dependants if gate.reason is None]
        others = [name for gate in still_open for name in gate._shut(f"needs {self.feature}")]
        self.undo.close()
        return [self.feature, *others]

    def reset(self) -> None:
        """Undo the feature's patches, and check again when next asked."""
        self.undo.close()
        self.reason, self._checked = None, False
