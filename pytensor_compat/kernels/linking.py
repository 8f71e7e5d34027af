"""The Numba linker under the shim: what it gives for a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

from pytensor.graph.basic import Variable
from pytensor.graph.destroyhandler import DestroyHandler
from pytensor.graph.fg import FunctionGraph

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.cache import environment, origin, report
from pytensor_compat.cache.lookup import Bypass
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.conversion.thawing import instantiate, new_inputs
from pytensor_compat.diagnosis import calls
from pytensor_compat.kernels import fallback, serving
from pytensor_compat.kernels.data import indices, preparing, split
from pytensor_compat.kernels.data.columns import by_column
from pytensor_compat.kernels.data.keeping import Keeping
from pytensor_compat.kernels.data.preparing import STAGE
from pytensor_compat.kernels.kernel import Kernel
from pytensor_compat.kernels.runtime.arguments import Signature, likely_kind
from pytensor_compat.kernels.runtime.binding import Constants
from pytensor_compat.parameters.kernel_inputs import generalize
from pytensor_compat.upstream import gates, numba_backend, numba_runtime
from pytensor_compat.upstream.numba_layout import GENERATOR


class BoundKernel(functools.partial[object]):
    """What ``fn.vm.jit_fn`` is: callable with the stock signature, from Python and from Numba.

    As a ``partial``, it passes a call on to the machine code without a Python frame.
    """

    kernel: Kernel

    @classmethod
    def of(cls, kernel: Kernel, keeping: Keeping | None = None) -> BoundKernel:
        """With ``keeping``, that serves calls from Python, and ``kernel`` those from Numba."""
        bound = cls(keeping or kernel)
        bound.kernel = kernel
        if keeping is None:
            kernel.on_choice = bound._switch_to
        return bound

    def _switch_to(self, function: Callable[..., object]) -> None:
        self.__setstate__((function, (), {}, vars(self)))  # type: ignore[operator]

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled, (self.kernel.graph, self.kernel.constants)

    @functools.cached_property
    def dispatcher(self) -> Callable[..., object]:
        """An ordinary Numba function that calls the driver by its address."""
        lowering, kernel = import_module("pytensor_compat.upstream.numba_lowering"), self.kernel

        def find(kinds: Signature) -> object:
            kinds = tuple(GENERATOR if kind.dtype == GENERATOR.dtype else kind for kind in kinds)
            if kernel.fits(kinds) and (binding := kernel.binding(kinds)):
                return lowering.Callee(binding.driver, binding.table, binding.results)
            return kernel.stock

        calling = lowering.calling(len(kernel.types), find)
        return numba_backend.timed(calling, kernel.record.timing("Numba"))

    def __getattr__(self, name: str) -> object:
        if name != numba_runtime.TYPE_ATTRIBUTE and (name.startswith("_") or name == "kernel"):
            raise AttributeError(name)
        return getattr(self.dispatcher, name)


def _unpickled(graph: FrozenFunctionGraph, constants: Constants) -> object:
    inputs = new_inputs(graph, nominal=False)
    count = len(inputs) - len(constants.values)
    pairs = zip(inputs[count:], constants.values, strict=True)
    hidden = [given.type.make_constant(given.type.filter(value)) for given, value in pairs]
    outputs = instantiate(graph, [*inputs[:count], *hidden]).outputs
    fgraph = FunctionGraph(inputs[:count], outputs, clone=False)
    fgraph.attach_feature(DestroyHandler())
    if not gates.KERNELS.is_open():  # In a new process, asking is what starts the runtime.
        return numba_backend.stock_function(fgraph)
    return BoundKernel.of(Kernel(fgraph, graph, constants, report.Record("a copy of a kernel")))


def _require_kernel(fgraph: FunctionGraph) -> None:
    if (obstacle := serving.obstacle(fgraph)) is not None:
        raise Bypass(obstacle)
    if (type_ := serving.type_without_code(fgraph)) is not None:
        raise Bypass(fallback.announced("an input's type has no machine code", type_))


def _kernel(
    fgraph: FunctionGraph, record: report.Record, outputs: Sequence[Variable] | None = None
) -> Kernel:
    """``outputs`` have the values of the graph's own, and take their place in machine code."""
    is_edited = outputs is not None and list(outputs) != fgraph.outputs
    edited = FunctionGraph(fgraph.inputs, outputs, clone=False) if is_edited else fgraph
    try:
        graph, values = generalize(edited)
    except Exception as error:
        raise Bypass(fallback.announced("the graph does not freeze", repr(error))) from error
    kinds = [likely_kind(type_in(given.type)) for given in graph.inputs[len(fgraph.inputs) :]]
    graph, stored, layouts = by_column(graph, values, kinds)  # type: ignore[arg-type]
    return Kernel(fgraph, graph, Constants(stored, layouts), record)


