"""The shim's part in ``pytensor.function``: one record, one mode, one kernel for each compile."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pytensor.compile.io import In, Out
from pytensor.compile.mode import get_mode
from pytensor.graph.fg import FunctionGraph
from pytensor.link.basic import Linker

from pytensor_compat.cache import report
from pytensor_compat.collector import collecting_less
from pytensor_compat.diagnosis import calls
from pytensor_compat.ops import holding, outer_mode
from pytensor_compat.options import Options, in_force
from pytensor_compat.shim import inner_graphs, own_loops, verifying
from pytensor_compat.upstream import gates, lines
from pytensor_compat.upstream.numba_backend import timed

if TYPE_CHECKING:
    from pytensor.compile.executor import Function

# From the rewriting of a function to its linking: its record, and its graph as it was.
_under_way = weakref.WeakKeyDictionary[FunctionGraph, tuple[report.Record, FunctionGraph | None]]()


def _title(inputs: list[In], outputs: list[Out]) -> str:
    def names(specs: Sequence[In | Out]) -> str:
        shown = [spec.variable.name or "_" for spec in specs[:4]]
        return ", ".join([*shown, "..."] if len(specs) > 4 else shown)

    return f"function({names(inputs)}) -> {names(outputs)}"


def _turn(options: Options) -> contextlib.AbstractContextManager[None]:
    return verifying.turn if options.verify else contextlib.nullcontext()


def prepare_fgraph(stock: Callable[..., None]) -> staticmethod:
    def wrapper(
        inputs: list[In],
        outputs: list[Out],
        more: object,
        fgraph: FunctionGraph,
        *rest: object,
        **keywords: object,
    ) -> None:
        if (options := in_force()) is None:
            return stock(inputs, outputs, more, fgraph, *rest, **keywords)
        with _turn(options), report.compiling(_title(inputs, outputs)) as (record, is_outermost):
            if is_outermost:
                calls.note_graph(fgraph, record.origin)
                _under_way[fgraph] = record, verifying.snapshot(fgraph) if options.verify else None
            with own_loops.of_function(inputs):
                return stock(inputs, outputs, more, fgraph, *rest, **keywords)

    return staticmethod(wrapper)


def create(stock: Callable[..., Function]) -> Callable[..., Function]:
    def wrapper(maker: lines.FunctionMaker, *arguments: object, **keywords: object) -> Function:
        if (options := in_force()) is None:
            return stock(maker, *arguments, **keywords)
        mode = get_mode(maker.mode)
        record, original = _under_way.pop(maker.fgraph, (None, None))
        title = f"a copy of {_title(maker.inputs, maker.outputs)}"
        # Before 3.1, inner graphs are compiled while the outer one is linked.
        named = outer_mode.named_in(mode) if lines.REWRITES_WHILE_LINKING else None
        with _turn(options), report.compiling(title, record) as (record, is_outermost):
            timing = record.timing("linking") if is_outermost else contextlib.nullcontext()
            with collecting_less(), outer_mode.inherited(named), timing:
                function = stock(maker, *arguments, **keywords)
        if is_outermost:
            calls.note_graph(maker.fgraph, record.origin)
            calls.note_arguments(maker.fgraph, function.input_storage)
        if maker.profile and maker.profile.flag_time_thunks and options.reuse:
            if stats := gates.PROFILES.load("pytensor_compat.profiling.stats"):
                stats.time_steps(function.vm)
        for node in maker.fgraph.apply_nodes if lines.REWRITES_WHILE_LINKING else ():
            holding.show_compiled_graph(node.op)
        # 2.38 names an unnamed function after the file and line that compiled it.
        if is_outermost and isinstance(maker.name, str) and ".py:" not in maker.name:
            record.title = f"{maker.name}: {record.title}"
        if original is not None:
            verifying.check_first_call(function, original, mode, record)
        return function

    return wrapper


def fgraph_convert(stock: Callable[..., object]) -> Callable[..., object]:
    def wrapper(linker: Linker, fgraph: FunctionGraph, **options: object) -> object:
        if in_force() and (linking := gates.KERNELS.load("pytensor_compat.kernels.linking")):
            if lines.REWRITES_WHILE_LINKING:
                with own_loops.within(fgraph, is_ours=True):
                    inner_graphs.rewrite_all(fgraph)
            if (kernel := linking.bound_kernel(fgraph, options.get("storage_map"))) is not None:
                return kernel
        return stock(linker, fgraph, **options)

    return wrapper


def jit_compile(stock: Callable[..., object]) -> Callable[..., object]:
    def wrapper(linker: Linker, converted: object) -> object:
        if callable(converted):
            return converted
        function, record = stock(linker, converted), report.current()
        return timed(function, record.timing("Numba")) if record else function

    return wrapper
