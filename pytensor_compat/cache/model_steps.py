"""Remember the two steps that PyMC takes before it compiles: simplifying and differentiating.

Both give back fresh nodes on the caller's own inputs, which is all that PyMC relies on.
Other callers may rely on more, so these wrappers are put in for PyMC and nutpie only.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import pytensor.tensor as pt
from pytensor.compile.mode import get_mode
from pytensor.gradient import grad
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph

from pytensor_compat.cache import report
from pytensor_compat.cache.compiles import check_config, hides_lengths
from pytensor_compat.cache.graphs import Transform, keep_appearance, recall
from pytensor_compat.cache.key import Setting
from pytensor_compat.cache.lookup import Bypass
from pytensor_compat.cache.terms import terms_of, total
from pytensor_compat.collector import collecting_less
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.options import in_force
from pytensor_compat.parameters import folding
from pytensor_compat.parameters.extraction import Hiding
from pytensor_compat.parameters.trace import Trace

T = TypeVar("T")
_OUTCOMES = (report.HIT, report.DISK_HIT, report.BYPASS, report.MISS)
_allowed = contextvars.ContextVar("allowed", default=False)


@contextlib.contextmanager
def _allowing(allowed: bool) -> Iterator[None]:
    reset = _allowed.set(allowed)
    try:
        yield
    finally:
        _allowed.reset(reset)


def remembering(stock: Any) -> Any:
    """Wrap a function of PyMC's or nutpie's, within which the memo may answer."""

    @functools.wraps(stock)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        with _allowing(True), collecting_less():
            return stock(*arguments, **keywords)

    return wrapper


def _roots(output: Variable) -> list[Variable]:
    used = [*(v for node in node_order([output], {}) for v in node.inputs), output]
    return [v for v in dict.fromkeys(used) if v.owner is None and not isinstance(v, Constant)]


def _recalled(
    term: Variable,
    first: Sequence[Variable],
    step: Transform,
    stock: Callable[[], list[Variable]],
    setting: Setting,
) -> list[Variable]:
    def transform(private: FunctionGraph, trace: Trace) -> None:
        step(private, trace)
        folding.release(private, trace, ready_to_run=False)

    options = in_force()
    lengths = hides_lengths(get_mode(None)) and not (options and options.late_folding)
    hiding = Hiding(lengths, checks=lengths and not setting.differentiates)
    inputs = list(dict.fromkeys([*first, *_roots(term)]))
    try:
        outputs, outcome, reason = recall(inputs, [term], transform, hiding, setting)
    except Bypass as bypass:
        outputs, outcome, reason = stock(), report.BYPASS, str(bypass)
    with report.compiling("") as (record, _):
        record.steps.append(report.Step("term", outcome, reason))
    return outputs


def _simplified(cost: Variable, stock: Callable[..., Any], options: Mapping[str, Any]) -> Variable:
    def step(private: FunctionGraph, trace: Trace) -> None:
        folding.prepare(private, trace, options.get("exclude", ()))
        stock(private, **options)

    def simplify(term: Variable) -> Variable:
        return _recalled(term, (), step, lambda: [stock(_copy(term), **options)], setting)[0]

    named = {name: name == "custom_rewrite" or value for name, value in options.items() if value}
    setting = Setting(f"simplify {sorted(named.items())}")
    result = total([simplify(term) for term in terms_of(cost)])
    keep_appearance([cost], [result])
    return result


def _copy(term: Variable) -> Variable:
    """Stock rewrites in place, and other terms share this one's nodes."""
    return FunctionGraph(outputs=[term], copy_inputs=False, copy_orphans=False).outputs[0]


def _slopes(cost: Variable, wrt: Sequence[Variable]) -> list[Variable]:
    parts: dict[Variable, list[Variable]] = {variable: [] for variable in wrt}
    terms = {term: [root for root in _roots(term) if root in parts] for term in terms_of(cost)}
    if len({variable for own in terms.values() for variable in own}) < len(parts):
        raise Bypass("the log density does not depend on some variable")
    slopes: Callable[..., Any] = functools.partial(grad, disconnected_inputs="ignore")
    common = Setting("differentiate", differentiates=True)

    def differentiate(term: Variable, own: list[Variable]) -> list[Variable]:
        def step(private: FunctionGraph, trace: Trace) -> None:
            for slope in slopes(private.outputs[0], private.inputs[: len(own)]):
                private.add_output(slope)
            private.remove_output(0)

        common.purpose = f"differentiate {len(own)}"
        return _recalled(term, own, step, lambda: slopes(term, own), common)

    for term, own in terms.items():
        for variable, slope in zip(own, differentiate(term, own) if own else (), strict=True):
            parts[variable].append(slope)
    return [total(own) for own in parts.values()]


def _or_stock(title: str, remembered: Callable[[], T], stock: Callable[[], T]) -> T:
    with report.compiling(title) as (record, _), record.timing("building"), _allowing(False):
        seen, result = len(record.steps), None
        try:
            check_config()
            result = remembered()
            _, outcome, reason = max(record.steps[seen:], key=lambda s: _OUTCOMES.index(s.outcome))
        except Bypass as bypass:
            outcome, reason = report.BYPASS, str(bypass)
        report.count(outcome)
        record.steps.append(report.Step("graph", outcome, reason))
        return stock() if result is None else result


def _may_answer() -> bool:
    options = in_force()
    # No function is compiled here, so `verify` would have nothing to check a hit against.
    return _allowed.get() and options is not None and options.reuse and not options.verify


def rewrite_graph(stock: Any) -> Any:
    @functools.wraps(stock)
    def wrapper(graph: Any, *arguments: Any, **options: Any) -> Any:
        simple = isinstance(graph, Variable) and not arguments
        custom = options.get("custom_rewrite")
        is_pymcs = custom is None or getattr(custom, "fn", stock).__module__ == "pymc.pytensorf"
        if not (
            _may_answer() and simple and is_pymcs and "stabilize" in options.get("include", ())
        ):
            return stock(graph, *arguments, **options)
        return _or_stock(
            f"simplifying {graph}",
            lambda: _simplified(graph, stock, options),
            lambda: stock(graph, **options),
        )

    return wrapper


def _are_distinct_inputs(variables: Any) -> bool:
    return (
        isinstance(variables, list | tuple)
        and all(isinstance(v, pt.TensorVariable) and not isinstance(v, Constant) for v in variables)
        and all(v.owner is None for v in variables)
        and 0 < len(set(variables)) == len(variables)
    )


def gradient(stock: Any) -> Any:
    """For ``pytensor.grad`` and PyMC's ``gradient``, which both take a cost and its inputs."""

    @functools.wraps(stock)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        simple = len(arguments) == 2 and options in ({}, {"disconnected_inputs": "ignore"})
        if not (_may_answer() and simple and _are_distinct_inputs(arguments[1])):
            return stock(*arguments, **options)
        cost, wrt = arguments
        joins = stock.__name__ == "gradient"

        def remembered() -> Any:
            slopes = _slopes(cost, wrt)
            return (
                pt.concatenate([pt.as_tensor(s).ravel() for s in slopes])
                if joins
                else type(wrt)(slopes)
            )

        return _or_stock(f"differentiating {cost}", remembered, lambda: stock(cost, wrt, **options))

    return wrapper
