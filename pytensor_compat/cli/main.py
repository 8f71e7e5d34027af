"""``python -m pytensor_compat``. Nothing here imports PyTensor until a command needs it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from pytensor_compat import options
from pytensor_compat.cache.store import LIMITS
from pytensor_compat.version import __version__

PROGRAM = "python -m pytensor_compat"


_EPILOG = f"""examples:
  {PROGRAM} run --cache fit.py
  {PROGRAM} cache info

environment variables:
  {options.VARIABLE}
      turns the shim on in any Python process, such as a notebook's: 1, or run's
      options, as in {options.VARIABLE}="--cache --verify"
  PYTENSOR_COMPAT_CACHE_BYTES
      the most bytes in the cache folder (default: {LIMITS["PYTENSOR_COMPAT_CACHE_BYTES"]})
  PYTENSOR_COMPAT_CACHE_FILES
      the most files in the cache folder (default: {LIMITS["PYTENSOR_COMPAT_CACHE_FILES"]})
  PYTENSOR_FLAGS
      PyTensor's own; the default cache folder is frozen_graph in its base_compiledir

exit status: 0 if all is well, 1 if a check fails or a file cannot be removed,
2 for bad input. `run` exits as the program does."""

_ACTIONS = """actions:
  info   show the folder, how much of it was reused, and the models that use it
  clear  empty the folder and PyTensor's own Numba cache, so that nothing stale is left
  warm   compile common operations now, so that a model's first fit starts sooner"""


def _parser() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    as_written = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        PROGRAM,
        description="Refit and edit PyMC models without waiting for the same compile twice.",
        epilog=_EPILOG,
        formatter_class=as_written,
    )
    parser.add_argument("--version", action="version", version=f"frozen-graph {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        allow_abbrev=False,
        help="run a script or module, and reuse its compiles",
        description="Run a program as python would, under the shim. All that follows the "
        "script or module belongs to it. At exit, a line on standard error says what was reused.",
        usage="%(prog)s [options] (script.py | -m module) [args]",
    )
    options.add_flags(run)
    check = commands.add_parser(
        "check",
        help="show what works here, and what you would gain",
        description="Say whether the shim is on and which of its features work here, try the "
        "known faults of PyTensor, and time a refit and an edit with and without the shim. "
        "Exits with 1 if a fault shows under the shim.",
    )
    check.add_argument("--no-timing", action="store_true", help="leave out the timing")
    cache = commands.add_parser(
        "cache",
        help="show (info), empty (clear) or prefill (warm) the cache",
        description=_ACTIONS,
        formatter_class=as_written,
    )
    cache.add_argument("action", choices=("info", "clear", "warm"), help="see above")
    cache.add_argument(
        "--cache-dir",
        metavar="DIR",
        help=f"a folder other than the default or {options.VARIABLE}'s",
    )
    cache.add_argument(
        "--model", metavar="SCRIPT", help="clear only the models in fit.py or fit.py:8"
    )
    return parser, run


def _cache(flags: argparse.Namespace) -> int:
    from pytensor_compat.cli import caching

    if flags.model is not None and flags.action != "clear":
        raise ValueError("--model goes with `cache clear` only")
    store = caching.store_for(flags.cache_dir)
    if flags.model is not None:
        return caching.clear_model(store, flags.model)
    return {"info": caching.info, "clear": caching.clear, "warm": caching.warm}[flags.action](store)


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our part of ``run``'s arguments, and the program's."""
    position = 1
    while position < len(arguments):
        word = arguments[position]
        if word == "--":
            return arguments[:position], arguments[position + 1 :]
        if word == "-" or word.startswith("-m") or not word.startswith("-"):
            break
        position += 2 if word == "--cache-dir" else 1
    return arguments[:position], arguments[position:]


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    ours, program = _split(arguments) if arguments[:1] == ["run"] else (arguments, [])
    parser, run_parser = _parser()
    flags = parser.parse_args(ours)
    try:
        if flags.command == "run":
            from pytensor_compat.cli.running import prepare

            if program in ([], ["-m"]):
                run_parser.error("name a script, or a module after -m")
            start = prepare(flags, program)
        elif flags.command == "check":
            from pytensor_compat.cli.checking import check

            return check(timing=not flags.no_timing)
        else:
            return _cache(flags)
    except (OSError, ValueError) as error:
        print(f"{PROGRAM}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    start()
    return 0
