"""The shim's options, and their spelling on the command line and in ``PYTENSOR_COMPAT``."""

from __future__ import annotations

import argparse
import contextlib
import contextvars
import os
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn

VARIABLE = "PYTENSOR_COMPAT"


class Options(NamedTuple):
    """``cache`` is False, True for the default folder, or an absolute path."""

    cache: bool | str = False
    late_folding: bool = False
    verify: bool = False
    reuse: bool = True
    progress: bool = True

    @classmethod
    def checked(
        cls,
        cache: object,
        late_folding: object,
        verify: object,
        reuse: object = True,
        progress: object = True,
    ) -> Options:
        switches = late_folding, verify, reuse, progress
        for name, value in zip(cls._fields[1:], switches, strict=True):
            if value not in (True, False):
                raise TypeError(f"{name} must be True or False, not {value!r}")
        if isinstance(cache, str | os.PathLike):
            if not os.fspath(cache):
                raise ValueError("the cache folder's name is empty")
            # Absolute, since the program or its workers may change directory.
            cache = os.path.abspath(os.path.expanduser(cache))
        elif not isinstance(cache, bool):
            raise TypeError(f"cache must be False, True or a folder, not {cache!r}")
        return cls(cache, *map(bool, switches))

    @classmethod
    def from_flags(cls, flags: argparse.Namespace) -> Options:
        cache = flags.cache if flags.cache_dir is None else flags.cache_dir
        return cls.checked(cache, flags.late_folding, flags.verify, flags.reuse, flags.progress)

    def spelling(self) -> str:
        """The value of ``PYTENSOR_COMPAT`` that gives a child process these options."""
        flags = [f"--cache-dir={self.cache}"] if isinstance(self.cache, str) else []
        switches = (
            self.cache is True,
            self.late_folding,
            self.verify,
            not self.reuse,
            not self.progress,
        )
        names = ("--cache", "--late-folding", "--verify", "--no-reuse", "--no-progress")
        flags += [name for name, on in zip(names, switches, strict=True) if on]
        return shlex.join(flags) or "1"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--cache", action="store_true", help="keep compiles on disk, for later runs")
    add("--cache-dir", metavar="DIR", help="the same, in this folder")
    add("--late-folding", action="store_true", help="exploit identity matrices and the like")
    add(
        "--verify",
        action="store_true",
        help="check each first result against stock PyTensor's",
    )
    add("--no-reuse", dest="reuse", action="store_false", help="keep the fixes, but reuse nothing")
    add("--no-progress", dest="progress", action="store_false", help="compile in silence")
    add("--explain", action="store_true", help="at exit, say what was compiled anew, and why")


class _RaisingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _words(text: str) -> list[str]:
    """Split as a shell does, but leave the backslashes of a Windows path alone."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt" or "\\ " not in text:
        lexer.escape = ""
    return list(lexer)


def parse_variable(text: str) -> tuple[Options, bool] | None:
    """The options in a value of ``PYTENSOR_COMPAT``, and whether to explain; None if it is off."""
    word = text.strip().lower()
    if word in ("", "0", "false", "no", "off"):
        return None
    parser = _RaisingParser(allow_abbrev=False, add_help=False)
    add_flags(parser)
    try:
        flags = parser.parse_args([] if word in ("1", "true", "yes", "on") else _words(text))
        return Options.from_flags(flags), flags.explain
    except ValueError as error:
        raise ValueError(
            f"{VARIABLE}={text!r}: {error}. It takes 1, or any of --cache, --cache-dir DIR, "
            "--late-folding, --verify, --no-reuse, --no-progress and --explain."
        ) from None


Lift = Callable[[], contextlib.AbstractContextManager[None]]

_installed: Options | None = None
_lift: Lift = contextlib.nullcontext
_suspended = contextvars.ContextVar("suspended", default=False)


def set_installed(options: Options | None, lift: Lift) -> None:
    """Note the options in force, and how to take the shim's patches off for a while."""
    global _installed, _lift
    _installed, _lift = options, lift


def without_shim() -> contextlib.AbstractContextManager[None]:
    """Within this block PyTensor has none of our patches, in any thread."""
    return _lift()


def installed_options() -> Options | None:
    return _installed


def in_force() -> Options | None:
    """The options for a compile that starts now; None if it is to take the stock path."""
    return None if _suspended.get() else _installed


@contextlib.contextmanager
def stock_path() -> Iterator[None]:
    """Compile as stock does within this block: no memo, no kernels, no added rewrites."""
    reset = _suspended.set(True)
    try:
        yield
    finally:
        _suspended.reset(reset)
