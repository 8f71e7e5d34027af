"""``Mode.optimizer`` under the shim: PyTensor's passes with ours among them, timed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cached_property

from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from pytensor_compat.cache import report
from pytensor_compat.collector import collecting_less
from pytensor_compat.late_folding import recognition
from pytensor_compat.ops import outer_mode
from pytensor_compat.ops.holding import REWRITTEN
from pytensor_compat.options import in_force
from pytensor_compat.shim import own_loops, sequence
from pytensor_compat.upstream import gates
from pytensor_compat.upstream import passes as upstream


@contextlib.contextmanager
def _timed() -> Iterator[None]:
    """Time a rewriting. Any but a compile's first is that of an inner graph."""
    with report.compiling("a graph") as (record, _):
        is_inner = "rewriting" in record.seconds
        record.seconds.setdefault("rewriting", 0.0)
        with record.timing(report.INNER_GRAPHS if is_inner else "rewriting"):
            yield


class ModeRewriter(GraphRewriter):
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
        for_kernel = options.reuse and "numba" in query.include and gates.KERNELS.reason is None
        if is_ours := for_kernel and own_loops.are_ours(fgraph):
            query = own_loops.query_for(query)
        with (
            own_loops.within(fgraph, is_ours),
            _timed(),
            sequence.running(fgraph, mode, late),
            collecting_less(),
        ):
            return sequence.passes_of(mode, query, late, for_kernel).rewrite(fgraph)


def optimizer(stock: property) -> property:
    """The replacement for ``Mode.optimizer``."""

    def of_mode(mode: Mode) -> object:
        if isinstance(upstream.query_of(mode), RewriteDatabaseQuery):
            return ModeRewriter(mode, stock)
        return stock.__get__(mode)

    return property(of_mode, doc=stock.__doc__)
