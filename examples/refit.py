"""Fit a PyMC model twice, in two processes and on different data: on stock, then with the shim."""

import os
import subprocess
import sys
import tempfile
import time


def fit(seed: int) -> None:
    """An ordinary PyMC script. Nothing here knows of the shim."""
    import numpy as np
    import nutpie  # noqa: F401  # Now, so that the wait below is for the fit alone.
    import pymc as pm

    rng = np.random.default_rng(seed)
    rows = 200 + 50 * seed
    group, x = rng.integers(8, size=rows), rng.normal(size=rows)
    y = rng.normal(rng.normal(size=8)[group] + seed * x, 0.5)
    start = time.perf_counter()
    with pm.Model():
        intercepts = pm.Normal("intercepts", 0, pm.HalfNormal("spread"), shape=8)
        mean = intercepts[group] + pm.Normal("slope", 0, 5) * x
        pm.Normal("y", mean, pm.HalfNormal("noise"), observed=y)
        quiet = {"progressbar": False, "compute_convergence_checks": False}
        trace = pm.sample(500, chains=2, nuts_sampler="nutpie", random_seed=seed, **quiet)
    slope = float(trace.posterior["slope"].mean())
    print(f"{rows} rows  {time.perf_counter() - start:5.1f} s  slope {slope:.2f}")


def main() -> None:
    print("The wait for pm.sample. Each side starts with empty caches; each fit is a new process.")
    for side, launcher in (("stock", []), ("shim", ["-m", "pytensor_compat", "run", "--cache"])):
        with tempfile.TemporaryDirectory() as folder:
            flags = {"PYTENSOR_FLAGS": f"base_compiledir={folder}", "PYTENSOR_COMPAT": "0"}
            for seed, title in ((1, "first fit"), (2, "refit")):
                command = [sys.executable, *launcher, __file__, str(seed)]
                done = subprocess.run(
                    command, env=os.environ | flags, capture_output=True, text=True
                )
                if done.returncode:
                    sys.exit(done.stderr)
                print(f"  {side:5}  {title:9}  {done.stdout.strip()}", flush=True)


if __name__ == "__main__":
    fit(int(sys.argv[1])) if sys.argv[1:] else main()
