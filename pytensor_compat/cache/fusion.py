"""What elementwise fusion does to a graph, as a plan that suits every graph of its outline."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytensor import config
from pytensor.compile.mode import get_default_mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.features import Feature
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter, copy_stack_trace

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.payload import Payload
from pytensor_compat.cache import environment, report
from pytensor_compat.cache.key import Key, Parts
from pytensor_compat.cache.lookup import Bypass, look_up
from pytensor_compat.cache.misses import explain_miss
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.conversion.provenance import is_users, package_of
from pytensor_compat.conversion.thawing import revive
from pytensor_compat.parameters import outline as outlines
from pytensor_compat.upstream.passes import FUSION_PASSES


class Fused(NamedTuple):
    """One new node. Each operand, and what each output replaces, is a position in the uses."""

    op: Payload
    operands: list[int]
    replaced: list[int | None]


class Job(NamedTuple):
    """All that a plan depends on, beside the state of the process."""

    outline: FrozenFunctionGraph
    passes: Sequence[GraphRewriter]


def _packages(job: Job) -> set[str]:
    return {package_of(code) for payload in job.outline.payloads for code in payload.value.foreign}


INGREDIENTS: dict[str, Callable[[Job], Parts]] = {
    "graph": lambda job: {"digest": job.outline.digest},
    "mode": lambda job: {"passes": [rewriter.name for rewriter in job.passes]},
    "config": lambda job: {
        **environment.flags(),
        "cxx": bool(config.cxx),
        "mode": type(get_default_mode().linker).__name__,
    },
    "versions": lambda job: environment.versions(_packages(job)),
}


class _Places(Feature):
    """For each variable, the first use in the outline of the one that it stands for."""

    def __init__(self, uses: Sequence[Variable]) -> None:
        self.of: dict[Variable, int] = {}
        for place, variable in enumerate(uses):
            self.of.setdefault(variable, place)

    def on_change_input(
        self,
        fgraph: FunctionGraph,
        node: Apply,
        i: int,
        var: Variable,
        new_var: Variable,
        reason: object = None,
    ) -> None:
        self.of.setdefault(new_var, self.of[var])


def _planned(job: Job) -> list[Fused]:
    fgraph, uses, placeholders = outlines.thaw(job.outline)
    before, places = set(fgraph.apply_nodes), _Places(uses)
    fgraph.attach_feature(places)
    for rewriter in job.passes:
        if rewriter.name not in FUSION_PASSES:  # It would read the placeholders.
            for placeholder in placeholders:
                fgraph.add_input(hidden := placeholder.type())
                fgraph.replace(placeholder, hidden)
        # PyTensor would swallow an error, and half a plan must not be stored.
        strict = copy.copy(rewriter)
        vars(strict)["failure_callback"] = None
        strict.rewrite(fgraph)
    return [
        Fused(
            describe(node.op).payload,
            [places.of[operand] for operand in node.inputs],
            [places.of.get(output) for output in node.outputs],
        )
        for node in node_order(fgraph.outputs, {})
        if node not in before
    ]


def _size(plan: Sequence[Fused]) -> int:
    return 1000 * sum(len(graph.nodes) for fused in plan for graph in fused.op.graphs)


def plan_for(job: Job, inputs: Sequence[Variable]) -> tuple[list[Fused], str, report.Cause]:
    """The plan, the outcome of looking it up, and the cause of a miss."""
    if own := [payload for payload in job.outline.payloads if is_users(payload)]:
        raise Bypass(f"{own[0]} has your own code, which runs on every compile")
    key = Key.of(job, INGREDIENTS)
    plan, outcome = look_up(
        f"{key.digest}.graph", lambda: _planned(job), _size, job.outline.portable
    )
    if outcome != report.MISS:
        return plan, outcome, report.Cause()
    return plan, outcome, explain_miss("fusion", key, job.outline, inputs)


def bind(plan: Sequence[Fused], uses: Sequence[Variable], fgraph: FunctionGraph) -> None:
    """Make a plan's nodes on the caller's variables, with their real constants and lengths."""
    now: dict[Variable, Variable] = {}
    for op, operands, replaced in plan:
        node = revive(op.value.thing).make_node(*(now.get(uses[at], uses[at]) for at in operands))
        for at, new in zip(replaced, node.outputs, strict=True):
            if at is not None:
                old = uses[at]
                new.name = old.name
                now[old] = old.type.filter_variable(copy_stack_trace(old, new), allow_convert=True)
                fgraph.replace(old, now[old], reason="FusionOptimizer")
