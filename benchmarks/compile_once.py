"""The wait for a first result, beside stock: `python -m benchmarks.compile_once`.

Every figure is CPU time from just after `import pymc`, installing the shim included, in a
new process and in PyTensor's default mode. Each side has compile directories of its own,
which start empty.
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
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.measuring import heading, in_new_process, verdict

GROUPS = {
    "everyday": "hierarchical_regression correlated_effects marginal_gp ar_garch "
    "gaussian_mixture censored_survival",
    "small": "small_regression eight_schools",
    "own code": "custom_distribution users_op",
}
NAMES = " ".join(GROUPS.values()).split()
#: How many times faster than stock.
TARGETS = {("everyday", "other rows"): 10, ("own code", "new data"): 3}
#: How many times slower than stock, at most.
LIMITS = {"empty cache": 1.05, "per call": 1.1}


class Bench:
    """One model. ``times[situation][side]`` is in seconds; the side "data" uses ``pm.Data``."""

    def __init__(self, model: str, root: Path, given: argparse.Namespace) -> None:
        self.model, self.root, self.given = model, root, given
        # In a compile directory that earlier runs have used, new data must be new to it.
        self.seeds = itertools.count(random.randrange(10, 10**6) if given.warm else 1)
        self.times: dict[str, dict[str, float]] = defaultdict(dict)

    def run(self, task: str, side: str, **options: object) -> Any:
        folder = self.root / self.model / ("ours" if side == "ours" else "stock")
        flags = {} if self.given.warm else {"PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        arguments = (task, self.model, side, folder / "cache", json.dumps(options))
        return in_new_process("benchmarks.one_process", *arguments, env=flags)

    def measure(self, situation: str, task: str, sides: str, *cases: dict[str, object]) -> None:
        """Keep each side's median over the cases, which are the model's options."""
        samples: dict[str, list[float]] = defaultdict(list)
        for case in cases[: self.given.samples]:
            results = {side: self.run(task, side, **case) for side in sides.split()}
            for side, result in results.items():
                samples[side].append(result["seconds"])
            stock, ours = (results[side].get("values", ()) for side in ("stock", "ours"))
            pairs = zip(stock, ours, strict=True)
            assert all(math.isclose(a, b, rel_tol=1e-7, abs_tol=1e-8) for a, b in pairs), situation
        self.times[situation] = {side: statistics.median(own) for side, own in samples.items()}

    def gradients(self) -> None:
        self.measure("empty cache", "gradient", "stock ours", {})
        if self.given.warm:
            del self.times["empty cache"]
        self.measure("same data", "gradient", "stock ours", {})
        self.run("gradient", "data")
        for situation, sides, cases in (
            ("new data", "stock data ours", [{}] * 3),
            ("other rows", "stock data ours", [{"more_rows": rows} for rows in (37, 11, 53)]),
        ):
            seeded = [{**case, "seed": next(self.seeds)} for case in cases]
            self.measure(situation, "gradient", sides, *seeded)
        scales = [{"scale": 2.5 + next(self.seeds) % 1000 / 8} for _ in range(3)]
        self.measure("changed prior", "gradient", "stock data ours", *scales)
        self.times["per call"] = self.run("calls", "ours")

    def whole_fits(self) -> None:
        sides = "stock data ours"
        for side in sides.split():
            self.run("fit", side)
        self.measure("whole fit", "fit", sides, {"seed": next(self.seeds)})
        self.measure("whole fit after an edit", "fit", sides, {"edited": True})


def report(results: dict[str, dict[str, dict[str, float]]]) -> None:
    for group, names in GROUPS.items():
        models = [results[name] for name in names.split() if name in results]
        for situation in dict.fromkeys(situation for times in models for situation in times):
            rows = [times[situation] for times in models if situation in times]
            mean = {side: statistics.geometric_mean(row[side] for row in rows) for side in rows[0]}
            scale, unit = (1e6, "µs") if situation == "per call" else (1, "s")
            shown = ", ".join(f"{side} {value * scale:.2f} {unit}" for side, value in mean.items())
            title = f"{group}, {situation} ({shown})"
            if situation in LIMITS:
                verdict(title, mean["ours"] / mean["stock"], at_most=LIMITS[situation])
            else:
                target = TARGETS.get((group, situation), 1)
                verdict(title, mean["stock"] / mean["ours"], at_least=target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=NAMES, choices=NAMES)
    parser.add_argument("--samples", type=int, default=3, choices=(1, 3), help="of each refit")
    parser.add_argument("--no-sampling", action="store_true", help="skip the whole fits")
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
        benches = {model: Bench(model, Path(root), given) for model in given.models}
        stages = [bench.gradients for bench in benches.values()]
        if NAMES[0] in benches and not given.no_sampling:
            stages.insert(1, benches[NAMES[0]].whole_fits)
        for number, stage in enumerate(stages, 1):
            stage()
            print(f"{number} of {len(stages)} done", file=sys.stderr, flush=True)
            results = {model: bench.times for model, bench in benches.items() if bench.times}
            if given.save:
                file.write_text(json.dumps(results, indent=1) + "\n")
    print("Geometric means, and how many times faster (or, with 'at most', slower) than stock:")
    report(results)


if __name__ == "__main__":
    main()
