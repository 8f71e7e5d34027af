"""``Mode.optimizer`` under the shim: PyTensor simplifies, and we remember its fusion."""

from __future__ import annotations

import contextvars
from functools import cached_property

from pytensor import config
from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter, SequentialGraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from pytensor_compat.cache import fusion, report, sequence
from pytensor_compat.cache.lookup import Bypass
from pytensor_compat.cache.report import Cause
from pytensor_compat.collector import collecting_less
from pytensor_compat.conversion.provenance import package_of
from pytensor_compat.late_folding import recognition
from pytensor_compat.ops import outer_mode
from pytensor_compat.ops.holding import REWRITTEN
from pytensor_compat.options import in_force
from pytensor_compat.parameters import outline, widths
from pytensor_compat.upstream import gates
from pytensor_compat.upstream import passes as upstream

#: Flags that ask to watch each rewrite, and their values if nobody does.
_UNWATCHED = {
    "optimizer_verbose": False,
    "profile": False,
    "profile_optimizer": False,
    "check_stack_trace": "off",
    "compute_test_value": "off",
    "compute_test_value_opt": "off",
    "warn_float64": "ignore",
}
_rewriting = contextvars.ContextVar("rewriting", default=False)


def rewrite(
    fgraph: FunctionGraph, passes: SequentialGraphRewriter, for_kernel: bool
) -> tuple[str, Cause]:
    """Run a mode's passes on a graph. Returns the outcome of the lookup, and its cause."""
    simplifying, fusing, finishing = sequence.cut(passes, for_kernel)
    passes.add_requirements(fgraph)
    simplifying.apply(fgraph)  # All that can change a number, as on stock.
    if for_kernel:
        widths.widen(fgraph)
    try:
        _refuse_vetoes(fgraph, fusing)
        frozen, uses = outline.take_out(fgraph)
        plan, outcome, cause = fusion.plan_for(fusion.Job(frozen, fusing), fgraph.inputs)
        fusion.bind(plan, uses, fgraph)
    except Exception as error:  # Stock decides what a failure in fusion means.
        outcome = report.BYPASS
        cause = error.cause if isinstance(error, Bypass) else Cause(f"a rewrite failed: {error!r}")
        fusing.data = [p for p in fusing if p.name != upstream.INLINE_CONSTANTS]
        fusing.apply(fgraph)
    finishing.apply(fgraph)
    return outcome, cause


def _refuse_vetoes(fgraph: FunctionGraph, fusing: SequentialGraphRewriter) -> None:
    """Raise `Bypass` if something outside a graph's outline may refuse one of its fusions."""
    if fusing and any(node.op.destroy_map for node in fgraph.apply_nodes):
        raise Bypass("the graph has in-place ops already")
    for feature in upstream.features_of(fgraph):
        if package_of(type(feature)) != "pytensor":
            raise Bypass(f"the graph has the unknown feature {type(feature).__name__}")


def _watcher(fgraph: FunctionGraph, mode: Mode) -> Cause | None:
    """Why each pass has to be seen to run, if it has."""
    for name, value in _UNWATCHED.items():
        if getattr(config, name, value) != value:
            return Cause(f"config.{name} is set", f"Unset {name} when you no longer need it.")
    if type(mode) is not Mode:
        return Cause(f"the mode is a {type(mode).__name__}")
    return Cause("the function is being profiled") if fgraph.profile else None


class RememberingRewriter(GraphRewriter):
    """A mode's rewriter. All but ``rewrite`` is answered by the stock one."""

    def __init__(self, mode: Mode, stock: property) -> None:
        self._mode, self._property = mode, stock

    @cached_property
    def _stock(self) -> GraphRewriter:
        return self._property.__get__(self._mode)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._stock, name)

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        self._stock.add_requirements(fgraph)

    def apply(self, fgraph: FunctionGraph, *arguments: object, **keywords: object) -> object:
        return self._stock.apply(fgraph, *arguments, **keywords)

    def print_summary(self, *arguments: object, **keywords: object) -> None:
        self._stock.print_summary(*arguments, **keywords)

    def print_profile(self, *arguments: object, **keywords: object) -> None:  # type: ignore[override]
        self._stock.print_profile(*arguments, **keywords)

    def rewrite(self, fgraph: FunctionGraph, *arguments: object, **keywords: object) -> object:
        if (options := in_force()) is None or type(fgraph) is not FunctionGraph:
            return self._stock.rewrite(fgraph, *arguments, **keywords)
        if REWRITTEN in vars(fgraph):
            return None
        mode, query = self._mode, upstream.query_of(self._mode)
        for named in (outer_mode.current(), outer_mode.named_in(upstream.active_mode(fgraph))):
            query = named.added_to(query) if named else query
        if late := sequence.folds_late(query, options.late_folding):
            recognition.restore_structure(fgraph)
        with sequence.running(fgraph, mode, late), collecting_less():
            if options.reuse:
                return self._remembering(fgraph, query, late)
            return sequence.passes_of(mode, query, late).rewrite(fgraph)

    def _remembering(
        self, fgraph: FunctionGraph, query: RewriteDatabaseQuery, late: bool
    ) -> object:
        for_kernel = "numba" in query.include and gates.KERNELS.reason is None
        with report.compiling("a graph") as (record, _):
            is_inner = _rewriting.get() or any(step.stage == "rewriting" for step in record.steps)
            reset, profile = _rewriting.set(True), None
            try:
                with record.timing(report.INNER_GRAPHS if is_inner else "rewriting"):
                    if (cause := _watcher(fgraph, self._mode)) is None:
                        passes = sequence.passes_of(self._mode, query, late)
                        outcome, cause = rewrite(fgraph, passes, for_kernel)
                    else:
                        if for_kernel:  # Numbers must stay out of the machine code.
                            query = query.excluding(upstream.INLINE_CONSTANTS)
                        passes, outcome = sequence.passes_of(self._mode, query, late), report.BYPASS
                        profile = passes.rewrite(fgraph)
            finally:
                _rewriting.reset(reset)
            stage = "inner graph" if is_inner else "rewriting"
            record.steps.append(report.Step.of(stage, outcome, cause))
        return profile


def optimizer(stock: property) -> property:
    """The replacement for ``Mode.optimizer``."""

    def remembering(mode: Mode) -> object:
        if isinstance(upstream.query_of(mode), RewriteDatabaseQuery):
            return RememberingRewriter(mode, stock)
        return stock.__get__(mode)

    return property(remembering, doc=stock.__doc__)
