"""The Numba linker under the shim: find the kernel for a graph, or make it."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any

import attrs
import llvmlite
import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from pytensor import config
from pytensor.graph.fg import FunctionGraph
from pytensor.scalar.basic import ScalarType
from pytensor.tensor.random.type import RandomGeneratorType
from pytensor.tensor.type import TensorType

from pytensor_compat.cache import environment, key, memory, report
from pytensor_compat.cache.fingerprint import UnkeyableError
from pytensor_compat.cache.lookup import Bypass
from pytensor_compat.cache.misses import explain_miss
from pytensor_compat.conversion.op_state import attributes_of
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.conversion.provenance import package_of
from pytensor_compat.kernels.hidden_arguments import Table
from pytensor_compat.kernels.kernel import BoundKernel, Kernel
from pytensor_compat.ops import outer_mode
from pytensor_compat.options import in_force
from pytensor_compat.parameters.kernel_inputs import generalize
from pytensor_compat.upstream import lines

_DISPATCH = "pytensor.link.numba.dispatch.basic"
_MOST_ARGUMENTS = 900  # Numba refuses a tuple of over 1000.
# Numba's settings that change the code which it emits.
_NUMBA_SETTINGS = (
    "BOUNDSCHECK DEBUGINFO_DEFAULT DEBUG_NRT ENABLE_AVX LLVM_REFPRUNE_PASS LOOP_VECTORIZE "
    "NRT_STATS OPT SLP_VECTORIZE USING_SVML"
)


@attrs.define(slots=False)
class _Request(key.Subject):
    hidden_types: list[Any]


def _machine(request: _Request) -> key.Parts:
    target, model, features = cpu_target.target_context.codegen().magic_tuple()
    settings = {name: getattr(numba.config, name, None) for name in _NUMBA_SETTINGS.split()}
    releases = {"numba": numba.__version__, "llvmlite": llvmlite.__version__}
    return {"target": target, "CPU": model, "CPU features": features, **settings, **releases}


def _implementations(request: _Request) -> key.Parts:
    """The Numba implementations that anyone but PyTensor has registered for this graph's ops."""
    module, found = sys.modules.get(_DISPATCH), {}
    if module is None:
        return {}
    things = [node.op.value.thing for body in request.graph.nested() for node in body.nodes]
    for thing in things:  # The list grows by the ops that other ops wrap.
        state = thing.state if hasattr(thing, "built") else attributes_of(thing)
        things += [state[name] for name in ("core_op", "scalar_op") if name in state]
    classes = {base for thing in things for base in getattr(thing, "cls", type(thing)).__mro__}
    for name, dispatcher in vars(module).items():
        for cls, handler in (
            getattr(dispatcher, "registry", {}).items() if callable(dispatcher) else ()
        ):
            handler = getattr(handler, "__wrapped__", handler)
            if cls in classes and package_of(handler) not in ("pytensor", "pytensor_compat"):
                found[f"{name} of {cls.__name__}"] = handler
    return {name: request.digest_of(found[name]) for name in sorted(found)}


def _link_time_rewrites(request: _Request) -> key.Parts:
    """Before 3.1, generating code for an inner graph rewrites it first."""
    if not lines.LEGACY:
        return {}
    options = in_force()
    settings = (outer_mode.current(), options and options.late_folding, config.mode)
    return {**key.registered_rewrites(request), "named in the mode": request.digest_of(settings)}


INGREDIENTS: dict[str, Callable[[Any], key.Parts]] = {
    "graph": lambda request: {"digest": request.graph.digest},
    "hidden arguments": lambda request: {"types": request.hidden_types},
    "user code": key.user_code,
    "implementations": _implementations,
    "rewrites": _link_time_rewrites,
    "config": lambda request: environment.flags(uses_c=False),
    "machine": _machine,
    "versions": key.versions,
}


def _check(fgraph: FunctionGraph) -> None:
    if numba.config.DISABLE_JIT or not config.numba__cache:
        raise Bypass("Numba's JIT or its cache is turned off")
    for variable in (*fgraph.inputs, *fgraph.outputs):
        if type(variable.type) not in (TensorType, ScalarType, RandomGeneratorType):
            raise Bypass(f"an input or output has the type {variable.type}")


def _new_kernel(request: _Request) -> Kernel:
    kernel = Kernel(request.graph, request.hidden_types)
    try:
        caught = kernel.generate()
    except Exception as error:
        raise Bypass(f"code for unknown lengths could not be generated: {error!r}") from error
    if kernel.stock_key is None:
        raise Bypass("an op runs in object mode, or its implementation has no cache key")
    for warning in caught:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    return kernel


def _find(request: _Request) -> tuple[Kernel, str, str]:
    try:
        name = key.Key.of(request, INGREDIENTS)
    except UnkeyableError as error:
        raise Bypass(str(error)) from error
    store, file = memory.store if request.portable else None, f"{name.digest}.kernel"
    known = memory.kernels.get(name.digest)
    if isinstance(known, str):
        raise Bypass(known)
    if known is not None and (store is None or known.is_kept_in(store)):
        return known, report.HIT, ""
    if store is not None and (code := memory.load(file, {})):
        kernel, outcome, reason = Kernel(request.graph, request.hidden_types), report.DISK_HIT, ""
    else:
        try:
            kernel, code, outcome = _new_kernel(request), {}, report.MISS
        except Bypass as bypass:
            memory.kernels.put(name.digest, str(bypass))
            raise
        reason = explain_miss("kernel", name, request.graph, store is not None)
    if store is not None:
        kernel.keep_in(store, file, code)
    else:
        kernel.keep_in_stock_cache()
    memory.kernels.put(name.digest, kernel)
    return kernel, outcome, reason


def bound_kernel(fgraph: FunctionGraph) -> BoundKernel | None:
    """The compiled form of a graph, or None if it has to take the stock path."""
    with report.compiling("a graph") as (record, _), global_compiler_lock:
        try:
            _check(fgraph)
            try:
                graph, values = generalize(fgraph)
            except Exception as error:
                raise Bypass(f"the graph does not freeze: {error!r}") from error
            if len(graph.inputs) > _MOST_ARGUMENTS:
                raise Bypass("it has too many inputs and constants")
            table = Table(values, [type_in(i.type) for i in graph.inputs[len(fgraph.inputs) :]])
            kernel, outcome, reason = _find(_Request(graph, table.types))
        except Bypass as bypass:
            record.steps.append(report.Step("kernel", report.BYPASS, str(bypass)))
            return None
        kernel.record = record
        kernel.note(outcome, reason)
        return BoundKernel.of(kernel, table)
