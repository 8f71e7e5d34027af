"""``Mode.optimizer`` under the shim: rewrite each graph once."""

from __future__ import annotations

import contextvars
from functools import cached_property
from typing import Any

from pytensor import config
from pytensor.compile.mode import Mode, optdb
from pytensor.graph.basic import Variable
from pytensor.graph.destroyhandler import DestroyHandler
from pytensor.graph.features import PreserveVariableAttributes, ReplaceValidate
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from pytensor_compat.cache import passes, report
from pytensor_compat.cache.graphs import Result, recall
from pytensor_compat.cache.lookup import Bypass
from pytensor_compat.collector import collecting_less
from pytensor_compat.late_folding import passes as late_folding
from pytensor_compat.late_folding import recognition
from pytensor_compat.ops import outer_mode
from pytensor_compat.options import in_force
from pytensor_compat.parameters import lengths
from pytensor_compat.parameters.constants import Hidden, Prologue, hide, protect
from pytensor_compat.parameters.inner_constants import lift_all
from pytensor_compat.upstream import lines

_KNOWN_FEATURES = (
    ReplaceValidate,
    PreserveVariableAttributes,
    DestroyHandler,
    lines.Supervisor,
    *lines.INPLACE_GUARDS,
)
_rewriting = contextvars.ContextVar("rewriting", default=False)


def check_config() -> None:
    """Raise `Bypass` if a flag asks to watch the rewrites, or hides their failures."""
    expected = {
        "optimizer_verbose": False,
        "profile": False,
        "profile_optimizer": False,
        "check_stack_trace": "off",
        "compute_test_value": "off",
        "compute_test_value_opt": "off",
        "warn_float64": "ignore",
    }
    for name, value in expected.items():
        if name in config._config_var_dict and getattr(config, name) != value:
            raise Bypass(f"config.{name} is set")
    if config.on_opt_error in ("ignore", "pdb"):
        raise Bypass(f"config.on_opt_error is {config.on_opt_error!r}")


def _check(fgraph: FunctionGraph, mode: Any, query: RewriteDatabaseQuery) -> None:
    check_config()
    if type(mode) is not Mode:
        raise Bypass(f"the mode is a {type(mode).__name__}")
    if mode.optdb is not optdb:
        raise Bypass("the mode has a rewrite database of its own")
    if query.extra_rewrites:
        raise Bypass("the mode has extra_rewrites")
    if fgraph.profile:
        raise Bypass("the function is being profiled")
    for feature in fgraph._features:
        if type(feature) not in _KNOWN_FEATURES:
            raise Bypass(f"the graph has the unknown feature {type(feature).__name__}")
    if any(str(tag).startswith("Print") for tag in query.include):
        raise Bypass("the mode prints the graph")


def _protected(fgraph: FunctionGraph) -> list[int] | None:
    if not hasattr(fgraph, "_supervisor"):
        return None
    protected = set(fgraph._supervisor.protected)
    if not protected.issubset(fgraph.inputs):
        raise Bypass("the Supervisor protects a variable that is no input")
    return [position for position, given in enumerate(fgraph.inputs) if given in protected]


def _splice(fgraph: FunctionGraph, outputs: list[Variable]) -> None:
    for position, output in enumerate(outputs):
        client, index = fgraph.get_output_client(position)
        fgraph.change_node_input(client, index, output, reason="memo", check=False)
    # Without a DestroyHandler, in-place ops would run in the wrong order, and silently.
    if not hasattr(fgraph, "destroyers") and any(n.op.destroy_map for n in fgraph.apply_nodes):
        fgraph.attach_feature(DestroyHandler())
    fgraph.validate()


def _hidden(fgraph: FunctionGraph, query: RewriteDatabaseQuery, late: bool) -> Hidden:
    if not passes.simplifies(query) or hasattr(fgraph, "destroyers"):
        return Hidden([], {})
    lift_all(fgraph)
    if late:
        late_folding.hold(fgraph)
    try:
        return hide(fgraph, fgraph.outputs)
    except Exception as error:
        raise Bypass(f"work on the data alone raised {type(error).__name__}") from error
    finally:
        vars(fgraph).pop("_held_back", None)


