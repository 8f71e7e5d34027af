"""One run of a mode's rewrites, with the shim's own added at their positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker, Linker

from pytensor_compat.fixes import passes as fixes
from pytensor_compat.late_folding import held
from pytensor_compat.upstream import rewriting as upstream

Pass = tuple[GraphRewriter, float]
_FOLDING = ("canonicalize", "constant_folding", "topo_constant_folding")


def simplifies(query: RewriteDatabaseQuery) -> bool:
    """Whether a query lets PyTensor fold constants, so that we may do the same."""
    wanted = any(tag in query.include for tag in ("fast_run", "fast_compile", "canonicalize"))
    return wanted and not query.require and not any(tag in query.exclude for tag in _FOLDING)


def folds_late(query: RewriteDatabaseQuery, option: bool) -> bool:
    complete = "fast_run" in query.include and query.position_cutoff > 4
    return option and complete and simplifies(query) and "late_folding" not in query.exclude


def _own_passes(query: RewriteDatabaseQuery, linker: Linker, late: bool) -> list[Pass]:
    passes = fixes.passes(query, simplifies(query))
    if late:
        from pytensor_compat.late_folding import passes as late_folding  # Its gate is open.

        compiled = isinstance(linker, JITLinker) or getattr(linker, "c_thunks", False)
        passes += late_folding.passes(query.exclude, compiled and "fusion" not in query.exclude)
    return passes


def run(
    fgraph: FunctionGraph,
    mode: Mode,
    query: RewriteDatabaseQuery,
    late: bool,
    extra: Sequence[Pass] = (),
) -> Any:
    """Rewrite ``fgraph`` in place, and return the rewriter's profile."""
    if late and "py_only" in mode.linker.required_rewrites:
        # On 2.38, a fused reduction is wrong in Python, and late folding makes new reductions.
        query = query.excluding("local_careduce_fusion")
    added: list[Any] = [*_own_passes(query, mode.linker, late), *extra]
    rewriter = mode.optdb.query(query.register(*added))  # type: ignore[has-type]
    outer = upstream.active_mode(fgraph)
    upstream.set_active_mode(fgraph, outer or mode)
    if late:
        held.hold(fgraph)
    try:
        return rewriter.rewrite(fgraph)
    finally:
        vars(fgraph).pop("_held_back", None)
        upstream.set_active_mode(fgraph, outer)
