"""Strip a rewritten graph of its data: constants become inputs, and lengths unknown.

The kernel is generated from what is left, and from nothing else, so the digest of what is
left is a sound name for the machine code.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.scalar.basic import Composite, Pow, ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor.basic import AllocDiag
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.pad import Pad
from pytensor.tensor.signal.conv import Convolve1d
from pytensor.tensor.subtensor import IncSubtensor, Subtensor
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, Node
from frozen_graph.payload import Payload
from pytensor_compat.conversion.describing import record_payload
from pytensor_compat.conversion.freezing import capture, node_order
from pytensor_compat.conversion.model import Body, OpRecord
from pytensor_compat.conversion.payloads import (
    data_in,
    data_payload,
    tensor_type_payload,
    type_in,
)
from pytensor_compat.parameters.inner_constants import Policy, as_inputs, lift_data
from pytensor_compat.parameters.lengths import FIRST_LENGTH
from pytensor_compat.parameters.policy import SHORT, is_plain
from pytensor_compat.parameters.static_shapes import Eraser
from pytensor_compat.upstream import lines

#: Numba unrolls a convolution whose filter has a short, known length.
_SHORT_FILTER = 64
_FIRST_LENGTH = {**FIRST_LENGTH, Subtensor: 1, IncSubtensor: 2}
_WIDER = {
    "uint8": "uint32",
    "uint16": "uint32",
    "int8": "int64",
    "int16": "int64",
    "int32": "int64",
}


def _is_array_or_length(array: np.ndarray) -> bool:
    return array.size > SHORT or (array.dtype.kind in "iu" and bool((array > SHORT).any()))


# Numba compiles each of these classes from its body alone.
_OUT_OF_BODIES = Policy((OpFromGraph, Scan, AllocDiag, Einsum, Pad), _is_array_or_length, False)


class General(NamedTuple):
    """``graph`` takes the function's inputs, and then one hidden input for each of ``values``."""

    graph: FrozenFunctionGraph
    values: list[Any]


class _Lifted(NamedTuple):
    """An op that takes ``constants`` as further inputs, at ``position`` or at the end."""

    op: Payload
    constants: list[FrozenConstant]
    position: int | None = None


def _remembered(function: Callable[[Any], Any]) -> Callable[[Payload], Any]:
    """Cache a function of a record for as long as the record's payload lives."""
    results: weakref.WeakKeyDictionary[Payload, Any] = weakref.WeakKeyDictionary()

    def wrapper(op: Payload) -> Any:
        if not isinstance(op.value.thing, OpRecord):
            return None
        if op not in results:
            results[op] = function(op.value.thing)
        return results[op]

    return wrapper


@_remembered
def _lifted_composite(record: OpRecord) -> _Lifted | None:
    """A count of rows hides in a fused scalar graph as ``-899.0``, say."""
    if record.cls is not Composite or record.body is None:
        return None
    graph = _with_lifted_ops(record.body.graph, _lift_scalar)
    # LLVM turns a power with a known exponent into multiplications.
    exponents = {n.inputs[1] for n in graph.nodes if isinstance(n.op.value.thing, Pow)}
    constants = [
        constant
        for constant in graph.constants
        if not is_plain(np.asarray(data_in(constant.data)))
        and constant not in exponents
        and constant not in graph.outputs
    ]
    if not constants:
        return None
    lifted = OpRecord(Composite, record.state, Body(as_inputs(graph, constants)))
    return _Lifted(record_payload(lifted), constants)


def _lift_scalar(node: FrozenApply) -> _Lifted | None:
    return _lifted_composite(node.op)


def _lift_elemwise(node: FrozenApply) -> _Lifted | None:
    record = node.op.value.thing
    if not (isinstance(record, OpRecord) and record.cls is Elemwise):
        return None
    if not (scalar := _lifted_composite(record_payload(record.state["scalar_op"]))):
        return None
    shape = (1,) * type_in(node.types[0]).ndim
    arrays = [np.reshape(data_in(constant.data), shape) for constant in scalar.constants]
    return _Lifted(
        record_payload(OpRecord(Elemwise, {**record.state, "scalar_op": scalar.op.value.thing})),
        [FrozenConstant(data_payload(a), tensor_type_payload(a.dtype.name, shape)) for a in arrays],
    )


