"""A line that says what a long compile is doing, in a terminal or a notebook, and then goes."""

from __future__ import annotations

import contextlib
import contextvars
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from pytensor_compat.options import in_force

#: A compile that takes less than this shows nothing.
QUIET_SECONDS = 3.0
_REFRESH_SECONDS = 0.5
Line = Callable[[], contextlib.AbstractContextManager[Callable[[str], object]]]
#: The activities under way, outermost first.
_activities = contextvars.ContextVar[list[str] | None]("activities", default=None)


@contextlib.contextmanager
def _in_terminal() -> Iterator[Callable[[str], object]]:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as live:
        yield lambda text: live.update(Text(text, no_wrap=True), refresh=True)


@contextlib.contextmanager
def _in_notebook() -> Iterator[Callable[[str], object]]:
    """Rich would need ipywidgets here."""
    handle = sys.modules["IPython.display"].DisplayHandle()
    handle.display({"text/plain": ""}, raw=True)
    try:
        yield lambda text: handle.update({"text/plain": text}, raw=True)
    finally:
        handle.update({"text/plain": ""}, raw=True)


def _line() -> Line | None:
    """Where to show progress; None in a pipe, and while a progress bar has the terminal."""
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    if hasattr(shell, "kernel"):
        return _in_notebook
    is_free = sys.stderr is not None and not hasattr(sys.stderr, "rich_proxied_file")
    return _in_terminal if is_free and getattr(sys.stderr, "isatty", bool)() else None


def _caller_wants_none() -> bool:
    """Whether a function of PyMC's, such as ``sample``, was given ``progressbar=False``."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        is_pymcs = frame.f_globals.get("__name__", "").startswith("pymc.")
        if is_pymcs and "progressbar" in frame.f_code.co_varnames:
            return frame.f_locals.get("progressbar") is False
        frame = frame.f_back
    return False


def _watch(line: Line, activities: list[str], is_done: threading.Event) -> None:
    start = time.monotonic()
    if is_done.wait(QUIET_SECONDS):
        return
    with line() as show:
        while not is_done.is_set():
            show(f"Compiling for {time.monotonic() - start:.0f} s: {activities[-1]}")
            is_done.wait(_REFRESH_SECONDS)


@contextlib.contextmanager
def _watched(activities: list[str]) -> Iterator[None]:
    options = in_force()
    if not (options and options.progress and (line := _line())) or _caller_wants_none():
        yield
        return
    is_done, context = threading.Event(), contextvars.copy_context()  # It tells whose cell runs.
    arguments = _watch, line, activities, is_done
    (watcher := threading.Thread(target=context.run, args=arguments, daemon=True)).start()
    try:
        yield
    finally:
        is_done.set()
        watcher.join()  # A sampler may fork next.


@contextlib.contextmanager
def showing(activity: str) -> Iterator[None]:
    """Name what a block does. The outermost block has the line, and the innermost its text."""
    with contextlib.ExitStack() as stack:
        if (activities := _activities.get()) is None:
            stack.callback(_activities.reset, _activities.set(activities := [activity]))
            stack.enter_context(_watched(activities))
        else:
            activities.append(activity)
            stack.callback(activities.pop)
        yield
