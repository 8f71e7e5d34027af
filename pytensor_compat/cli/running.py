"""``run``: start a program the way ``python`` does, with the shim waiting for PyTensor."""

from __future__ import annotations

import argparse
import builtins
import functools
import importlib.machinery
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from pytensor_compat import startup
from pytensor_compat.cache.store import Store
from pytensor_compat.options import Options

# What `python -m` itself calls. run_module would put __main__ back before exit handlers run.
_run_module_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def _execute(source: bytes, file: str) -> None:
    # From bytes, so that the compiler sees a byte-order mark or a coding line itself.
    exec(compile(source, file, "exec", dont_inherit=True), vars(sys.modules["__main__"]))


def _start(main: ModuleType, body: Callable[[], None]) -> None:
    sys.modules["__main__"] = main
    try:
        body()
    except SystemExit:
        raise
    except BaseException as error:
        # Python decides the exit status, and dies by the signal after Ctrl-C. Only the
        # traceback is ours to mend: it must start in the program.
        traceback = error.__traceback__
        while traceback and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        hook = sys.excepthook
        sys.excepthook = lambda cls, value, _: hook(cls, value.with_traceback(traceback), traceback)
        raise


def _search_first(folder: str) -> None:
    """Replace the current directory, which ``python -m`` has put first on the path."""
    if not sys.flags.safe_path:
        sys.path[0] = folder


def prepare(flags: argparse.Namespace, program: list[str]) -> Callable[[], None]:
    """Check the arguments and set up the process. Returns what runs the program."""
    options = Options.from_flags(flags)
    if isinstance(options.cache, str):
        Store(options.cache).check()
    main: Any = ModuleType("__main__")
    main.__builtins__, main.__annotations__ = builtins, {}
    target, *arguments = program
    body: Callable[[], None]
    if target.startswith("-m"):
        module, target = target[2:] or arguments.pop(0), "-m"
        body = functools.partial(_run_module_as_main, module)
    elif target == "-":
        main.__file__ = "<stdin>"
        body = functools.partial(_execute, sys.stdin.buffer.read(), "<stdin>")
    elif pkgutil.get_importer(target) is not None:  # A folder or a zip file.
        _search_first(os.path.abspath(target))
        if sys.flags.safe_path:
            sys.path.insert(0, os.path.abspath(target))
        body = functools.partial(_run_module_as_main, "__main__", alter_argv=False)
    else:
        file = os.path.abspath(target)
        try:
            source = Path(file).read_bytes()
        except OSError as error:
            raise OSError(f"can't open file {target!r}: {error.strerror}") from None
        main.__file__, main.__cached__ = file, None
        main.__loader__ = importlib.machinery.SourceFileLoader("__main__", file)
        _search_first(os.path.dirname(os.path.realpath(file)))
        body = functools.partial(_execute, source, file)
    sys.argv[:] = [target, *arguments]
    startup.arm(options, flags.explain)
    return functools.partial(_start, main, body)
