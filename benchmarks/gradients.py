"""A model's log density and gradient as a sampler calls it, on each side."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from pymc.blocking import DictToArrayBijection
from pymc.model.transform.optimization import freeze_dims_and_data

import pytensor_compat as pc
from benchmarks.measuring import per_call


def gradient(model: Any, side: str) -> Callable[[], Any]:
    """``side`` is "stock", "ours" or "JAX". The point is near the model's initial one."""
    if side == "JAX":  # It needs every length to be a constant.
        model = freeze_dims_and_data(model)
    point = model.initial_point(0)
    flat = DictToArrayBijection.map({v.name: point[v.name] for v in model.value_vars}).data
    flat = flat + np.random.default_rng(0).normal(0, 0.1, len(flat))
    with pc.installed() if side == "ours" else contextlib.nullcontext():
        function = model.logp_dlogp_function(
            ravel_inputs=True, initial_point=point, mode="JAX" if side == "JAX" else "NUMBA"
        )._pytensor_function
        shared = [cell.storage[0] for cell in function.input_storage[1:]]
        call = functools.partial(function.vm.jit_fn, flat, *shared)
        call()
    return (lambda: call()[1].block_until_ready()) if side == "JAX" else call


def compare(name: str, build: Callable[[], Any], sides: Iterable[str]) -> dict[str, Any]:
    """The seconds of one call on each side, and of the first. Ours must give stock's values."""
    calls, first = {}, {}
    for side in sides:
        start = time.process_time()
        calls[side] = gradient(build(), side)
        first[side] = time.process_time() - start
    for ours, stock in zip(calls["ours"](), calls["stock"](), strict=True):
        np.testing.assert_allclose(ours, stock, rtol=1e-8, atol=1e-8, err_msg=name)
    row = per_call(**calls)
    shown = "".join(f"{side:>7} {seconds * 1e6:9.1f} µs" for side, seconds in row.items())
    print(f"{name:28}{shown}  {row['stock'] / row['ours']:5.1f} times", flush=True)
    return {**row, "first": first}
