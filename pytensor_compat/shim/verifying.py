"""``verify=True``: check the first call of each compiled function against stock's."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec

import numpy as np
from pytensor import config
from pytensor.compile.io import In, Out
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph

from pytensor_compat.cache import environment, report
from pytensor_compat.conversion.encoding import is_sparse
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.locks import Lock
from pytensor_compat.ops.stock_ops import as_stock
from pytensor_compat.options import in_force, without_shim
from pytensor_compat.upstream import lines, nutpie_models

if TYPE_CHECKING:
    from pytensor.compile import Function, Mode

P = ParamSpec("P")
#: nutpie draws another start if the model fails at one, so one failure is no verdict.
_STARTS = 10
_ADVICE = (
    "Please report this, unless it is one of the faults of PyTensor that this library mends. "
    "`install(reuse=False)` keeps only those fixes."
)
#: Under ``verify`` a compile holds this, since another thread's check takes the shim away.
turn = Lock()


class VerificationError(AssertionError):
    """A compile under the shim gave another result than stock PyTensor."""


def snapshot(fgraph: FunctionGraph) -> FunctionGraph:
    """A copy of a graph that is about to be rewritten, on plain inputs of its own."""
    new: dict[Variable, Variable] = {given: given.type() for given in fgraph.inputs}
    for old, given in new.items():
        given.tag = copy.copy(old.tag)
    for node in node_order(fgraph.outputs, new):
        twin = node.clone()
        twin.inputs = [new.get(variable, variable) for variable in node.inputs]
        new.update(zip(node.outputs, twin.outputs, strict=True))
    inputs, outputs = ([new.get(v, v) for v in side] for side in (fgraph.inputs, fgraph.outputs))
    return FunctionGraph(inputs, outputs, clone=False)


def _agree(ours: Any, stock: Any) -> bool:
    if isinstance(ours, np.random.Generator):
        return repr(ours.bit_generator.state) == repr(stock.bit_generator.state)
    if isinstance(ours, dict):
        return ours.keys() == stock.keys() and all(_agree(ours[k], stock[k]) for k in ours)
    if isinstance(ours, list):
        return len(ours) == len(stock) and all(map(_agree, ours, stock))
    ours, stock = (v.toarray() if is_sparse(v) else np.asarray(v) for v in (ours, stock))
    if ours.shape != stock.shape or ours.dtype.kind not in "fc":
        return np.array_equal(ours, stock)
    # Stock does not reproduce itself to the last bit, so ask for half of the digits.
    tolerance = float(np.finfo(ours.dtype).eps) ** 0.5
    scale = np.abs(stock[np.isfinite(stock)]).max(initial=0.0)
    return np.allclose(ours, stock, tolerance, tolerance * 1e-3 * max(scale, 1e-3), equal_nan=True)


class _Reference(NamedTuple):
    """A function's graph before any rewriting, and the settings that it was compiled with."""

    graph: FunctionGraph
    mode: Mode
    flags: dict[str, object]

    def results(self, arguments: Sequence[object]) -> Sequence[object]:
        with turn, without_shim(), environment.with_flags(self.flags):
            graph = snapshot(self.graph)
            for node in graph.apply_nodes:
                node.op = as_stock(node.op)
            maker = lines.FunctionMaker(
                [In(given) for given in graph.inputs],
                [Out(output) for output in graph.outputs],
                self.mode,
                accept_inplace=True,
                on_unused_input="ignore",
                fgraph=graph,
                trust_input=True,
            )
            return maker.create()(*arguments)


class _FirstCall:
    """Stands in for a function's VM until a call has agreed with stock's."""

    _function: Function
    _reference: _Reference
    _record: report.Record
    _vm: Callable[..., Sequence[object] | None]

    def __init__(self, function: Function, reference: _Reference, record: report.Record) -> None:
        vars(self).update(_function=function, _reference=reference, _record=record, _vm=function.vm)

    def __getattr__(self, name: str) -> object:
        return getattr(self._vm, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._vm, name, value)

    def __call__(self, *arguments: object, **keywords: object) -> object:
        function, reference, record, vm = self._function, self._reference, self._record, self._vm
        given = [copy.deepcopy(cell.storage[0]) for cell in function.input_storage]
        returned = vm(*arguments, **keywords)
        ours = (
            [cell.storage[0] for cell in function.output_storage] if returned is None else returned
        )
        name = function.name or "a function"
        source = "the reused compile" if record.reused else "the shim's compile"
        try:
            expected = reference.results(given)
        except Exception as error:
            raise VerificationError(
                f"{name} gives a result from {source}, but stock PyTensor raises "
                f"{type(error).__name__}. {_ADVICE}"
            ) from error
        for position, (value, stock) in enumerate(zip(ours, expected, strict=False)):
            if value is not None and not _agree(value, stock):
                raise VerificationError(
                    f"output {position} of {name} is {value!r} from {source}, but {stock!r} from "
                    f"stock PyTensor. {_ADVICE}"
                )
        function.vm = vm  # type: ignore[assignment]
        record.steps.append(report.Step("verify", "checked"))
        return returned


def check_first_call(
    function: Function, original: FunctionGraph, mode: Mode, record: report.Record
) -> None:
    """Have a function's first call compared with what stock makes of its original graph."""
    flags = {**environment.flags(), "cxx": config.cxx, "mode": config.mode}
    reference = _Reference(original, mode, flags)
    function.vm = _FirstCall(function, reference, record)  # type: ignore[assignment]


def _is_on() -> bool:
    return (options := in_force()) is not None and options.verify


def _start(functions: nutpie_models.Functions) -> np.ndarray | None:
    """A start at which the log density and gradient are finite. Finding it calls both functions."""
    for seed in range(_STARTS):
        point = functions.initial_point(seed)
        try:
            values = functions.logp(point.copy())
            functions.expand(point.copy())
        except VerificationError:
            raise
        except Exception:
            continue
        if all(np.isfinite(value).all() for value in values):
            return point
    return None


def nutpie_functions(stock: Callable[P, Sequence[object]]) -> Callable[P, Sequence[object]]:
    """nutpie takes the machine code out of its functions, so make their first calls for it."""

    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> Sequence[object]:
        made = stock(*arguments, **keywords)
        if _is_on():
            _start(nutpie_models.functions_in(made))
        return made

    return wrapper


def _check_callbacks(model: nutpie_models.CompiledModel) -> None:
    functions = nutpie_models.Functions(
        model.logp_func, model.expand_func, model.initial_point_func
    )
    if (point := _start(functions)) is None:
        return
    for what, sampled, function in (
        ("log density and gradient", nutpie_models.sampled_logp, functions.logp),
        ("draw", nutpie_models.sampled_draw, functions.expand),
    ):
        ours, expected = sampled(model, point.copy()), function(point.copy())
        if ours is None or not _agree(ours, expected):
            raise VerificationError(
                f"nutpie's sampler gets {ours or 'an error'} as its {what}, but stock PyTensor "
                f"gives {expected}. {_ADVICE}"
            )


def nutpie_callbacks(
    stock: Callable[P, nutpie_models.CompiledModel],
) -> Callable[P, nutpie_models.CompiledModel]:
    """Check what the sampler calls against the functions, which have been checked by now."""

    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> nutpie_models.CompiledModel:
        model = stock(*arguments, **keywords)
        if _is_on():
            _check_callbacks(model)
        return model

    return wrapper
