"""How compiling grows with the size of a model: `python -m benchmarks.large_models`.

Name the parts to run. "huge" takes many minutes, so it runs only if it is named.
"""

import argparse
import functools
import json
import resource
import sys
import tempfile
import time

from benchmarks.measuring import at_least, heading, in_new_process, verdict
from benchmarks.sides import new_sides

MANY = "heavy_models:many_variables"
SIZES = {"many_variables": (10, 100), "panel": (3, 30)}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def one_size(name: str, size: int) -> dict[str, float]:
    """From building a model to its first draws. A fit of size 1 first pays the fixed costs."""
    import pytensor_compat as pc
    from benchmarks import heavy_models
    from benchmarks.one_process import start_sampling

    pc.install()
    build = getattr(heavy_models, name)
    start_sampling(functools.partial(build, 1))
    before, start = peak_megabytes(), time.process_time()
    start_sampling(functools.partial(build, size))
    seconds, peak = time.process_time() - start, peak_megabytes()
    return {"seconds": seconds, "peak MB": peak, "added MB": peak - before}


def measured(name: str, size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        flags = {"PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        row = in_new_process("benchmarks.large_models", "--one", name, size, env=flags)
    print(f"  {name}({size}): " + ", ".join(f"{value:.1f} {unit}" for unit, value in row.items()))
    return row


def sooner() -> None:
    """The refit has the same data, so that stock too finds all its machine code."""
    with new_sides() as sides:
        for situation in ("first fit", "refit"):
            row = sides.compare("gradient", MANY, n=100)
            at_least(f"first gradient of 300 variables, {situation}", [row], 3)


def growth() -> None:
    for name, sizes in SIZES.items():
        small, large = (measured(name, size) for size in sizes)
        for unit in ("seconds", "added MB"):
            verdict(f"{name}, ten times the size: {unit}", large[unit] / small[unit], at_most=13)


def gradient() -> None:
    from benchmarks import callbacks

    row = callbacks.compare(
        "many_variables", callbacks.builder("many_variables"), ("stock", "ours")
    )
    at_least("one gradient of 300 variables", [row], 1)


def huge() -> None:
    verdict("3,000 variables: peak MB", measured("many_variables", 1000)["peak MB"], at_most=4000)


def main() -> None:
    parts = {part.__name__: part for part in (sooner, growth, gradient, huge)}
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--parts", nargs="+", choices=parts, default=list(parts)[:-1])
    options.add_argument("--one", nargs=2, metavar=("MODEL", "SIZE"), help="print one measurement")
    given = options.parse_args()
    if given.one:
        return print(json.dumps(one_size(given.one[0], int(given.one[1]))))
    heading("Large models")
    for name in given.parts:
        parts[name]()


if __name__ == "__main__":
    main()
