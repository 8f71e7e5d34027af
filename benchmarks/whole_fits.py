"""A whole default `pm.sample` with its imports, by the clock: `python -m benchmarks.whole_fits`."""

import time

from benchmarks.measuring import at_least, heading
from benchmarks.sides import new_sides, parser

#: A model, its options, and those of an edit.
MODELS = {
    "700 rows": ("modelling_loop_models:wages", {"edits": 2}, {"edits": 3}),
    "10,000 rows": ("likelihood_models:survey", {}, {"with_groups": True}),
}


def main() -> None:
    given = parser(__doc__).parse_args()
    heading("Whole fits")
    seed = time.time_ns() % 2**30 if given.warm else 1
    for name, (builder, options, edit) in MODELS.items():
        fits = {"first fit": options, "refit": {**options, "seed": seed}}
        with new_sides(given.warm) as sides:
            for situation, own in {**fits, "edit": {**edit, "seed": seed}}.items():
                row = sides.compare("sample", builder, "wall", **own)
                at_least(f"{name}, {situation}", [row], 1)


if __name__ == "__main__":
    main()
