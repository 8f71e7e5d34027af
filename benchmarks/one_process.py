"""One measurement of `compile_once`, in a process of its own. It prints JSON."""

import argparse
import functools
import json
import time
from collections.abc import Callable
from typing import Any

import pymc as pm

START = time.process_time()


def first_gradient(model: Any) -> Callable[[], Any]:
    outputs = [model.logp(), model.dlogp()]
    function = model.compile_fn(outputs, inputs=model.value_vars, point_fn=False)
    function.trust_input = True
    point = model.initial_point(0)
    return functools.partial(function, *(point[v.name] for v in model.value_vars))


def gradient(build: Callable[[], Any]) -> dict[str, Any]:
    logp, slope = first_gradient(build())()
    return {"seconds": time.process_time() - START, "values": [float(logp), *slope.tolist()]}


def fit(build: Callable[[], Any]) -> dict[str, Any]:
    """With the default sampler, which is nutpie from PyMC 6 on."""
    with build():
        pm.sample_prior_predictive(200, random_seed=1)
        trace = pm.sample(
            500,
            tune=500,
            chains=2,
            cores=1,
            random_seed=1,
            progressbar=False,
            compute_convergence_checks=False,
        )
        pm.sample_posterior_predictive(trace, random_seed=1, progressbar=False)
        pm.compute_log_likelihood(trace, progressbar=False)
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
    for name in ("task", "model", "side", "cache", "options"):
        parser.add_argument(name)
    given = parser.parse_args()
    if given.side == "ours":
        import pytensor_compat

        pytensor_compat.install(cache=given.cache)
    from benchmarks.models import MODELS, OTHERS

    options = {**json.loads(given.options), "shared": given.side == "data"}
    build = functools.partial({**MODELS, **OTHERS}[given.model], **options)
    tasks = {task.__name__: task for task in (gradient, fit, calls)}
    result = tasks[given.task](build)
    print(json.dumps({k: v if k == "values" else float(f"{v:.3g}") for k, v in result.items()}))


if __name__ == "__main__":
    main()
