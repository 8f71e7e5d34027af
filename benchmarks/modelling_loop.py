"""The wait for the first gradient after each edit: `python -m benchmarks.modelling_loop`."""

from benchmarks.measuring import at_least, heading
from benchmarks.sides import SIDES, new_sides, parser

CHAINS, EDITS = ("wages", "visits", "votes"), 5


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--warming", action="store_true", help="start with `cache warm`")
    given, first, edited = options.parse_args(), [], []
    heading("The modelling loop")
    for builder in (f"modelling_loop_models:{chain}" for chain in CHAINS):
        with new_sides(given.warm) as sides:
            for side in SIDES if given.warming else ():
                sides.run(side, "warm", builder)
            rows = [sides.compare("gradient", builder, edits=n) for n in range(EDITS + 1)]
        first.append(rows[0])
        edited += rows[1:]
    at_least("first gradient of a new model", first, 3 if given.warming else 1.3)
    at_least("first gradient after an edit", edited, 3)


if __name__ == "__main__":
    main()
