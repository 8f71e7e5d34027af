"""``Mode.optimizer`` under the shim: it adds our passes, and asks the cache."""

from __future__ import annotations

import contextvars
from functools import cached_property
from typing import Any

from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from pytensor_compat.cache import passes, report
from pytensor_compat.cache.lookup import Bypass
from pytensor_compat.collector import collecting_less
from pytensor_compat.late_folding import recognition
from pytensor_compat.ops import outer_mode
from pytensor_compat.options import in_force
from pytensor_compat.upstream import gates
from pytensor_compat.upstream import rewriting as upstream

_COMPILES = "pytensor_compat.cache.compiles"
_rewriting = contextvars.ContextVar("rewriting", default=False)


class RememberingRewriter(GraphRewriter):
    """A mode's rewriter. All but ``rewrite`` is answered by the stock one."""

    def __init__(self, mode: Mode, stock: property) -> None:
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

    def print_profile(self, *arguments: Any, **keywords: Any) -> None:  # type: ignore[override]
        self._stock.print_profile(*arguments, **keywords)

    def rewrite(self, fgraph: FunctionGraph, *arguments: Any, **keywords: Any) -> Any:
        if (options := in_force()) is None or type(fgraph) is not FunctionGraph:
            return self._stock.rewrite(fgraph, *arguments, **keywords)
        mode, query = self._mode, upstream.query_of(self._mode)
        for named in (outer_mode.current(), outer_mode.named_in(upstream.active_mode(fgraph))):
            query = named.added_to(query) if named else query
        if late := passes.folds_late(query, options.late_folding):
            recognition.restore_structure(fgraph)

        if not options.reuse or (compiles := gates.REWRITING.load(_COMPILES)) is None:
            return passes.run(fgraph, mode, query, late)

        with report.compiling("a graph") as (record, _), collecting_less():
            is_inner = _rewriting.get() or any(step.stage == "rewriting" for step in record.steps)
            reset, profile = _rewriting.set(True), None
            try:
                with record.timing("of which inner graphs" if is_inner else "rewriting"):
                    try:
                        outcome, reason = compiles.remembered(fgraph, mode, query, late, is_inner)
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

    def remembering(mode: Mode) -> Any:
        if isinstance(upstream.query_of(mode), RewriteDatabaseQuery):
            return RememberingRewriter(mode, stock)
        return stock.__get__(mode)

    return property(remembering, doc=stock.__doc__)
