"""Which graphs get our own loops, and so have no use for stock's fusion."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Sequence

from pytensor.compile.io import In
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.tensor.type import TensorType

from pytensor_compat.conversion.describing import describe
from pytensor_compat.parameters.holders import compiles_to_body
from pytensor_compat.parameters.sources import Provenance
from pytensor_compat.upstream import gates, lines, passes

_are_ours = contextvars.ContextVar("own loops", default=False)
_BRANCHING = (lines.IfElse, *lines.LAZY_IF_ELSE) if lines.LAZY_IF_ELSE else ()


def are_ours(fgraph: FunctionGraph) -> bool:
    """Whether that holds for a graph that is now rewritten for Numba."""
    serving = _are_ours.get() and gates.KERNELS.load("pytensor_compat.kernels.serving")
    return bool(serving and serving.serves(fgraph))


def query_for(query: RewriteDatabaseQuery) -> RewriteDatabaseQuery:
    """The passes for such a graph."""
    query = query.excluding(*passes.LOOP_PASSES)
    if "fast_run" not in query.include or "use_structure" in query.exclude or query.require:
        return query
    structure = gates.KERNELS.load("pytensor_compat.kernels.linalg.structure")
    return query.register((structure.UseStructure(), 49.2)) if structure else query


@contextlib.contextmanager
def _being(ours: bool) -> Iterator[None]:
    reset = _are_ours.set(ours)
    try:
        yield
    finally:
        _are_ours.reset(reset)


def of_function(inputs: Sequence[In]) -> contextlib.AbstractContextManager[None]:
    """A block in which a function's own graph is rewritten.

    If it may overwrite an array of the caller's, stock's fusion has to say whether it does.
    """
    return _being(not any(own.mutable and type(own.variable.type) is TensorType for own in inputs))


def _is_numbas(op: Op) -> bool:
    """Whether Numba compiles the graph that an op holds."""
    core = getattr(op, "core_op", op)
    if not isinstance(core, lines.HOLDERS) or isinstance(core, lines.LOWERED_OPS):
        return isinstance(core, _BRANCHING)
    is_batched_users = core is not op and Provenance().of_op(describe(op).payload).is_foreign
    return is_batched_users or not compiles_to_body(type(core))


def within(fgraph: FunctionGraph, is_ours: bool) -> contextlib.AbstractContextManager[None]:
    """A block for a graph's inner graphs. A pass does not tell whose it rewrites, so if Numba
    compiles one of them, stock fuses them all."""
    return _being(is_ours and not any(_is_numbas(node.op) for node in fgraph.apply_nodes))
