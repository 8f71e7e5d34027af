"""The wait after each edit to a model, beside stock: `python -m benchmarks.modelling_loop`.

Every figure is CPU time from just after `import pymc`, in a new process. Each side has compile
directories of its own, which start empty for each chain and which it keeps along the chain.
"""

import argparse
import compileall
import importlib.util
import json
import math
import statistics
import sys
import tempfile
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.measuring import heading, in_new_process, verdict

CHAINS, EDITS = ("wages", "visits", "votes"), 5
#: How many times sooner than stock.
TARGETS = {
    "first gradient after an edit": 3,
    "first nutpie draw after an edit": 2.5,
    "never seen, after `cache warm`": 3,
    "empty cache": 1.3,
}


class Bench:
    """``rows[situation]`` has one row for each model, with each side's seconds."""

    def __init__(self, root: Path, edits: int) -> None:
        self.root, self.edits = root, edits
        self.rows: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def run(self, task: str, side: str, chain: str, edits: int, folder: str) -> Any:
        place = self.root / side / folder
        flags = {"PYTENSOR_FLAGS": f"base_compiledir={place},mode=NUMBA"}
        arguments = (task, side, chain, edits, place / "cache")
        return in_new_process("benchmarks.modelling_loop_step", *arguments, env=flags)

    def compare(self, task: str, chain: str, edits: int, folder: str) -> dict[str, Any]:
        stock, ours = (self.run(task, side, chain, edits, folder) for side in ("stock", "ours"))
        pairs = zip(stock.get("values", ()), ours.get("values", ()), strict=True)
        assert all(math.isclose(a, b, rel_tol=1e-7, abs_tol=1e-8) for a, b in pairs), (chain, edits)
        row = {"model": f"{chain} {edits}", "stock": stock["seconds"], "ours": ours["seconds"]}
        print(task, row, file=sys.stderr, flush=True)
        return row

    def gradients(self, chain: str) -> None:
        self.rows["empty cache"].append(self.compare("gradient", chain, 0, chain))
        for edits in range(1, self.edits + 1):
            row = self.compare("gradient", chain, edits, chain)
            self.rows["first gradient after an edit"].append(row)
            row = self.run("calls", "ours", chain, edits, chain)
            self.rows["per call"].append({"model": f"{chain} {edits}", **row})

    def draws(self, chain: str) -> None:
        rows = [self.compare("draw", chain, n, f"{chain}-nutpie") for n in range(self.edits + 1)]
        self.rows["first nutpie draw after an edit"] += rows[1:]

    def never_seen(self, chains: list[str]) -> None:
        """Stock runs the same warming graphs and models, which fill its own cache."""
        for side in ("stock", "ours"):
            self.run("warm", side, chains[0], 0, "warmed")
        for chain in chains:
            row = self.compare("gradient", chain, self.edits, "warmed")
            self.rows["never seen, after `cache warm`"].append(row)

    def report(self) -> None:
        print("Geometric means, and how many times sooner (or, per call, slower) than stock:")
        for situation, rows in self.rows.items():
            stock, ours = (statistics.geometric_mean(r[s] for r in rows) for s in ("stock", "ours"))
            if situation in TARGETS:
                title = f"{situation} (stock {stock:.2f} s, ours {ours:.2f} s)"
                verdict(title, stock / ours, at_least=TARGETS[situation])
            else:
                title = f"{situation} (stock {stock * 1e6:.1f} µs, ours {ours * 1e6:.1f} µs)"
                verdict(title, ours / stock, at_most=1.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", nargs="+", default=list(CHAINS), choices=CHAINS)
    parser.add_argument("--edits", type=int, default=EDITS, choices=range(1, EDITS + 1))
    parser.add_argument("--no-sampling", action="store_true", help="skip nutpie")
    parser.add_argument("--no-warming", action="store_true", help="skip `cache warm`")
    parser.add_argument("--save", action="store_true", help="write benchmarks/results/")
    given = parser.parse_args()
    heading("The modelling loop")
    for package in ("frozen_graph", "pytensor_compat"):  # As installing a wheel does.
        compileall.compile_dir(Path(importlib.util.find_spec(package).origin).parent, quiet=1)
    with tempfile.TemporaryDirectory() as root:
        bench = Bench(Path(root), given.edits)
        for chain in given.chains:
            bench.gradients(chain)
            if not given.no_sampling:
                bench.draws(chain)
        if not given.no_warming:
            bench.never_seen(given.chains)
    if given.save:
        file = Path(__file__).with_name("results") / f"modelling_loop-{version('pytensor')}.json"
        file.write_text(json.dumps(bench.rows, indent=1) + "\n")
    bench.report()


if __name__ == "__main__":
    main()
