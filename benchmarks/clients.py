"""The first gradient of a client library's model: `python -m benchmarks.clients`.

It runs those libraries that are installed.
"""

from importlib.util import find_spec

from benchmarks.measuring import at_least, heading
from benchmarks.sides import new_sides, parser

#: For each library: a model, and each step's options and the figure to compare with.
CLIENTS = {
    "pymc_marketing.mmm": (
        "client_models:marketing_mix",
        {"first fit": ({"weeks": 120}, 1), "refit": ({"weeks": 150}, 3)},
    ),
    "pymc_extras.statespace": (
        "inner_loops_models:statespace",
        {"first fit": ({"steps": 100}, 1), "refit": ({"steps": 130}, 1)},
    ),
    "bambi": (
        "client_models:mixed_model",
        {
            "first fit": ({"terms": "age"}, 1),
            "refit": ({"terms": "age", "rows": 1200}, 1),
            "edit": ({"terms": "age + income", "rows": 1200}, 3),
        },
    ),
}


def main() -> None:
    given = parser(__doc__).parse_args()
    heading("Clients")
    for library in (name for name in CLIENTS if find_spec(name.partition(".")[0])):
        builder, steps = CLIENTS[library]
        with new_sides(given.warm) as sides:
            for situation, (options, figure) in steps.items():
                row = sides.compare("gradient", builder, library=library, **options)
                at_least(f"{library}, {situation}", [row], figure)
                assert situation != "refit" or not row["pieces"], "a refit compiled machine code"


if __name__ == "__main__":
    main()
