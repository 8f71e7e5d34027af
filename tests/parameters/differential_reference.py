"""A graph's value with no rewriting, in the widest float that NumPy has."""

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import Cast
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Prod, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor
from scipy.special import erf, erfc

from pytensor_compat.upstream.lines import ARRAY_READS, ARRAY_WRITES

#: These only move numbers, or add them, whatever their width.
MOVES = (
    Alloc,
    CheckAndRaise,
    Reshape,
    SpecifyShape,
    Subtensor,
    IncSubtensor,
    *ARRAY_READS,
    *ARRAY_WRITES,
)
WIDE_FUNCTIONS = {
    "Erfc": lambda x: np.where(
        abs(x) < 1, 1 - np.longdouble(erf(x.astype(float))), erfc(x.astype(float))
    ),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(0, x),
    "Second": lambda x, y: np.broadcast_arrays(x, y)[1],
}


def _is_float(variable):
    return getattr(variable.type, "dtype", "").startswith("float")


def _wide_function(node):
    op = node.op
    if isinstance(op, Sum | Prod):
        return lambda x: (np.sum if isinstance(op, Sum) else np.prod)(x, axis=op.axis)
    if isinstance(op, Dot):
        return np.matmul
    if isinstance(op, DimShuffle):
        return lambda x: x.transpose(*op.shuffle, *op.drop).reshape(
            [1 if axis == "x" else x.shape[axis] for axis in op.new_order]
        )
    if not isinstance(op, Elemwise) or isinstance(op.scalar_op, Cast):
        return None
    name, count, _ = getattr(op.scalar_op, "nfunc_spec", ("", 0, 0))
    function = WIDE_FUNCTIONS.get(type(op.scalar_op).__name__)
    return function or (getattr(np, name, None) if count == len(node.inputs) else None)


def _run(node, values):
    if isinstance(node.op, OpFromGraph):
        return evaluate(node.op.inner_inputs, node.op.inner_outputs, values)
    if _is_float(node.outputs[0]) and (function := _wide_function(node)):
        return [function(*(np.asarray(value, np.longdouble) for value in values))]
    width = np.longdouble if isinstance(node.op, MOVES) else None
    narrow = [
        [np.array(value, width or given.type.dtype) if _is_float(given) else value]
        for given, value in zip(node.inputs, values, strict=True)
    ]
    results = [[None] for _ in node.outputs]
    cells = dict(zip([*node.inputs, *node.outputs], narrow + results, strict=True))
    node.op.make_thunk(node, cells, {v: [True] for v in cells}, [], impl="py")()
    return [cell[0] for cell in results]


def evaluate(inputs, outputs, values):
    """An op that has no wide form runs as it is, on rounded operands."""
    known = dict(zip(inputs, values, strict=True))

    def value_of(variable):
        if variable not in known:
            if node := variable.owner:
                results = _run(node, [value_of(given) for given in node.inputs])
                known.update(zip(node.outputs, results, strict=True))
            else:
                is_constant = isinstance(variable, Constant)
                known[variable] = variable.data if is_constant else variable.get_value()
        return known[variable]

    return [value_of(output) for output in outputs]
