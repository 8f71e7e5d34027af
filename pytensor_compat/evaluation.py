"""Finding and computing the parts of a graph that depend on constants alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.vm import VMLinker
from pytensor.tensor.basic import Alloc, AllocEmpty
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType

from pytensor_compat.options import stock_path
from pytensor_compat.upstream import lines

BUFFERS = (Alloc, AllocEmpty)


def can_evaluate(fgraph: object, node: Apply) -> bool:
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


def _in_python(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable[..., Any]:
    query = RewriteDatabaseQuery(["fast_run"], exclude=["fusion", "inplace", "BlasOpt"])
    mode = Mode(VMLinker(use_cloop=False, c_thunks=False), query)
    with stock_path():
        return pytensor.function(list(inputs), list(outputs), mode=mode, on_unused_input="ignore")


def evaluate(outputs: Sequence[Variable]) -> list[Constant]:
    """Compute variables that depend on constants alone, to the values that stock would fold."""
    with stock_path(), np.errstate(all="ignore"):
        values = _in_python([], outputs)() if outputs else []
    return [_constant(output, value) for output, value in zip(outputs, values, strict=True)]


def _constant(variable: Variable, value: np.ndarray) -> Constant:
    type_ = variable.type
    if type(type_) is TensorType:
        type_ = TensorType(type_.dtype, np.shape(value))
    return type_.make_constant(value, name=variable.name)
