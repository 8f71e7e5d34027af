"""Which results are cheaper to keep than to compute, for data that may change at any call.

Work is counted in passes of one cheap operation over one element, about 0.2 ns each.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import ARange, Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.type import TensorType

from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.kernels.data import folding, split
from pytensor_compat.upstream import operands as upstream

#: A change of the data costs a copy of them and a store of the result, which this keeps to a fifth.
_LEAST_GAIN = 5
#: Less than this would not pay for the comparison's steps in Python.
_LEAST_WORK = 50_000

_WITH_LANES = (
    ps.Exp, ps.Expm1, ps.Log, ps.Log1p, ps.Reciprocal, ps.Sigmoid, ps.Softplus, ps.Sqrt, ps.Tanh,
    ps.TrueDiv,
)  # fmt: skip
_ONE_PASS = (ARange, CAReduce, Join, MakeVector, *upstream.WRITES)
_NO_PASS = (ScalarFromTensor, Shape, Shape_i, TensorFromScalar)


def _size(variable: Variable) -> int:
    return math.prod(length or 1 for length in getattr(variable.type, "shape", ()))


def _for_each_element(op: object) -> int:
    if isinstance(op, ps.Composite):
        return sum(_for_each_element(node.op) for node in op.fgraph.apply_nodes)
    return 1 if isinstance(op, split.ARITHMETIC) else 6 if isinstance(op, _WITH_LANES) else 40


def _work(node: Apply) -> float:
    op, sizes = node.op, [_size(variable) for variable in (*node.inputs, *node.outputs)]
    if split.is_free(node) or isinstance(op, _NO_PASS):
        return 0
    if isinstance(op, Elemwise):
        return max(sizes) * _for_each_element(op.scalar_op)
    if isinstance(op, Dot):
        return max(*sizes, math.sqrt(math.prod(sizes)) / 2)
    if isinstance(op, upstream.READS):
        return 2 * sizes[-1]
    return max(sizes) * (1 if isinstance(op, _ONE_PASS) else 20)


def worth_keeping(
    outputs: Sequence[Variable], data: Mapping[Variable, np.ndarray]
) -> list[Variable]:
    """The values to compute from the data alone, judged by the lengths that those have now."""
    derived = split.derived(outputs, data)

    def is_candidate(variable: Variable) -> bool:
        is_array = type(variable.type) is TensorType
        return is_array and variable in derived and not split.is_free(variable.owner)

    candidates = split.frontier(outputs, is_candidate)
    kept, total = [], 0.0
    for variable, sized in zip(candidates, folding.with_values(candidates, data), strict=True):
        work = sum(map(_work, node_order([sized], ())))
        compared = sum(data[source].size for source in ancestors([variable]) if source in data)
        if work >= _LEAST_GAIN * (compared + _size(sized)):
            kept.append(variable)
            total += work
    return kept if total >= _LEAST_WORK else []