def _variables_of_model(record: report.Record) -> list[Variable]:
    model = origin.model_of(record.origin)
    return list(model.named_vars.values()) if model else []


def _announced(kernel: Kernel, values: Mapping[Variable, object]) -> Kernel:
    likely = [likely_kind(given.type, values.get(given)) for given in kernel.fgraph.inputs]
    kernel.announce(tuple(likely))  # type: ignore[arg-type]
    return kernel


def _in_parts(
    kernel: Kernel, outputs: Sequence[Variable], values: Mapping[Variable, Any]
) -> Keeping | None:
    """None unless some result of the shared data is worth keeping between calls."""
    fgraph, record = kernel.fgraph, kernel.record
    data = {v: values[v] for v in split.data_inputs(fgraph) if values.get(v) is not None}
    if (parts := preparing.in_parts(fgraph.inputs, outputs, data, record)) is None:
        return None
    ahead, rest = (BoundKernel.of(_announced(_kernel(part, record), values)) for part in parts)
    return Keeping([fgraph.inputs.index(given) for given in parts[0].inputs], ahead, rest)


def bound_kernel(
    fgraph: FunctionGraph, storage: Mapping[Variable, list[object]] | None = None
) -> BoundKernel | None:
    """The compiled form of a graph, or None if it has to take the stock path."""
    # Shared variables have their values already.
    values = {given: storage[given][0] for given in fgraph.inputs} if storage else {}
    with report.compiling("a graph") as (record, _):
        indices.check(fgraph.outputs, _variables_of_model(record))
        try:
            _require_kernel(fgraph)
            plain = preparing.opened(fgraph.outputs, record)
            outputs = preparing.with_fewer_rows(plain, record)
            kernel = _kernel(fgraph, record, None if outputs == plain else outputs)
            keeping = _in_parts(kernel, outputs, values)
        except Bypass as bypass:
            record.steps.append(report.Step.of("kernel", report.BYPASS, bypass.cause))
            return None
        return BoundKernel.of(kernel if keeping else _announced(kernel, values), keeping)


def for_fixed_data(kernel: Kernel, values: Mapping[Variable, Any], record: report.Record) -> Kernel:
    """A kernel with the same arguments, of which these must always have these values."""
    fgraph = kernel.fgraph
    if not (data := {given: values[given] for given in split.data_inputs(fgraph)}):
        return kernel
    if record is kernel.record:  # What was done for the function's own calls is not needed.
        record.steps[:] = [s for s in record.steps if not (s.is_pending or s.stage == STAGE)]
    with report.compiling(record.title, record), environment.with_flags(kernel.flags):
        compile_ = functools.partial(_kernel, record=record)
        outputs = preparing.with_fixed(
            preparing.opened(fgraph.outputs, record), data, compile_, record
        )
        try:
            indices.check(outputs, _variables_of_model(kernel.record))
        except IndexError as error:
            plain = str(error)
            calls.explain(error, fgraph, data)
            error.args = (str(error).removesuffix(f"\n{plain}"),)  # It would say the same twice.
            raise
        return _kernel(fgraph, record, preparing.with_fewer_rows(outputs, record))
