"""Fit one model to 20 data sets on two Dask workers, which share their compiles.

It needs PyMC, nutpie and the `dask` extra.
"""

import argparse
import json
import tempfile
import time

import numpy as np
from distributed import Client, LocalCluster

from pytensor_compat.dask import ShimPlugin


def fit(seed: int) -> float:
    """The posterior mean of a slope. Nothing here knows of the shim."""
    import pymc as pm

    rng = np.random.default_rng(seed)
    x = rng.normal(size=200 + seed)
    y = rng.normal(0.1 * seed * x, 0.5)
    with pm.Model():
        pm.Normal("y", pm.Normal("slope") * x, pm.HalfNormal("noise"), observed=y)
        trace = pm.sample(
            500,
            chains=2,
            cores=1,
            nuts_sampler="nutpie",
            random_seed=seed,
            progressbar=False,
            compute_convergence_checks=False,
        )
    return float(trace.posterior["slope"].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock", action="store_true", help="leave the shim out, to compare")
    parser.add_argument("--data-sets", type=int, default=20)
    given = parser.parse_args()
    workers = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        tempfile.TemporaryDirectory() as cache,
        LocalCluster(**workers) as cluster,
        Client(cluster) as client,
    ):
        start = time.perf_counter()
        if not given.stock:
            client.register_plugin(ShimPlugin(cache=cache))
        slopes = client.gather(client.map(fit, range(given.data_sets)))
        seconds = time.perf_counter() - start
    print(json.dumps({"seconds": round(seconds, 1), "slopes": np.round(slopes, 2).tolist()}))


if __name__ == "__main__":
    main()
