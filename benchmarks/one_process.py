"""One measurement, in a process of its own. It prints JSON.

Its seconds are CPU time from just after the import of PyMC, or of the option "library".
They include turning the shim on.
"""

import argparse
import functools
import importlib
import json
import pkgutil
import time
from collections.abc import Callable
from typing import Any

import pymc as pm

Build = Callable[[], Any]


def first_gradient(model: Any) -> Callable[[], Any]:
    outputs = [model.logp(), model.dlogp()]
    function = model.compile_fn(outputs, inputs=model.value_vars, point_fn=False)
    function.trust_input = True
    point = model.initial_point(0)
    return functools.partial(function, *(point[v.name] for v in model.value_vars))


def gradient(build: Build) -> dict[str, Any]:
    logp, slopes = first_gradient(build())()
    return {"values": [float(logp), *slopes.tolist()]}


def sample(build: Build) -> dict[str, Any]:
    """With every default, but for the seed and the progress bar."""
    pm.sample(model=build(), random_seed=1, progressbar=False)
    return {}


def start_sampling(build: Build) -> dict[str, Any]:
    """Compiles all that `sample` does."""
    pm.sample(1, tune=1, model=build(), progressbar=False, compute_convergence_checks=False)
    return {}


def calls(build: Build) -> dict[str, Any]:
    import pytensor_compat as pc
    from benchmarks.measuring import per_call

    ours = first_gradient(build())
    ours()
    pc.uninstall()
    return {"calls": per_call(ours=ours, stock=first_gradient(build()))}


def warm(build: Build) -> dict[str, Any]:
    from pytensor_compat.kernels import warming

    warming.warm(iter)
    return {}


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("task", "builder", "options", "side", "cache"):
        parser.add_argument(name)
    given, counts = parser.parse_args(), {}
    options = json.loads(given.options)
    importlib.import_module(options.pop("library", "pymc"))
    start = time.process_time()
    if given.side == "ours":
        import pytensor_compat as pc

        pc.install(cache=given.cache)
    tasks = {task.__name__: task for task in (gradient, sample, start_sampling, calls, warm)}
    build = functools.partial(pkgutil.resolve_name(given.builder), **options)
    result = tasks[given.task](build)
    if given.side == "ours":
        counts = {"pieces compiled": pc.cache_info().piece_misses}
    print(json.dumps({"seconds": time.process_time() - start, **counts, **result}))


if __name__ == "__main__":
    main()
