"""The wait for a first result, beside stock: `python -m benchmarks.compile_once`.

Every figure is CPU time from just after `import pymc`, installing the shim included, in a
new process. Each side has compile directories of its own, which start empty.
"""

import argparse
import compileall
import importlib.util
import itertools
import json
import math
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.measuring import heading, in_new_process, verdict

NAMES = """hierarchical_regression correlated_effects marginal_gp ar_garch gaussian_mixture
censored_survival"""
#: How many times faster than stock.
TARGETS = {"new data": 6, "other rows": 4, "same data": 2, "rebuilt": 4, "nutpie": 3}


class Bench:
    """One model. ``times[situation][side]`` is in seconds; the side "data" uses ``pm.Data``."""

    def __init__(self, model: str, root: Path, warm: bool) -> None:
        self.model, self.root, self.warm = model, root, warm
        # In a compile directory that earlier runs have used, new data must be new to it.
        self.seeds = itertools.count(random.randrange(10, 10**6) if warm else 1)
        self.times: dict[str, dict[str, float]] = defaultdict(dict)

    def run(self, task: str, side: str, seed: int, more_rows: int = 0) -> Any:
        folder = self.root / self.model / ("ours" if side == "ours" else "stock")
        flags = {} if self.warm else {"PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        arguments = (task, self.model, side, seed, more_rows, folder / "cache")
        return in_new_process("benchmarks.one_process", *arguments, env=flags)

    def measure(self, situation: str, task: str, sides: str, *cases: tuple[int, int]) -> None:
        """Keep each side's median over the cases, which are a seed and a number of rows."""
        samples: dict[tuple[str, str], list[float]] = defaultdict(list)
        for case in cases:
            results = {side: self.run(task, side, *case) for side in sides.split()}
            for side, result in results.items():
                samples[situation, side].append(result["seconds"])
                if "rebuilt" in result:
                    samples["rebuilt", side].append(result["rebuilt"])
            stock, ours = (results[side].get("values", ()) for side in ("stock", "ours"))
            pairs = zip(stock, ours, strict=True)
            assert all(math.isclose(a, b, rel_tol=1e-7, abs_tol=1e-8) for a, b in pairs), situation
        for (name, side), seconds in samples.items():
            self.times[name][side] = statistics.median(seconds)

    def gradients(self) -> None:
        self.measure("empty cache", "gradient", "stock ours", (0, 0))
        if self.warm:
            del self.times["empty cache"]
        self.measure("same data", "rebuilt", "stock ours", (0, 0))
        self.run("gradient", "data", 0)
        for situation, more_rows in (("new data", (0, 0, 0)), ("other rows", (37, 11, 53))):
            cases = [(next(self.seeds), rows) for rows in more_rows]
            self.measure(situation, "gradient", "stock data ours", *cases)
        self.times["per call"] = self.run("calls", "ours", 0)

    def after_warming(self, situation: str, task: str, sides: str) -> None:
        for side in sides.split():
            self.run(task, side, 0)
        self.measure(situation, task, sides, (next(self.seeds), 0))


def report(results: dict[str, dict[str, dict[str, float]]]) -> None:
    situations = list(dict.fromkeys(s for times in results.values() for s in times))
    for situation in situations:
        rows = [times[situation] for times in results.values() if situation in times]
        mean = {side: statistics.geometric_mean(row[side] for row in rows) for side in rows[0]}
        scale, unit = (1e6, "µs") if situation == "per call" else (1, "s")
        shown = ", ".join(f"{side} {value * scale:.2f} {unit}" for side, value in mean.items())
        if situation in TARGETS:
            verdict(
                f"{situation} ({shown})", mean["stock"] / mean["ours"], at_least=TARGETS[situation]
            )
        elif situation == "whole fit":
            print(f"{situation} ({shown})")
        else:
            verdict(f"{situation} ({shown})", mean["ours"] / mean["stock"], at_most=1.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=NAMES.split(), choices=NAMES.split())
    parser.add_argument("--no-sampling", action="store_true", help="skip nutpie and the whole fit")
    parser.add_argument(
        "--warm",
        action="store_true",
        help="use your own compile directory, and skip the empty cache",
    )
    parser.add_argument("--save", action="store_true", help="write benchmarks/results/")
    given = parser.parse_args()
    heading("Compile once")
    for package in ("frozen_graph", "pytensor_compat"):  # As installing a wheel does.
        compileall.compile_dir(Path(importlib.util.find_spec(package).origin).parent, quiet=1)
    file = Path(__file__).with_name("results") / f"compile_once-{version('pytensor')}.json"
    with tempfile.TemporaryDirectory() as root:
        benches = [Bench(model, Path(root), given.warm) for model in given.models]
        stages = [bench.gradients for bench in benches]
        if not given.no_sampling:
            stages += [partial(b.after_warming, "nutpie", "draw", "stock ours") for b in benches]
            stages.append(partial(benches[0].after_warming, "whole fit", "fit", "stock data ours"))
        for number, stage in enumerate(stages, 1):
            stage()
            print(f"{number} of {len(stages)} done", file=sys.stderr, flush=True)
            results = {bench.model: bench.times for bench in benches}
            if given.save:
                file.write_text(json.dumps(results, indent=1) + "\n")
    print("Geometric means, and how many times faster (or, with 'at most', slower) than stock:")
    report(results)


if __name__ == "__main__":
    main()
