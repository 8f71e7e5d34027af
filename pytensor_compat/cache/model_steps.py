"""Remember the two steps that PyMC takes before it compiles: simplifying and differentiating.

Both give back fresh nodes on the caller's own inputs, which is all that PyMC relies on.
Other callers may rely on more, so these wrappers are put in for PyMC and nutpie only.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph

from pytensor_compat.cache import report
from pytensor_compat.cache.graphs import Result, recall
from pytensor_compat.cache.lookup import Bypass
from pytensor_compat.cache.rewriter import check_config
from pytensor_compat.collector import collecting_less
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.options import in_force
from pytensor_compat.parameters import lengths
from pytensor_compat.parameters.constants import hide
from pytensor_compat.parameters.inner_constants import lift_all
from pytensor_compat.upstream import lines

Step = Callable[[list[Variable], list[Variable], list[Any]], Sequence[Variable]]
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


def _recalled(
    purpose: str, output: Variable, first: Sequence[Variable], step: Step
) -> list[Variable]:
    check_config()
    used = [*(v for node in node_order([output], {}) for v in node.inputs), output]
    roots = [v for v in used if v.owner is None and not isinstance(v, Constant)]
    inputs = list(dict.fromkeys([*first, *roots]))
    # Lifting edits the graph, and only ops with an inner graph need it.
    edited = any(isinstance(v.owner.op, lines.HOLDERS) for v in used if v.owner is not None)
    fgraph = FunctionGraph(inputs, [output], clone=edited, copy_inputs=False, copy_orphans=False)
    lift_all(fgraph)
    try:
        hidden = hide(fgraph, fgraph.outputs)
    except Exception as error:
        raise Bypass(f"work on the data alone raised {type(error).__name__}") from error

    def transform(given: list[Variable], outputs: list[Variable], watches: list[Any]) -> Result:
        with _allowing(False):
            return Result(given, step(given, outputs, watches))

    options = in_force()
    any_rows = lengths.suits(get_mode(None)) and not (options and options.late_folding)
    context = dict.fromkeys(("mode", "active_mode", "query", "protected", "updates"))
    results, outcome, reason = recall(
        inputs, fgraph.outputs, hidden, transform, any_rows, purpose=purpose, late_folding=False,
        features=[], **context,
    )  # fmt: skip
    _note(outcome, reason)
    return results


def _note(outcome: str, reason: str) -> None:
    report.count(outcome)
    with report.compiling("") as (record, _):
        record.steps.append(report.Step("graph", outcome, reason))


def _or_stock(title: str, remembered: Callable[[], Any], stock: Callable[[], Any]) -> Any:
    with report.compiling(title) as (record, _), record.timing("building"):
        try:
            return remembered()
        except Bypass as bypass:
            _note(report.BYPASS, str(bypass))
        with _allowing(False):
            return stock()


def _may_answer() -> bool:
    options = in_force()
    # No function is compiled here, so `verify` would have nothing to check a hit against.
    return _allowed.get() and options is not None and not options.verify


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
        settings = {
            name: (value and name == "custom_rewrite") or value for name, value in options.items()
        }

        def step(inputs: list[Variable], outputs: list[Variable], watches: list[Any]) -> Any:
            private = FunctionGraph(inputs, outputs, features=watches, clone=False)
            return stock(private, **options).outputs

        return _or_stock(
            f"simplifying {graph}",
            lambda: _recalled(f"simplify {sorted(settings.items())}", graph, (), step)[0],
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

        def step(inputs: list[Variable], outputs: list[Variable], watches: list[Any]) -> Any:
            if not joins:
                return stock(outputs[0], inputs[: len(wrt)], **options)
            # PyMC differentiates once for each variable, and leaves the copies to be merged.
            slopes = pt.grad(outputs[0], inputs[: len(wrt)], disconnected_inputs="warn")
            return [pt.concatenate([slope.ravel() for slope in slopes])]

        def remembered() -> Any:
            results = _recalled(f"{stock.__name__} {len(wrt)} {options}", cost, wrt, step)
            return results[0] if joins else type(wrt)(results)

        return _or_stock(f"differentiating {cost}", remembered, lambda: stock(cost, wrt, **options))

    return wrapper
