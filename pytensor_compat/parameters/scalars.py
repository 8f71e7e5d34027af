"""Work on single numbers alone, done before the key is made.

What is left of ``log(10)`` and ``log(2.5)`` is then the same parameter, whatever their types.
"""

from __future__ import annotations

import contextlib

import cachetools
import numpy as np
from pytensor.graph.basic import Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.basic import ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.subtensor import Subtensor

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, Node
from pytensor_compat.conversion.provenance import is_users
from pytensor_compat.conversion.thawing import instantiate
from pytensor_compat.locks import Lock
from pytensor_compat.parameters.values import DataError, Values, constant_value

_MOVES = (DimShuffle, ScalarFromTensor, Subtensor, TensorFromScalar)


def _as_stock_folds(formulas: list[FrozenApply]) -> list[np.ndarray | None]:
    """Stock simplifies before it folds, so that its ``exp(1e-20) - 1`` is not 0."""
    outputs = instantiate(FrozenFunctionGraph([], formulas), []).outputs
    fgraph = FunctionGraph([], outputs, clone=False)
    rewrite_graph(fgraph, include=("canonicalize",))
    return [np.asarray(v.data) if isinstance(v, Constant) else None for v in fgraph.outputs]


class _Formulas:
    """The values of recent formulas: each density brings the same few again."""

    def __init__(self) -> None:
        self._lock = Lock(repair=self._start_empty)
        self._start_empty()

    def _start_empty(self) -> None:
        self._known = cachetools.LRUCache[bytes, np.ndarray | None](1024)

    def values(self, formulas: list[FrozenApply]) -> dict[Node, np.ndarray]:
        with self._lock:
            found = {f: self._known[f.digest] for f in formulas if f.digest in self._known}
        if new := [formula for formula in formulas if formula not in found]:
            found.update(zip(new, _as_stock_folds(new), strict=True))
            with self._lock:
                self._known.update({formula.digest: found[formula] for formula in new})
        return {formula: value for formula, value in found.items() if value is not None}


_formulas = _Formulas()


def single_numbers(graph: FrozenFunctionGraph) -> dict[Node, np.ndarray]:
    """The constants of one element, and each result of them alone that the rest uses."""
    numbers: dict[Node, np.ndarray] = {}
    depth: dict[Node, int] = {}
    used: dict[Node, None] = {}

    def is_known(node: Node) -> bool:
        if node not in depth and isinstance(node, FrozenConstant):
            if (value := constant_value(node)) is not None and value.size == 1:
                numbers[node], depth[node] = value, 0
        return node in depth

    for node in graph.nodes:
        known = [operand for operand in node.inputs if is_known(operand)]
        op = node.op.value.thing
        if len(known) < len(node.inputs) or len(node.types) > 1 or is_users(node.op):
            used.update(dict.fromkeys(known))
        elif isinstance(op, (Elemwise, ScalarOp, *_MOVES)):
            depth[node] = max(depth[operand] for operand in known) + (not isinstance(op, _MOVES))
        else:
            used.update(dict.fromkeys(known))
    used.update(dict.fromkeys(filter(is_known, graph.outputs)))

    computed = [node for node in used if isinstance(node, FrozenApply)]
    values = Values({})
    for node in computed:
        # One operation has nothing to be simplified with, unless it is such as `inf / inf`.
        if depth[node] < 2:
            with contextlib.suppress(DataError):
                numbers[node] = np.asarray(values.of(node))
    return numbers | _formulas.values([node for node in computed if node not in numbers])
