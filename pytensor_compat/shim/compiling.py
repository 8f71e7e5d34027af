"""The shim's part in ``pytensor.function``: one record, one mode, one kernel for each compile."""

from __future__ import annotations

import weakref
from typing import Any

from pytensor.compile.mode import get_mode

from pytensor_compat.cache import report
from pytensor_compat.collector import collecting_less
from pytensor_compat.ops import holding, outer_mode
from pytensor_compat.options import in_force
from pytensor_compat.shim import verifying
from pytensor_compat.upstream import gates, lines

# From the rewriting of a function to its linking: its record, and its graph as it was.
_under_way: weakref.WeakKeyDictionary[Any, tuple[report.Record, Any]] = weakref.WeakKeyDictionary()


def _title(inputs: Any, outputs: Any) -> str:
    def names(specs: Any) -> str:
        shown = [spec.variable.name or "_" for spec in specs[:4]]
        return ", ".join([*shown, "..."] if len(specs) > 4 else shown)

    return f"function({names(inputs)}) -> {names(outputs)}"


def prepare_fgraph(stock: Any) -> Any:
    def wrapper(
        inputs: Any, outputs: Any, more: Any, fgraph: Any, *rest: Any, **keywords: Any
    ) -> Any:
        if (options := in_force()) is None:
            return stock(inputs, outputs, more, fgraph, *rest, **keywords)
        with report.compiling(_title(inputs, outputs)) as (record, is_outermost):
            if is_outermost:
                _under_way[fgraph] = record, verifying.snapshot(fgraph) if options.verify else None
            return stock(inputs, outputs, more, fgraph, *rest, **keywords)

    return staticmethod(wrapper)


def create(stock: Any) -> Any:
    def wrapper(maker: Any, *arguments: Any, **keywords: Any) -> Any:
        if in_force() is None:
            return stock(maker, *arguments, **keywords)
        mode = get_mode(maker.mode)
        record, original = _under_way.pop(maker.fgraph, (None, None))
        title = f"a copy of {_title(maker.inputs, maker.outputs)}"
        # Before 3.1, inner graphs are compiled while the outer one is linked.
        named = outer_mode.named_in(mode) if lines.LEGACY else None
        with report.compiling(title, record) as (record, is_outermost), collecting_less():
            with outer_mode.inherited(named), record.timing("linking" if is_outermost else ""):
                function = stock(maker, *arguments, **keywords)
        for node in maker.fgraph.apply_nodes if lines.LEGACY else ():
            holding.show_compiled_graph(node.op)
        # 2.38 names an unnamed function after the file and line that compiled it.
        if is_outermost and isinstance(maker.name, str) and ".py:" not in maker.name:
            record.title = f"{maker.name}: {record.title}"
        if original is not None:
            verifying.check_first_call(function, original, mode, record)
        return function

    return wrapper


def fgraph_convert(stock: Any) -> Any:
    def wrapper(linker: Any, fgraph: Any, **options: Any) -> Any:
        if in_force() and (linking := gates.KERNELS.load("pytensor_compat.kernels.linking")):
            if (kernel := linking.bound_kernel(fgraph)) is not None:
                return kernel
        return stock(linker, fgraph, **options)

    return wrapper


def jit_compile(stock: Any) -> Any:
    return lambda linker, converted: converted if callable(converted) else stock(linker, converted)
