"""Finding and computing the parts of a graph that depend on constants alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.vm import VMLinker
from pytensor.tensor.basic import Alloc, AllocEmpty
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType

from pytensor_compat.conversion.describing import holds_graph
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.options import stock_path
from pytensor_compat.upstream import lines

BUFFERS = (Alloc, AllocEmpty)


def can_evaluate(fgraph: Any, node: Apply) -> bool:
    """Whether a node may run while compiling, given constant inputs."""
    op = node.op
    if op.destroy_map or any(isinstance(v.type, RandomType) for v in node.inputs):
        return False
    if not isinstance(op, BUFFERS) and not op.do_constant_folding(fgraph, node):
        return False
    inner = getattr(op, "core_op", op)
    if isinstance(inner, lines.HOLDERS):
        graph = inner.fgraph  # type: ignore[attr-defined]
        return all(can_evaluate(graph, step) for step in graph.apply_nodes)
    return True


def closed_variables(
    order: Sequence[Apply], known: Collection[Variable], allowed: Callable[[Apply], bool]
) -> set[Variable]:
    """The variables that ``allowed`` nodes compute from constants and ``known`` alone."""
    closed = set(known)
    for node in order:
        if all(v in closed or isinstance(v, Constant) for v in node.inputs) and allowed(node):
            closed.update(node.outputs)
    return closed


class _NeedsCompiling(Exception):
    """Running the nodes as they are written would be slow, or might not give stock's value."""


def _finite(array: Any) -> bool:
    return bool(np.isfinite(array.sum()))


def _run(node: Apply, values: list[Any]) -> list[Any]:
    op = node.op
    if isinstance(op, OpFromGraph) and type(op).perform is OpFromGraph.perform:
        return _interpret(op.fgraph.outputs, dict(zip(op.fgraph.inputs, values, strict=True)))
    if holds_graph(op) and not hasattr(op, "scalar_op"):
        raise _NeedsCompiling
    storage = {variable: [value] for variable, value in zip(node.inputs, values, strict=True)}
    storage.update({variable: [None] for variable in node.outputs})
    computed = {variable: [variable not in node.outputs] for variable in storage}
    op.make_thunk(node, storage, computed, no_recycling=[], impl="py")()
    return [storage[variable][0] for variable in node.outputs]


def _interpret(outputs: Sequence[Variable], values: dict[Variable, Any]) -> list[Any]:
    def value(variable: Any) -> Any:
        return values[variable] if variable in values else variable.data

    for node in node_order(outputs, values):
        # On a clone: preparing a node leaves closures in its tag.
        results = _run(node.clone(), [value(variable) for variable in node.inputs])
        for result in results:
            if getattr(result, "dtype", np.dtype(int)).kind in "fc" and not _finite(result):
                raise _NeedsCompiling
        values.update(zip(node.outputs, results, strict=True))
    return [value(output) for output in outputs]


def _compile_and_run(outputs: Sequence[Variable]) -> list[Any]:
    query = RewriteDatabaseQuery(["fast_run"], exclude=["fusion", "inplace", "BlasOpt"])
    mode = Mode(VMLinker(use_cloop=False, c_thunks=False), query)
    with stock_path(), np.errstate(all="ignore"):
        return pytensor.function([], list(outputs), mode=mode)()


def evaluate(outputs: Sequence[Variable]) -> list[Constant]:
    """Compute variables that depend on constants alone, to the values that stock would fold."""
    values: dict[Variable, Any] = {}
    hard = []
    for output in outputs:
        try:
            with np.errstate(all="ignore"):
                values[output] = _interpret([output], values)[0]
        except (NotImplementedError, _NeedsCompiling):
            # Stock simplifies before it folds, so its log(exp(1000.0)) does not overflow.
            hard.append(output)
    if hard:
        values.update(zip(hard, _compile_and_run(hard), strict=True))
    return [_constant(output, values[output]) for output in outputs]


def _constant(variable: Variable, value: Any) -> Constant:
    type_ = variable.type
    if type(type_) is TensorType:
        type_ = TensorType(type_.dtype, np.shape(value))
    return type_.make_constant(value, name=variable.name)
