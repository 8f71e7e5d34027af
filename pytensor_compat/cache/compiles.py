"""Remembering what a mode's rewrites do to a function's graph."""

from __future__ import annotations

import functools

from pytensor import config
from pytensor.compile.mode import Mode, optdb
from pytensor.graph.basic import Variable
from pytensor.graph.destroyhandler import DestroyHandler
from pytensor.graph.features import PreserveVariableAttributes, ReplaceValidate
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import FromFunctionGraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker

from pytensor_compat.cache import passes
from pytensor_compat.cache.graphs import keep_appearance, recall
from pytensor_compat.cache.key import Setting
from pytensor_compat.cache.lookup import Bypass
from pytensor_compat.parameters import folding
from pytensor_compat.parameters.extraction import Hiding
from pytensor_compat.parameters.merging import merge
from pytensor_compat.parameters.trace import Trace
from pytensor_compat.upstream import lines
from pytensor_compat.upstream import rewriting as upstream

_KNOWN_FEATURES = (
    ReplaceValidate,
    PreserveVariableAttributes,
    DestroyHandler,
    lines.Supervisor,
    *lines.INPLACE_GUARDS,
)
_REMADE = (ReplaceValidate, lines.Supervisor)
_AFTER_STABILIZING, _BEFORE_FUSION = 1.55, 48.5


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
        if getattr(config, name, value) != value:
            raise Bypass(f"config.{name} is set")
    if config.on_opt_error in ("ignore", "pdb"):
        raise Bypass(f"config.on_opt_error is {config.on_opt_error!r}")


def _check(fgraph: FunctionGraph, mode: Mode, query: RewriteDatabaseQuery) -> None:
    check_config()
    if type(mode) is not Mode:
        raise Bypass(f"the mode is a {type(mode).__name__}")
    if mode.optdb is not optdb:  # type: ignore[has-type]
        raise Bypass("the mode has a rewrite database of its own")
    if query.extra_rewrites:
        raise Bypass("the mode has extra_rewrites")
    if fgraph.profile:
        raise Bypass("the function is being profiled")
    for feature in upstream.features_of(fgraph):
        if type(feature) not in _KNOWN_FEATURES:
            raise Bypass(f"the graph has the unknown feature {type(feature).__name__}")
    if any(str(tag).startswith("Print") for tag in query.include):
        raise Bypass("the mode prints the graph")


def _protected(fgraph: FunctionGraph) -> list[int] | None:
    if (protected := upstream.protected(fgraph)) is None:
        return None
    if not set(protected).issubset(fgraph.inputs):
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


def hides_lengths(mode: Mode) -> bool:
    """JAX and its kin trace a graph for one shape, and need every length as a constant."""
    return not isinstance(mode.linker, JITLinker) or "numba" in mode.linker.required_rewrites


def remembered(
    fgraph: FunctionGraph, mode: Mode, query: RewriteDatabaseQuery, late: bool, is_inner: bool
) -> tuple[str, str]:
    """Rewrite ``fgraph`` in place, and return the outcome and its reason. It may raise `Bypass`."""
    _check(fgraph, mode, query)
    features = [f for f in upstream.features_of(fgraph) if type(f) not in _REMADE]
    guards = [(type(f).__name__, isinstance(f, lines.INPLACE_GUARDS) and vars(f)) for f in features]
    setting = Setting(
        "compile", mode, upstream.active_mode(fgraph), query, late, _protected(fgraph),
        fgraph.update_mapping, guards,
    )  # fmt: skip

    def transform(private: FunctionGraph, trace: Trace) -> None:
        private.update_mapping = fgraph.update_mapping
        upstream.set_active_mode(private, setting.active_mode)
        if setting.protected is not None:
            private.attach_feature(lines.Supervisor([private.inputs[i] for i in setting.protected]))
        for feature in features:
            private.attach_feature(feature.clone())
        share = functools.partial(merge, trace=trace, across_ranks=True)
        release = functools.partial(folding.release, trace=trace, ready_to_run=True)
        if hiding is None:
            passes.run(private, mode, query, late)
        else:
            folding.prepare(private, trace, query.exclude)
            own = [(share, _AFTER_STABILIZING), (release, _BEFORE_FUSION)]
            passes.run(
                private, mode, query, late, [(FromFunctionGraphRewriter(f), at) for f, at in own]
            )
            folding.release(private, trace, ready_to_run=False)

    hiding = None
    if passes.simplifies(query) and not any(n.op.destroy_map for n in fgraph.apply_nodes):
        # An inner graph has to keep the types that its op was built for.
        lengths = hides_lengths(mode) and not (late or is_inner)
        hiding = Hiding(lengths, checks=lengths)
    outputs, outcome, reason = recall(fgraph.inputs, fgraph.outputs, transform, hiding, setting)
    keep_appearance(fgraph.outputs, outputs)
    _splice(fgraph, outputs)
    return outcome, reason