def _remembered(
    fgraph: FunctionGraph, mode: Any, query: Any, late: bool, is_inner: bool
) -> tuple[str, str]:
    _check(fgraph, mode, query)
    protected, active_mode = _protected(fgraph), vars(fgraph).get("_compile_mode")
    hidden, n_inputs = _hidden(fgraph, query, late), len(fgraph.inputs)
    features = [f for f in fgraph._features if type(f) not in (ReplaceValidate, lines.Supervisor)]

    def transform(inputs: list[Variable], outputs: list[Variable], watches: list[Any]) -> Result:
        private = FunctionGraph(inputs, outputs, clone=False, update_mapping=fgraph.update_mapping)
        private._compile_mode = active_mode
        if protected is not None:
            private.attach_feature(lines.Supervisor([inputs[position] for position in protected]))
        for given in inputs[n_inputs:]:
            protect(private, given)
        for feature in (*(own.clone() for own in features), *watches):
            private.attach_feature(feature)
        prologue = Prologue(inputs[n_inputs:], hidden.unsigned)
        extra = [(prologue, Prologue.POSITION)] if hidden.constants else []
        passes.run(private, mode, query, late, extra)
        return Result(private.inputs, private.outputs, prologue.graph)

    outputs, outcome, reason = recall(
        fgraph.inputs,
        fgraph.outputs,
        hidden,
        transform,
        any_rows=lengths.suits(mode) and not (late or is_inner),
        purpose="compile",
        mode=mode,
        active_mode=active_mode,
        query=query,
        late_folding=late,
        protected=protected,
        updates=fgraph.update_mapping,
        features=[
            (type(f).__name__, vars(f) if isinstance(f, lines.INPLACE_GUARDS) else None)
            for f in features
        ],
    )
    _splice(fgraph, outputs)
    return outcome, reason


class RememberingRewriter(GraphRewriter):
    """A mode's rewriter. All but ``rewrite`` is answered by the stock one."""

    def __init__(self, mode: Any, stock: property) -> None:
        self._mode, self._property = mode, stock

    @cached_property
    def _stock(self) -> Any:
        return self._property.__get__(self._mode)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._stock, name)

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        self._stock.add_requirements(fgraph)

    def apply(self, fgraph: FunctionGraph, *arguments: Any, **keywords: Any) -> Any:
        return self._stock.apply(fgraph, *arguments, **keywords)

    def print_summary(self, *arguments: Any, **keywords: Any) -> None:
        self._stock.print_summary(*arguments, **keywords)

    def print_profile(self, *arguments: Any, **keywords: Any) -> None:
        self._stock.print_profile(*arguments, **keywords)

    def rewrite(self, fgraph: FunctionGraph, *arguments: Any, **keywords: Any) -> Any:
        if (options := in_force()) is None or type(fgraph) is not FunctionGraph:
            return self._stock.rewrite(fgraph, *arguments, **keywords)
        mode, query = self._mode, self._mode._optimizer
        for named in (outer_mode.current(), outer_mode.named_in(vars(fgraph).get("_compile_mode"))):
            query = named.added_to(query) if named else query
        if late := passes.folds_late(query, options.late_folding):
            recognition.restore_structure(fgraph)

        with report.compiling("a graph") as (record, _), collecting_less():
            is_inner = _rewriting.get() or any(step.stage == "rewriting" for step in record.steps)
            reset, profile = _rewriting.set(True), None
            try:
                with record.timing("of which inner graphs" if is_inner else "rewriting"):
                    try:
                        outcome, reason = _remembered(fgraph, mode, query, late, is_inner)
                    except Bypass as bypass:
                        outcome, reason = report.BYPASS, str(bypass)
                    if outcome == report.BYPASS:
                        profile = passes.run(fgraph, mode, query, late)
            finally:
                _rewriting.reset(reset)
            report.count(outcome)
            record.steps.append(
                report.Step("inner graph" if is_inner else "rewriting", outcome, reason)
            )
        return profile


def optimizer(stock: property) -> property:
    """The replacement for ``Mode.optimizer``."""

    def remembering(mode: Any) -> Any:
        if isinstance(mode._optimizer, RewriteDatabaseQuery):
            return RememberingRewriter(mode, stock)
        return stock.__get__(mode)

    return property(remembering, doc=stock.__doc__)
