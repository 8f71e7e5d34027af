"""Which results of the data fit in memory, and which are cheaper to keep than to compute.

Work is counted in passes of one cheap operation over one element, about 0.2 ns each.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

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

#: Comparing the data and storing the result then add at most a fifth, if the data keep changing.
_LEAST_GAIN = 5
#: Less than this would not pay for the comparison's steps in Python.
_LEAST_WORK = 50_000
#: A result of so many elements may be kept, however small the data are.
_ALWAYS_AFFORDABLE = 10**7

Data = Mapping[Variable, np.ndarray]

_WITH_LANES = (
    ps.Cos, ps.Erf, ps.Exp, ps.Expm1, ps.Log, ps.Log1p, ps.Reciprocal, ps.Sigmoid, ps.Sin,
    ps.Softplus, ps.Sqrt, ps.Tanh, ps.TrueDiv,
)  # fmt: skip
_ONE_PASS = (ARange, CAReduce, Join, MakeVector, *upstream.WRITES)
_NO_PASS = (ScalarFromTensor, Shape, Shape_i, TensorFromScalar)


def _size(variable: Variable) -> int:
    return math.prod(length or 1 for length in getattr(variable.type, "shape", ()))


def _for_each_element(op: object) -> int:
    if isinstance(op, ps.Composite):
        return sum(_for_each_element(node.op) for node in op.fgraph.apply_nodes)
    return 1 if isinstance(op, split.ARITHMETIC) else 7 if isinstance(op, _WITH_LANES) else 40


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


def _in_memory(outputs: Sequence[Variable]) -> set[Variable]:
    """The arrays that any call would hold whole, since no loop can make them as it goes."""
    fused = (CAReduce, Elemwise, *split.VIEWS)
    nodes = (node for node in node_order(outputs, ()) if not isinstance(node.op, fused))
    return {*outputs, *(operand for node in nodes for operand in node.inputs)}


def affordable(
    outputs: Sequence[Variable], data: Data, types: Collection[type]
) -> dict[Variable, Variable]:
    """The last values of these types that follow from the data, each with a graph for it alone."""
    allowed = {
        variable
        for variable in split.derived(outputs, data)
        if type(variable.type) in types and not split.is_free(variable.owner)
    }
    most = max(2 * sum(array.size for array in data.values()), _ALWAYS_AFFORDABLE)
    while True:
        kept = split.frontier(outputs, allowed)
        found = dict(zip(kept, folding.with_values(split.ahead(kept), data), strict=True))
        large = {variable for variable, sized in found.items() if _size(sized) > most}
        if not large or not (large := large - _in_memory(outputs)):
            return found
        allowed -= large


def worth_keeping(outputs: Sequence[Variable], data: Data) -> list[Variable]:
    """The values to compute from the data alone, judged by the lengths that those have now."""
    kept, total = [], 0.0
    for variable, sized in affordable(outputs, data, [TensorType]).items():
        work = sum(map(_work, node_order([sized], ())))
        compared = sum(data[source].size for source in ancestors([variable]) if source in data)
        if work >= _LEAST_GAIN * (compared + _size(sized)):
            kept.append(variable)
            total += work
    return kept if total >= _LEAST_WORK else []
