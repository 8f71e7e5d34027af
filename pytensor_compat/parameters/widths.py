"""One dtype for each use of a constant, whatever its value.

PyTensor gives 10, 300, 2.5 and 0.1 four dtypes, and narrows an index array to its largest
entry. Each would need machine code of its own.
"""

from __future__ import annotations

import functools

import numpy as np
import pytensor.scalar as ps
from pytensor import config
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor.basic import ARange
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable

from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.conversion.provenance import package_of
from pytensor_compat.parameters import policy


@functools.lru_cache(maxsize=1024)
def _common_dtype(op: ps.ScalarOp, position: int, dtypes: tuple[str, ...]) -> str:
    first = isinstance(op, ps.Switch | ps.Second)  # Their first input is not mixed in.
    if position < first or (isinstance(op, ps.Pow) and position == 1):
        return dtypes[position]
    common = np.result_type(*dtypes[first:]).name
    wider = (*dtypes[:position], common, *dtypes[position + 1 :])
    try:
        nodes = [op.make_node(*(ps.get_scalar_type(t)() for t in side)) for side in (dtypes, wider)]
    except TypeError:  # The order of polygamma, say.
        return dtypes[position]
    before, after = ([output.type for output in node.outputs] for node in nodes)
    return common if before == after else dtypes[position]


def _dtype_in_use(node: Apply, position: int, value: np.ndarray) -> str:
    """A dtype that holds the value exactly, and with which the op computes the same."""
    op, own, count = node.op, value.dtype, len(node.inputs)
    if type(op) is Elemwise:
        is_plain = not isinstance(op.scalar_op, ps.ScalarInnerGraphOp)
        if value.size == 1 and is_plain and package_of(type(op.scalar_op)) == "pytensor":
            dtypes = tuple([operand.type.dtype for operand in node.inputs])
            return _common_dtype(op.scalar_op, position, dtypes)
    elif own.kind in "iu" and position in policy.index_positions(op, count):
        # Unsigned indices need no test for a negative.
        return np.promote_types(own, "uint32" if own.kind == "u" else "int64").name
    elif own.kind == "i" and position in policy.length_positions(op, count):
        return "int64"
    elif isinstance(op, RandomVariable) and value.size == 1 and op.dtype == "float64":
        return "float64" if own.kind in "if" else own.name
    elif isinstance(op, ARange | RandomVariable) and value.size == 1 and own.kind == "i":
        return "int64"
    return own.name


def _repeated_element(node: Apply, operand: Constant) -> np.ndarray | None:
    """The one element of a uniform operand, if another operand ensures the same shape."""
    if type(node.op) is not Elemwise or operand.data.size < 2 or operand.unique_value is None:  # type: ignore[attr-defined]
        return None
    others = (v.type.shape for v in node.inputs if not isinstance(v, Constant))
    first = operand.data[(slice(1),) * operand.type.ndim]
    signs = np.signbit(operand.data) if first.dtype.kind == "f" else np.False_  # 0.0 == -0.0
    is_uniform = first.dtype.kind != "c" and signs.all() == signs.any()
    return first if is_uniform and operand.type.shape in others else None


def _as_dtype(constant: Constant, dtype: str) -> Constant:
    data = np.asarray(constant.data).astype(dtype)
    is_scalar = isinstance(constant.type, ps.ScalarType)
    wide = constant.type.clone(dtype=dtype)
    return wide.make_constant(data[()] if is_scalar else data, name=constant.name)


def widen(fgraph: FunctionGraph) -> None:
    """Give each parameter the dtype of its use, and each use of a number a constant of its own.

    Two priors that happen to have one scale then stay two parameters. A uniform array becomes a
    number, as it would when stock writes constants into its loops.
    """
    widened: dict[tuple[Constant, str], Constant] = {}
    for node in node_order(fgraph.outputs, {}):
        for position, operand in enumerate(node.inputs):
            if not (isinstance(operand, Constant) and policy.is_dense(operand.type)):
                continue
            if (element := _repeated_element(node, operand)) is not None:
                operand = operand.type.clone(shape=element.shape).make_constant(element.copy())
                fgraph.change_node_input(node, position, operand, reason="widen", check=False)
            value = np.asarray(operand.data)
            if not policy.is_parameter(node.op, position, len(node.inputs), value):
                continue
            dtype = _dtype_in_use(node, position, value)
            # Without a C compiler PyTensor fuses at most 32 operands, so none must be added.
            is_shared = value.size == 1 and len(fgraph.clients[operand]) > 1 and config.cxx
            if dtype != value.dtype.name or (is_shared and type(node.op) is Elemwise):
                if value.size == 1 or (operand, dtype) not in widened:
                    widened[operand, dtype] = _as_dtype(operand, dtype)
                wide = widened[operand, dtype]
                fgraph.change_node_input(node, position, wide, reason="widen", check=False)
