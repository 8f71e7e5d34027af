"""``check``: what the shim gains on this install."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytensor

from pytensor_compat.cli.faults import FAULTS
from pytensor_compat.options import VARIABLE
from pytensor_compat.upstream import lines


def _outcomes(side: str) -> dict[str, str]:
    """Run the cases in a process of their own: on stock, some corrupt what they touch."""
    result = subprocess.run(
        [sys.executable, "-m", "pytensor_compat.cli.faults", side],
        env={**os.environ, VARIABLE: "0"},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        print(f"the {side} run failed: {result.stderr.strip().splitlines()[-1:]}", file=sys.stderr)
    reports = [line for line in result.stdout.splitlines() if line.startswith('["')]
    return {**dict.fromkeys(FAULTS, "crashed"), **dict(map(json.loads, reports))}


def check() -> int:
    kind = "mutable inner graphs" if lines.LEGACY else "inner graphs frozen by convention"
    support = "a supported line" if lines.VERSION in lines.SUPPORTED else "not a tested line"
    print(f"PyTensor {pytensor.__version__}: {support}, with {kind}.\n", flush=True)
    with ThreadPoolExecutor() as pool:
        stock, shim = pool.map(_outcomes, ("stock", "shim"))
    width = max(map(len, FAULTS))
    print(f"{'Fault':{width}}  {'Stock':20} Shim")
    for title in FAULTS:
        print(f"{title:{width}}  {stock[title]:20} {shim[title]}")
    mended = sum(stock[title] != "ok" == shim[title] for title in FAULTS)
    failed = sum(result != "ok" for result in shim.values())
    print(f"\nThe shim mends {mended} of these {len(FAULTS)} here; {failed} fail under it.")
    return 1 if failed else 0
