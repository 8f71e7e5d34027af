"""``check``: what the shim gains on this install."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytensor

from pytensor_compat.cli.caching import store_for
from pytensor_compat.cli.faults import FAULTS
from pytensor_compat.cli.tables import print_table
from pytensor_compat.cli.timing import FITS
from pytensor_compat.options import VARIABLE, installed_options
from pytensor_compat.shim.switch import states
from pytensor_compat.upstream import lines
from pytensor_compat.version import __version__

_SIDES = ("stock", "shim")


def _results(module: str, side: str, **environment: str) -> dict[str, Any]:
    """Run a module in a process of its own: on stock, some faults corrupt what they touch."""
    result = subprocess.run(
        [sys.executable, "-m", f"pytensor_compat.cli.{module}", side],
        env={**os.environ, VARIABLE: "0", **environment},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        print(f"the {side} run failed: {result.stderr.strip().splitlines()[-1:]}", file=sys.stderr)
    return dict(json.loads(line) for line in result.stdout.splitlines() if line.startswith('["'))


def _setup() -> None:
    support = "supported" if lines.IS_SUPPORTED else "not tested"
    print(f"frozen-graph {__version__} on PyTensor {pytensor.__version__} ({support})")
    if (options := installed_options()) is None:
        print(f"The shim is off here. Turn it on with `run --cache`, or set {VARIABLE}=--cache.")
    else:
        print(f"The shim is on here, by {VARIABLE}={options.spelling()}.")
    print(f"The cache folder is {store_for(None).folder}.")
    print_table(("Feature", "State", ""), states())


def _faults() -> int:
    with ThreadPoolExecutor() as pool:
        found = pool.map(lambda side: _results("faults", side), _SIDES)
    stock, shim = ({**dict.fromkeys(FAULTS, "crashed"), **own} for own in found)
    rows = [(title, stock[title], shim[title]) for title in FAULTS]
    if seen := [row for row in rows if row[1:] != ("ok", "ok")]:
        print_table(("Fault", "Stock", "Shim"), seen)
    mended = sum(stock[title] != "ok" == shim[title] for title in FAULTS)
    failed = sum(result != "ok" for result in shim.values())
    print(f"\nThe shim mends {mended} of {len(FAULTS)} known faults here; {failed} fail under it.")
    return failed


def _seconds(side: str) -> dict[str, float]:
    """Each side starts with empty caches, so the answer is the same each time."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        own = f"base_compiledir={folder},compiledir={os.path.join(folder, 'c')}"
        flags = f"{os.environ.get('PYTENSOR_FLAGS', '')},{own.replace(os.sep, '/')}"
        return _results("timing", side, PYTENSOR_FLAGS=flags.lstrip(","))


def _speed() -> None:
    print(
        "\nTiming a small regression in one session, from empty caches (about a minute)...",
        flush=True,
    )
    stock, shim = map(_seconds, _SIDES)
    rows = [
        (fit, f"{stock[fit]:.2f} s", f"{shim[fit]:.2f} s", f"{stock[fit] / shim[fit]:.1f} times")
        for fit in FITS
        if fit in stock and fit in shim
    ]
    print_table(("Wait for the first gradient", "Stock", "Shim", "Speed-up"), rows)


def check(timing: bool) -> int:
    _setup()
    failed = _faults()
    if timing:
        _speed()
    return 1 if failed else 0
