"""One measurement of `compile_once`, in a process of its own. It prints JSON."""

import argparse
import functools
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

START = time.process_time()


def first_gradient(model: Any) -> Callable[[], Any]:
    outputs = [model.logp(), model.dlogp()]
    function = model.compile_fn(outputs, inputs=model.value_vars, mode="NUMBA", point_fn=False)
    function.trust_input = True
    point = model.initial_point(0)
    return functools.partial(function, *(point[v.name] for v in model.value_vars))


def gradient(build: Callable[[], Any]) -> dict[str, Any]:
    logp, slope = first_gradient(build())()
    return {"seconds": time.process_time() - START, "values": [float(logp), *slope.tolist()]}


def rebuilt(build: Callable[[], Any]) -> dict[str, Any]:
    """The first result, and then the median time for the model built again."""
    result, times = gradient(build), []
    for _ in range(3):
        start = time.process_time()
        first_gradient(build())()
        times.append(time.process_time() - start)
    return {**result, "rebuilt": float(np.median(times))}


def draw(build: Callable[[], Any]) -> dict[str, Any]:
    import nutpie

    compiled = nutpie.compile_pymc_model(build())
    nutpie.sample(
        compiled, draws=1, tune=1, chains=1, seed=1, progress_bar=False, return_raw_trace=True
    )
    return {"seconds": time.process_time() - START}


def fit(build: Callable[[], Any]) -> dict[str, Any]:
    def numba() -> dict[str, Any]:
        return {"compile_kwargs": {"mode": "NUMBA"}}  # PyMC 5 edits the dict.

    with build():
        pm.sample_prior_predictive(200, random_seed=1, **numba())
        trace = pm.sample(
            500,
            tune=500,
            chains=2,
            cores=1,
            random_seed=1,
            nuts_sampler="nutpie",
            progressbar=False,
            compute_convergence_checks=False,
        )
        pm.sample_posterior_predictive(trace, random_seed=1, progressbar=False, **numba())
        pm.compute_log_likelihood(trace, progressbar=False, **numba())
    return {"seconds": time.process_time() - START}


def calls(build: Callable[..., Any]) -> dict[str, Any]:
    import pytensor_compat as pc
    from benchmarks.measuring import per_call

    ours = first_gradient(build())
    ours()
    pc.uninstall()
    return per_call(
        ours=ours, stock=first_gradient(build()), data=first_gradient(build(shared=True))
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("task", "model", "side", "seed", "more_rows", "cache"):
        parser.add_argument(name)
    given = parser.parse_args()
    if given.side == "ours":
        import pytensor_compat

        pytensor_compat.install(cache=given.cache)
    from benchmarks.models import MODELS

    build = functools.partial(
        MODELS[given.model], int(given.seed), int(given.more_rows), shared=given.side == "data"
    )
    tasks = {task.__name__: task for task in (gradient, rebuilt, draw, fit, calls)}
    result = tasks[given.task](build)
    print(json.dumps({k: v if k == "values" else float(f"{v:.3g}") for k, v in result.items()}))


if __name__ == "__main__":
    main()
