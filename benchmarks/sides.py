"""Stock and this library, each with its own caches, taking turns in new processes."""

import argparse
import compileall
import contextlib
import json
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measuring import ROOT, children_seconds, in_new_process

SIDES = ("stock", "ours")


class Sides:
    """With ``own_compiledir``, PyTensor's own caches are the user's, and so may be warm."""

    def __init__(self, root: Path, own_compiledir: bool) -> None:
        self.root, self.own_compiledir = root, own_compiledir

    def run(self, side: str, task: str, builder: str, **options: object) -> dict[str, Any]:
        """``builder`` is ``module:function``, in this package.

        "wall" and "cpu" are of the whole process. Only the second holds on a busy machine.
        """
        folder, start, used = self.root / side, time.perf_counter(), children_seconds()
        flags = {} if self.own_compiledir else {"PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        arguments = task, f"benchmarks.{builder}", json.dumps(options), side, folder / "cache"
        result = in_new_process("benchmarks.one_process", *arguments, env=flags)
        return {**result, "wall": time.perf_counter() - start, "cpu": children_seconds() - used}

    def compare(self, task: str, builder: str, clock: str = "seconds", **options: object) -> Any:
        """Each side's time. The two must give the same values."""
        stock, ours = (self.run(side, task, builder, **options) for side in SIDES)
        pairs = zip(stock.get("values", ()), ours.get("values", ()), strict=True)
        assert all(math.isclose(a, b, rel_tol=1e-7, abs_tol=1e-8) for a, b in pairs), builder
        row = {"stock": stock[clock], "ours": ours[clock], "pieces": ours["pieces compiled"]}
        shown = "stock {stock:.2f} s, ours {ours:.2f} s, {pieces} pieces compiled".format(**row)
        if clock == "wall":
            shown += f"; in CPU time, stock {stock['cpu']:.1f} s, ours {ours['cpu']:.1f} s"
        print(f"  {task} {builder} {options}: {shown}", file=sys.stderr, flush=True)
        return row

    def refit(self, builder: str, **options: object) -> Any:
        """A whole default fit on new data, after a fit that left the caches filled."""
        self.compare("start_sampling", builder, **options, seed=0)
        return self.compare("sample", builder, "wall", **options, seed=1)


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--warm", action="store_true", help="use your own compile directory")
    return made


@contextlib.contextmanager
def new_sides(own_compiledir: bool = False) -> Iterator[Sides]:
    for package in ("frozen_graph", "pytensor_compat"):  # As installing a wheel does.
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.TemporaryDirectory() as root:
        yield Sides(Path(root), own_compiledir)
