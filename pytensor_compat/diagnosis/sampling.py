"""Why nutpie's sampler stopped. It reports only a number that a callback returned."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from pytensor_compat.cache import origin
from pytensor_compat.diagnosis import calls
from pytensor_compat.diagnosis.names import listed
from pytensor_compat.upstream import nutpie_models
from pytensor_compat.upstream.nutpie_models import CompiledModel

#: The seconds for which a sampler may go on after a callback has failed.
_PATIENCE = 0.2


def _explained(error: Exception, compiled: CompiledModel, function: Any, point: Any) -> Exception:
    fgraph = function.maker.fgraph
    values = [point, *nutpie_models.data_of(compiled, function).values()]
    calls.explain(error, fgraph, dict(zip(fgraph.inputs, values, strict=True)))
    return error


def _densities(model: Any, compiled: CompiledModel, point: np.ndarray) -> dict[str, float]:
    """Each variable's log density, compiled as the sampler's is, and on the sampler's data."""
    variables = [*model.basic_RVs, *model.potentials]
    data = nutpie_models.data_of(compiled, compiled.logp_func)
    function = model.compile_fn(
        [term.sum() for term in model.logp(variables, sum=False)],
        inputs=model.value_vars,
        givens={v: v.type.filter_variable(value) for v, value in data.items()},
        mode="NUMBA",
        on_unused_input="ignore",
    )
    parts = nutpie_models.parts_of(compiled, point)
    values = function({v.name: parts[v.name].astype(v.dtype) for v in model.value_vars})
    return {v.name: float(value) for v, value in zip(variables, values, strict=True)}


def _bad_start(compiled: CompiledModel, logp: Any, gradient: Any, point: np.ndarray) -> list[str]:
    written = calls.written(compiled.logp_func.maker.fgraph)
    model: Any = origin.model_of(written.origin) if written else None
    if model is not None and not np.isfinite(logp):
        bad: dict[str, list[str]] = {}
        for name, density in _densities(model, compiled, point).items():
            if not np.isfinite(density):
                bad.setdefault(str(density), []).append(name)
        found = [f"the log density of {listed(own)} is {value}" for value, own in bad.items()]
    else:
        found = [] if np.isfinite(logp) else [f"the log density is {logp}"]
    names = {value.name: rv.name for value, rv in model.values_to_rvs.items()} if model else {}
    parts = nutpie_models.parts_of(compiled, gradient)
    if own := [
        names.get(name, name) for name, part in parts.items() if not np.isfinite(part).all()
    ]:
        found.append(f"the gradient is not finite for {listed(own)}")
    elif not found and (own := [names.get(n, n) for n, part in parts.items() if not part.all()]):
        found.append(f"the gradient is zero for {listed(own)}, which nutpie refuses")
    return found


def _explain_start(stopped: RuntimeError, compiled: CompiledModel) -> None:
    """Each of the sampler's starts has failed, so one more shows why. It may raise an error."""
    point, function = compiled.initial_point_func(0), compiled.logp_func
    try:
        data = nutpie_models.data_of(compiled, function).values()
        logp, gradient = function.vm.jit_fn(point.copy(), *data)
    except Exception as error:
        raise _explained(error, compiled, function, point) from None
    if found := _bad_start(compiled, logp, gradient, point):
        advice = "Check the data, or give `initvals`. `model.debug()` shows the values."
        stopped.args = (f"At the start, {', and '.join(found)}. {advice}\n{stopped}",)


class _Watched:
    """Stands in for the sampler's Rust object, and gives no draws once a callback has failed."""

    def __init__(self, compiled: CompiledModel, start: Callable[[], Any]) -> None:
        callbacks = {
            compiled.logp_func: compiled.compiled_logp_func,
            compiled.expand_func: compiled.compiled_expand_func,
        }
        self._compiled = compiled
        self._watches = {
            function: callback.failures.watch(compiled.user_data.ctypes.data)
            for function, callback in callbacks.items()
            if hasattr(callback, "failures")  # nutpie's own callbacks keep no error.
        }
        self._running = start()

    def __getattr__(self, name: str) -> object:
        return getattr(self._running, name)

    def _checked(self, result: object = None) -> object:
        for function, watch in self._watches.items():
            if watch.failure:
                error, point = watch.failure
                with contextlib.suppress(RuntimeError):  # That no start was found.
                    self._running.abort()
                raise _explained(error, self._compiled, function, point) from None
        return result

    def inspect(self) -> object:
        return self._checked(self._running.inspect())

    def take_results(self) -> object:
        return self._checked(self._running.take_results())

    def wait(self, timeout: float | None = None) -> None:
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            try:
                return self._running.wait(min(_PATIENCE, max(end - time.monotonic(), 0)))
            except TimeoutError:
                self._checked()
                if time.monotonic() >= end:
                    raise
            except RuntimeError as stopped:
                self._checked()
                if nutpie_models.NO_START in str(stopped):
                    _explain_start(stopped, self._compiled)
                raise


def make_sampler(stock: Callable[..., object]) -> Callable[..., object]:
    def wrapper(compiled: CompiledModel, *rest: object) -> object:
        return _Watched(compiled, lambda: stock(compiled, *rest))

    return wrapper
