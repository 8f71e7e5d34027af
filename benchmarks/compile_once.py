"""The wait for a refit's first gradient, and one call: `python -m benchmarks.compile_once`."""

import time
from collections import defaultdict
from typing import Any

from benchmarks.measuring import at_least, at_most, heading
from benchmarks.sides import new_sides, parser

EVERYDAY = (
    *("hierarchical_regression", "correlated_effects", "marginal_gp"),
    *("ar_garch", "gaussian_mixture", "censored_survival"),
)
OTHERS = ("small_regression", "eight_schools", "custom_distribution", "users_op")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", default=EVERYDAY, choices=EVERYDAY + OTHERS)
    options.add_argument("--with-data", action="store_true", help="use pm.Data on both sides")
    given, rows = options.parse_args(), defaultdict[str, list[Any]](list)
    heading("Compile once")
    seed = time.time_ns() % 2**30  # A compile directory that is warm must not know the data.
    cases: dict[str, dict[str, Any]] = {
        "first fit": {},
        "new data with other rows": {"seed": seed, "more_rows": 37},
        "another prior": {"scale": 2.5 + seed % 1000 / 8},
    }
    with new_sides(given.warm) as sides:
        for name in given.models:
            for situation, case in cases.items():
                row = sides.compare("gradient", f"models:{name}", shared=given.with_data, **case)
                rows[situation].append(row)
            rows["call"].append(sides.run("ours", "calls", f"models:{name}")["calls"])
            print(f"  one call: {rows['call'][-1]}", flush=True)
    for situation, case in cases.items():
        at_least(f"first gradient, {situation}", rows[situation], 3.5 if case else 1)
    at_least("one call", rows["call"], 1.5)
    at_most("one call", rows["call"], 1.05)


if __name__ == "__main__":
    main()
