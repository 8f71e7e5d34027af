"""Install the shim at the moment when a program imports PyTensor.

Not before: scripts set ``PYTENSOR_FLAGS`` and thread counts first.

If one of our own modules were the one to import PyTensor, the shim would find it half
initialized. So each subpackage that needs PyTensor imports it in its ``__init__``.
"""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable

from pytensor_compat.import_hooks import when_imported
from pytensor_compat.options import VARIABLE, Options, installed_options, parse_variable

_cancel: Callable[[], object] | None = None


def _say_at_exit(pid: int, explain: bool, verify: bool) -> None:
    if os.getpid() != pid:  # Not again in each forked child.
        return
    from pytensor_compat.cache import explanation, report

    if explain:
        print(explanation.explain(), file=sys.stderr)
    if line := explanation.summary(report.history.totals(), verify):
        print(f"pytensor_compat: {line}", file=sys.stderr)


def _install(options: Options, explain: bool, closing_line: bool = False) -> None:
    from pytensor_compat.shim.switch import install

    install(*options)
    if explain or closing_line or options.verify:
        atexit.register(_say_at_exit, os.getpid(), explain, options.verify)


def _on_import(callback: Callable[[], None]) -> None:
    """The latest request wins, so the options of ``run`` beat the variable's."""
    global _cancel
    if _cancel is not None:
        _cancel()
    _cancel = when_imported("pytensor", lambda module: callback())


def arm(options: Options, explain: bool) -> None:
    os.environ[VARIABLE] = options.spelling()
    _on_import(lambda: _install(options, explain, closing_line=True))


def from_environment() -> None:
    """Called by ``pytensor_compat.pth`` when the variable is set.

    An error raised here would be printed and ignored, so it waits for the import of PyTensor.
    """
    text = os.environ[VARIABLE]

    def install() -> None:
        if parsed := parse_variable(text):
            _install(*parsed)

    _on_import(install)


def is_installed() -> bool:
    """Whether the shim is on, or will be as soon as PyTensor is imported."""
    if _cancel is not None and "pytensor" not in sys.modules:
        return parse_variable(os.environ.get(VARIABLE, "")) is not None
    return installed_options() is not None
