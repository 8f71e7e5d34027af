"""One measurement of `modelling_loop`, in a process of its own. It prints JSON."""

import argparse
import functools
import json
import time
from collections.abc import Callable
from typing import Any

from benchmarks.measuring import per_call
from benchmarks.one_process import START, first_gradient, gradient


def draw(build: Callable[[], Any]) -> dict[str, Any]:
    import nutpie

    compiled = nutpie.compile_pymc_model(build())
    nutpie.sample(
        compiled, draws=1, tune=1, chains=1, seed=1, progress_bar=False, return_raw_trace=True
    )
    return {"seconds": time.process_time() - START}


def calls(build: Callable[[], Any]) -> dict[str, Any]:
    import pytensor_compat as pc

    ours = first_gradient(build())
    ours()
    pc.uninstall()
    return per_call(ours=ours, stock=first_gradient(build()))


def warm(build: Callable[[], Any]) -> dict[str, Any]:
    from pytensor_compat.kernels import warming

    warming.warm(iter)
    return {}


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("task", "side", "chain", "edits", "cache"):
        parser.add_argument(name)
    given = parser.parse_args()
    if given.side == "ours":
        import pytensor_compat

        pytensor_compat.install(cache=given.cache)
    from benchmarks.modelling_loop_models import CHAINS

    task = {task.__name__: task for task in (gradient, draw, calls, warm)}[given.task]
    print(json.dumps(task(functools.partial(CHAINS[given.chain], int(given.edits)))))


if __name__ == "__main__":
    main()
