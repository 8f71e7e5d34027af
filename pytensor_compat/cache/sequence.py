"""A mode's passes with the shim's own among them, and where to cut them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter, SequentialGraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker

from pytensor_compat.fixes import positions
from pytensor_compat.late_folding import held
from pytensor_compat.upstream import passes as upstream

_FOLDING = ("canonicalize", "constant_folding", "topo_constant_folding")


def simplifies(query: RewriteDatabaseQuery) -> bool:
    """Whether a query lets PyTensor fold constants, so that we may do the same."""
    wanted = any(tag in query.include for tag in ("fast_run", "fast_compile", "canonicalize"))
    return wanted and not query.require and not any(tag in query.exclude for tag in _FOLDING)


def folds_late(query: RewriteDatabaseQuery, option: bool) -> bool:
    complete = "fast_run" in query.include and query.position_cutoff > 4
    return option and complete and simplifies(query) and "late_folding" not in query.exclude


def passes_of(mode: Mode, query: RewriteDatabaseQuery, late: bool) -> SequentialGraphRewriter:
    """Stock's passes for a query, with those of ``fixes`` and of late folding."""
    own = positions.passes(query, simplifies(query))
    if late:
        from pytensor_compat.late_folding import passes as late_folding  # Its gate is open.

        compiled = isinstance(mode.linker, JITLinker) or getattr(mode.linker, "c_thunks", False)
        own += late_folding.passes(query.exclude, compiled and "fusion" not in query.exclude)
        if "py_only" in mode.linker.required_rewrites:
            # On 2.38, a fused reduction is wrong in Python, and late folding makes new reductions.
            query = query.excluding("local_careduce_fusion")
    return mode.optdb.query(query.register(*own))  # type: ignore[arg-type, has-type]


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


class Stages(NamedTuple):
    """Only ``fusing`` is remembered. The others read constants or lengths, or may."""

    simplifying: SequentialGraphRewriter
    fusing: SequentialGraphRewriter
    finishing: SequentialGraphRewriter


def cut(passes: SequentialGraphRewriter, for_kernel: bool) -> Stages:
    """Divide passes around elementwise fusion.

    Fusion ends by writing constants into its loops. For a kernel that is remembered too, and so
    reaches no parameter. Any other backend gets stock's very loops, numbers and all.
    """
    flat: list[GraphRewriter] = []
    for member in passes:
        flat.extend(member if member.name == upstream.FUSION else [member])
    names = [member.name for member in flat]
    remembered = {*upstream.FUSION_PASSES, *([upstream.INLINE_CONSTANTS] if for_kernel else ())}
    start = end = next((at for at, name in enumerate(names) if name in remembered), len(flat))
    while end < len(flat) and names[end] in remembered:
        end += 1
    parts = flat[:start], flat[start:end], flat[end:]
    callback = passes.failure_callback
    return Stages(*(SequentialGraphRewriter(part, failure_callback=callback) for part in parts))
