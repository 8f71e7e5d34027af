"""The fixes that are rewrites, and where they go among PyTensor's own."""

from __future__ import annotations

from pytensor.graph.rewriting.basic import GraphRewriter, in2out, out2in
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from pytensor_compat.upstream import gates, lines


def passes(query: RewriteDatabaseQuery, may_fold: bool) -> list[tuple[GraphRewriter, float]]:
    """Those that suit a query, and whose gates are open, each with its position."""
    found: list[tuple[GraphRewriter, float]] = []
    rewrites = "fast_run" in query.include or "fast_compile" in query.include
    if rewrites and "drop_unused_outputs" not in query.exclude and not query.require:
        if fix := gates.UNUSED_OUTPUTS.load(f"{__package__}.unused_outputs"):
            # After specializing: until then, rewrites may look for a subclass, or use a shape.
            found.append((out2in(fix.drop_unused_outputs), 2.95))
    if rewrites and may_fold and not lines.FOLDS_CONSTANT_LOOPS:
        if fix := gates.CONSTANT_LOOPS.load(f"{__package__}.constant_loops"):
            found.append((in2out(fix.fold_constant_loop), 2.9))
    if "numba" in query.include and lines.MISSES_NESTED_CORE_SHAPES:
        if fix := gates.NUMBA_CORE_SHAPES.load(f"{__package__}.numba_core_shapes"):
            found.append((in2out(fix.core_shape_from_own_inputs, ignore_newtrees=True), 100.5))
    if "numba" in query.include and (fix := gates.SAMPLERS.load(f"{__package__}.numba_samplers")):
        found.append((fix.mend_samplers, 48.995))  # After simplifying, and before fusion.
    return found
