"""``verify=True``: check the first call of each compiled function against stock's."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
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
Results = Callable[[Sequence[object]], Sequence[object]]
#: nutpie draws another start if the model fails at one, so one failure is no verdict.
_STARTS = 10
#: A difference is rounding if it is at most `_MARGIN` times as large as stock's result moves in
#: `_MOVES` trials, each of which moves every argument by up to `_FLOATS` floats.
_MARGIN, _MOVES, _FLOATS = 8, 8, 2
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


def _leaves(value: Any) -> Iterator[np.ndarray]:
    """The arrays in a result."""
    if isinstance(value, np.random.Generator):
        yield np.asarray(repr(value.bit_generator.state))
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield value.toarray() if is_sparse(value) else np.asarray(value)


def _moved(value: Any, rng: np.random.Generator) -> Any:
    """A copy in which each float has moved in its last digit. Zeros stay, as they may be a mask."""
    value = copy.deepcopy(value)
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        steps = rng.integers(-_FLOATS, _FLOATS, value.shape, endpoint=True)
        value *= 1 + steps * np.finfo(value.dtype).eps
    return value


def _nearby(stock: Results, arguments: Sequence[object]) -> Callable[[], list[Sequence[object]]]:
    """Stock's results at arguments that differ by rounding, computed when first asked for."""

    @functools.cache
    def results() -> list[Sequence[object]]:
        rng, found = np.random.default_rng(0), []
        for _ in range(_MOVES):
            with contextlib.suppress(Exception):  # A move may leave the function's domain.
                found.append(stock([_moved(argument, rng) for argument in arguments]))
        return found

    return results


def _difference(ours: Any, stock: Any, nearby: Iterable[Any]) -> str | None:
    """How two arrays differ, if by more than rounding and than stock's ``nearby`` results do."""
    if ours.shape != stock.shape:
        return f"its shape is {ours.shape}, but {stock.shape} on stock"
    if ours.dtype.kind not in "fc":
        gap, allowed = np.asarray(ours != stock, float), np.zeros(ours.shape)
    else:
        is_same = (ours == stock) | (np.isnan(ours) & np.isnan(stock))
        gap = np.where(is_same, 0, np.nan_to_num(abs(ours - stock), nan=np.inf, posinf=np.inf))
        # Stock does not reproduce itself to the last bit, so ask for half of the digits.
        size = np.nan_to_num(abs(stock), posinf=0)
        allowed = np.finfo(ours.dtype).eps ** 0.5 * (size + 1e-3 * size.max(initial=1e-3))
        for moved in nearby if (gap > allowed).any() else ():
            if moved.shape == stock.shape:
                allowed = np.maximum(allowed, _MARGIN * np.nan_to_num(abs(moved - stock), posinf=0))
    if not (is_off := gap > allowed).any():
        return None
    at = tuple(map(int, np.unravel_index(np.argmax(np.where(is_off, gap, 0)), gap.shape)))
    where = f"{is_off.sum()} of {gap.size} elements differ, and most at {list(at)}: " if at else ""
    text = f"{where}it is {ours[at]}, but {stock[at]} on stock"
    by = f", a difference of {gap[at]:.2g} where rounding explains {allowed[at]:.2g}"
    return text + by * (ours.dtype.kind in "fc")


def _compare(
    ours: Sequence[object],
    expected: Sequence[object],
    nearby: Callable[[], list[Sequence[object]]],
    subject: str,
) -> None:
    """Raise if a function's results are not stock's. ``subject`` names the function."""

    def moved(position: int, leaf: int) -> Iterator[np.ndarray]:
        for results in nearby():
            yield from itertools.islice(_leaves(results[position]), leaf, leaf + 1)

    for position, (value, stock) in enumerate(zip(ours, expected, strict=False)):
        pairs = itertools.zip_longest(_leaves(value), _leaves(stock), fillvalue=np.empty(0))
        for leaf, pair in enumerate(pairs) if value is not None else ():
            with np.errstate(all="ignore"):
                found = _difference(*pair, moved(position, leaf))
            if found:
                text = f"output {position} of {subject} is not stock PyTensor's:"
                raise VerificationError(f"{report.printable(text)}\n  {found}.\n{_ADVICE}")


class _Reference(NamedTuple):
    """A function's graph before any rewriting, and the settings that it was compiled with."""

    graph: FunctionGraph
    mode: Mode
    flags: dict[str, object]

    @contextlib.contextmanager
    def compiled(self) -> Iterator[Results]:
        """Stock's function, for a block in which the shim is off."""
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
            function = maker.create()
            yield lambda arguments: function(*copy.deepcopy(arguments))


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
        name = function.name or record.title
        source = "the reused compile" if record.reused else "the shim's compile"
        with contextlib.ExitStack() as stack:
            try:
                stock = stack.enter_context(reference.compiled())
                expected = stock(given)
            except Exception as error:
                raise VerificationError(
                    f"{name} gives a result from {source}, but stock PyTensor raises "
                    f"{type(error).__name__}. {_ADVICE}"
                ) from error
            _compare(ours, expected, _nearby(stock, given), f"{name}, from {source},")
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


def _called(function: nutpie_models.PointFunction, arguments: Sequence[Any]) -> Sequence[object]:
    return function(*arguments)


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
        subject = f"what nutpie's sampler gets as its {what}"
        if (ours := sampled(model, point.copy())) is None:
            raise VerificationError(f"{subject} is an error, unlike on stock PyTensor. {_ADVICE}")
        nearby = _nearby(functools.partial(_called, function), [point])
        _compare(ours, function(point.copy()), nearby, subject)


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