@_remembered
def _lifted_holder(record: OpRecord) -> _Lifted | None:
    if record.cls not in lines.FUSED_ELEMWISE_OPS:
        data = lift_data(record, _OUT_OF_BODIES)
        return _Lifted(record_payload(data[0]), data[1]) if data else None
    assert record.body is not None
    graph = record.body.graph
    found = [(node, lifted) for node in graph.nodes if (lifted := _lift_elemwise(node))]
    if len(found) != 1:
        return None
    # The backend counts on the Elemwise's inputs coming first, in order.
    position, constants = len(found[0][0].inputs), found[0][1].constants
    graph = as_inputs(_with_lifted_ops(graph, _lift_elemwise), constants, position)
    overwritten = {
        output: [i + len(constants) * (i >= position) for i in inputs]
        for output, inputs in record.state["destroy_map"].items()
    }
    types = [type_in(given.type) for given in graph.inputs]
    state = {**record.state, "destroy_map": overwritten, "input_types": types}
    return _Lifted(record_payload(OpRecord(record.cls, state, Body(graph))), constants, position)


def _lift_any(node: FrozenApply) -> _Lifted | None:
    return _lift_scalar(node) or _lift_elemwise(node) or _lifted_holder(node.op)


def _with_lifted_ops(
    graph: FrozenFunctionGraph, lift: Callable[[FrozenApply], _Lifted | None]
) -> FrozenFunctionGraph:
    def rebuild(node: FrozenApply, inputs: tuple[Node, ...]) -> FrozenApply:
        op, constants, position = lift(node) or _Lifted(node.op, [])
        cut = len(inputs) if position is None else position
        return FrozenApply(
            op, (*inputs[:cut], *constants, *inputs[cut:]), node.types, node.occurrence
        )

    return graph.replace({}, rebuild=rebuild)


def _eraser(kept_up_to: int) -> Eraser:
    def forgets(type_: TensorType, length: int) -> bool:
        # Backends need the length of a vector that is a shape.
        is_shape = type_.ndim == 1 and type_.dtype.startswith(("int", "uint"))
        return length > max(kept_up_to, SHORT if is_shape else 1)

    return Eraser(forgets)


_ERASERS = {False: _eraser(1), True: _eraser(_SHORT_FILTER)}


def _is_hoisted(variable: Variable) -> bool:
    if not isinstance(variable, Constant) or type(variable.type) not in (TensorType, ScalarType):
        return False
    data = np.asarray(variable.data)
    return data.size > SHORT or not all(is_plain(value) for value in data.flat)


def _returned_views(fgraph: FunctionGraph) -> set[Variable]:
    """What the outputs are views of. A caller may keep those longer than the function."""
    roots = set()
    for variable in fgraph.outputs:
        while variable.owner and variable.index in variable.owner.op.view_map:
            variable = variable.owner.inputs[variable.owner.op.view_map[variable.index][0]]
        roots.add(variable)
    return roots


def _is_length(op: Any, position: int) -> bool:
    """Whether an op's input is a length or a scalar index, for which any width will do."""
    first = next((at for cls, at in _FIRST_LENGTH.items() if isinstance(op, cls)), None)
    return position == 0 if isinstance(op, Scan) else first is not None and position >= first


def _widened(fgraph: FunctionGraph, constant: Any) -> Any:
    """A length, which PyTensor narrows to fit its value, in one width for all."""
    type_ = constant.type
    if type_.dtype in _WIDER and np.ndim(constant.data) == 0:
        if all(_is_length(client.op, position) for client, position in fgraph.clients[constant]):
            wider = _WIDER[type_.dtype]
            return type_.clone(dtype=wider).make_constant(np.dtype(wider).type(constant.data))
    return constant


def _convolves(graph: FrozenFunctionGraph) -> bool:
    ops = [node.op.value.thing for body in graph.nested() for node in body.nodes]
    return any(isinstance(getattr(op, "core_op", op), Convolve1d) for op in ops)


def generalize(fgraph: FunctionGraph) -> General:
    used = dict.fromkeys(v for node in node_order(fgraph.outputs, {}) for v in node.inputs)
    returned = _returned_views(fgraph)
    hoisted = {v: _widened(fgraph, v) for v in used if v not in returned and _is_hoisted(v)}
    # As inputs, the data are neither hashed nor copied.
    graph = capture(
        [*fgraph.inputs, *hoisted.values()],
        fgraph.outputs,
        labelled=False,
        aliases=hoisted,
        keep_duplicates=True,
    ).graph
    staying = set(graph.constants)
    graph = _with_lifted_ops(graph, _lift_any)
    surfaced = [constant for constant in graph.constants if constant not in staying]
    values = [constant.data for constant in hoisted.values()] + [data_in(c.data) for c in surfaced]
    erased = _ERASERS[_convolves(graph)].body(Body(as_inputs(graph, surfaced)))
    return General(erased.graph, values)
