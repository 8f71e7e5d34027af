"""Gradients of models with categories, mixtures and groups: `python -m benchmarks.categories`.

No rows are merged, so this times the loops. `--mmm` needs pymc-marketing, and so PyTensor 3.3.8.
"""

import argparse
import functools

from benchmarks import heavy_models
from benchmarks.category_models import MODELS
from benchmarks.measuring import heading


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("models", nargs="*", default=list(MODELS))
    options.add_argument("--mmm", action="store_true", help="an MMM of 8 regions, by its Function")
    options.add_argument("--classes", type=int, help="a softmax of so many, on a million rows")
    options.add_argument("--sides", nargs="+", default=["stock", "all rows"])
    given = options.parse_args()
    heading("One gradient (and compiling), then times faster than stock")
    if given.mmm:
        from benchmarks.gradients import compare as through_function

        through_function("mmm", functools.partial(heavy_models.mmm, geos=8), ["stock", "ours"])
        return
    from benchmarks.callbacks import compare

    if given.classes:
        build = functools.partial(heavy_models.softmax, 10**6, classes=given.classes)
        compare(f"softmax of {given.classes}", build, given.sides)
    for name in () if given.classes else given.models:
        compare(name, MODELS[name], given.sides)


if __name__ == "__main__":
    main()
