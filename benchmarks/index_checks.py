"""What checking every index adds to a gradient: `python -m benchmarks.index_checks`.

One side is our code with its checks taken out. No rows are merged, so every index is read.
"""

from unittest.mock import patch

from benchmarks.callbacks import Callback, builder, per_call
from benchmarks.measuring import heading
from pytensor_compat.cache.memory import clear_memory
from pytensor_compat.kernels.loops import elements
from pytensor_compat.kernels.vectors.terms import Term

MODELS = ("glm", "glm:family=normal", "varying_slopes", "lkj_slopes", "ordinal", "factorization")


def main() -> None:
    heading("One gradient without checks, and what they add")
    for name in MODELS:
        calls = {"checked": Callback(builder(name)(), "all rows")}
        clear_memory()
        with (
            patch.object(Term, "any_negative", lambda _: "false"),
            patch.object(elements, "checked_index", lambda _, index, *rest: index),
        ):
            calls["unchecked"] = Callback(builder(name)(), "all rows")
        clear_memory()
        checked, unchecked = per_call(calls, 40).values()
        print(f"{name:24}{unchecked * 1e6:9.1f} µs {checked / unchecked - 1:+6.1%}", flush=True)


if __name__ == "__main__":
    main()
