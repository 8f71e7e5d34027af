"""Gradients and whole fits of likelihoods over many rows: `python -m benchmarks.likelihoods`.

For AVX2 on a machine that has more, set the variables that `--help` shows.
"""

import functools

from benchmarks.gradients import compare
from benchmarks.likelihood_models import LIKELIHOODS, model_of
from benchmarks.measuring import at_least, at_most, heading
from benchmarks.sides import new_sides, parser

FIVE = list(LIKELIHOODS)[:5]
AVX2 = "NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma OPENBLAS_CORETYPE=Haswell"


def main() -> None:
    options = parser(__doc__)
    options.epilog = AVX2
    options.add_argument("--models", nargs="+", choices=LIKELIHOODS)
    options.add_argument("--rows", nargs="+", type=int, default=[100, 10_000, 1_000_000])
    options.add_argument("--sides", nargs="+", default=["stock", "ours", "JAX"])
    options.add_argument("--fits", action="store_true", help="whole refits, in place of gradients")
    given = options.parse_args()
    heading("Likelihoods")
    if given.fits:
        with new_sides(given.warm) as sides:
            builder, names = "likelihood_models:model_of", given.models or FIVE
            fits = [sides.refit(builder, name=name, rows=10_000) for name in names]
        return at_least("whole default refit at 10,000 rows", fits, 2.5)
    for count in given.rows:
        rows = [
            compare(f"{name}, {count:,}", functools.partial(model_of, name, count), given.sides)
            for name in given.models or (LIKELIHOODS if count == 10_000 else FIVE)
        ]
        at_least(f"gradient at {count:,} rows", rows, 2.5 if count == 10_000 else 1)
        at_most("one call", rows, 1.05)
        if "JAX" in given.sides:
            at_most("one call", rows, 1, over="JAX")


if __name__ == "__main__":
    main()
