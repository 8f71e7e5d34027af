"""The small model that ``check`` times: a fit, a refit on new data, and a fit after an edit.

Run as a module, it prints the seconds to the first gradient of each, as a line of JSON.
"""

from __future__ import annotations

import importlib.util
import json
import sys
import time
from typing import cast

import numpy as np
import pytensor
import pytensor.tensor as pt

import pytensor_compat

#: The number of rows, and whether the model has a second predictor.
FITS = {"first fit": (200, False), "refit on new data": (230, False), "after an edit": (230, True)}


def _with_pymc(x: np.ndarray, y: np.ndarray, edited: bool) -> None:
    pm = sys.modules["pymc"]
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("b") * x[0]
        if edited:
            mean += pm.Normal("c") * x[1]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    function(np.zeros(3 + edited))


def _with_pytensor(x: np.ndarray, y: np.ndarray, edited: bool) -> None:
    point = pt.dvector("point")
    mean = point[1] + point[2] * x[0]
    if edited:
        mean += point[3] * x[1]
    logp = (-0.5 * ((y - mean) / pt.exp(point[0])) ** 2 - point[0]).sum()
    gradient = cast(pt.TensorVariable, pt.grad(logp, point))
    pytensor.function([point], [logp, gradient])(np.zeros(3 + edited))


if __name__ == "__main__":
    if sys.argv[1:] == ["shim"]:
        pytensor_compat.install(cache=True)
    fit, rng = _with_pytensor, np.random.default_rng(0)
    if importlib.util.find_spec("pymc"):
        fit, _ = _with_pymc, importlib.import_module("pymc")
    for name, (rows, edited) in FITS.items():
        start = time.perf_counter()
        fit(rng.normal(size=(2, rows)), rng.normal(size=rows), edited)
        print(json.dumps([name, time.perf_counter() - start]), flush=True)
