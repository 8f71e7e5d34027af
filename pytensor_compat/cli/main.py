"""``python -m pytensor_compat``. Nothing here imports PyTensor until a command needs it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from pytensor_compat import options

PROGRAM = "python -m pytensor_compat"


def _parser() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    parser = argparse.ArgumentParser(
        PROGRAM,
        description="Frozen inner graphs for PyTensor, and compiles that are paid for once.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        allow_abbrev=False,
        help="run a script or module under the shim",
        description="Run a program as python would, under the shim. All that follows the "
        "script or module belongs to it.",
        usage="%(prog)s [options] (script.py | -m module) [args]",
    )
    options.add_flags(run)
    commands.add_parser("check", help="try each known fault with and without the shim")
    cache = commands.add_parser("cache", help="show or empty the cache folder")
    cache.add_argument("action", choices=("info", "clear"))
    cache.add_argument("--cache-dir", metavar="DIR", help="a folder other than the default")
    return parser, run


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

            return check()
        else:
            from pytensor_compat.cli.caching import cache

            return cache(flags.action, flags.cache_dir)
    except (OSError, ValueError) as error:
        print(f"{PROGRAM}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    start()
    return 0
