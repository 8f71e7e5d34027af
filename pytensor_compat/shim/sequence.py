"""A mode's passes with the shim's own among them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import SequentialGraphRewriter, graph_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker

from pytensor_compat.fixes import positions
from pytensor_compat.late_folding import held
from pytensor_compat.parameters import widths
from pytensor_compat.upstream import passes as upstream

_FOLDING = ("canonicalize", "constant_folding", "topo_constant_folding")
_WIDEN = graph_rewriter(widths.widen)
_WIDEN.name = "widen"


def simplifies(query: RewriteDatabaseQuery) -> bool:
    """Whether a query lets PyTensor fold constants, so that we may do the same."""
    wanted = any(tag in query.include for tag in ("fast_run", "fast_compile", "canonicalize"))
    return wanted and not query.require and not any(tag in query.exclude for tag in _FOLDING)


def folds_late(query: RewriteDatabaseQuery, option: bool) -> bool:
    complete = "fast_run" in query.include and query.position_cutoff > 4
    return option and complete and simplifies(query) and "late_folding" not in query.exclude


def passes_of(
    mode: Mode, query: RewriteDatabaseQuery, late: bool, for_kernel: bool
) -> SequentialGraphRewriter:
    """Stock's passes for a query, with those of ``fixes`` and of late folding.

    A kernel serves any numbers, so for one they get a common dtype and stay out of fused loops.
    """
    own = positions.passes(query, simplifies(query))
    if late:
        from pytensor_compat.late_folding import passes as late_folding  # Its gate is open.

        compiled = isinstance(mode.linker, JITLinker) or getattr(mode.linker, "c_thunks", False)
        own += late_folding.passes(query.exclude, compiled and "fusion" not in query.exclude)
        if "py_only" in mode.linker.required_rewrites:
            # On 2.38, a fused reduction is wrong in Python, and late folding makes new reductions.
            query = query.excluding("local_careduce_fusion")
    if for_kernel:
        query = query.excluding(upstream.INLINE_CONSTANTS)
    passes = mode.optdb.query(query.register(*own))  # type: ignore[arg-type, has-type]
    if for_kernel:
        names = [member.name for member in passes]
        passes.insert([*names, upstream.FUSION].index(upstream.FUSION), _WIDEN)
    return passes


@contextlib.contextmanager
def running(fgraph: FunctionGraph, mode: Mode, late: bool) -> Iterator[None]:
    """Put on a graph, for a block, what its passes expect to find there."""
    outer = upstream.active_mode(fgraph)
    upstream.set_active_mode(fgraph, outer or mode)
    if late:
        held.hold(fgraph)
    try:
        yield
    finally:
        vars(fgraph).pop("_held_back", None)
        upstream.set_active_mode(fgraph, outer)
