"""A graph that is ready to run, with its parameters as inputs and no lengths, at every depth."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from importlib import import_module
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.scalar.basic import ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor.basic import ScalarFromTensor
from pytensor.tensor.blockwise import Blockwise, BlockwiseWithCoreShape
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph, assemble
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node, type_of
from frozen_graph.payload import Payload
from frozen_graph.traversal import first_free
from pytensor_compat.conversion.describing import describe, record_payload
from pytensor_compat.conversion.encoding import is_sparse
from pytensor_compat.conversion.freezing import capture, node_order
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.payloads import data_in, tensor_type_payload, type_in
from pytensor_compat.parameters import holders, lengths, policy
from pytensor_compat.upstream import lines


class General(NamedTuple):
    """``graph`` takes the original's inputs, and then one more for each of ``values``."""

    graph: FrozenFunctionGraph
    values: list[np.ndarray]


class _Holder(NamedTuple):
    """An op that takes ``values`` too, before its last ``after`` inputs."""

    record: OpRecord
    values: Sequence[np.ndarray] = ()
    after: int = 0


def _type_for(value: np.ndarray) -> Payload:
    return tensor_type_payload(value.dtype.name, value.shape)


def _general_loop(record: OpRecord, may_not_step: bool) -> _Holder:
    assert record.body is not None
    graph, info = record.body.graph, record.state["info"]
    # After no step, Numba's code takes the shape of an output without taps from its type.
    end = len(graph.outputs) - info.as_while - info.n_untraced_sit_sot
    typed = graph.outputs[end - info.n_nit_sot : end] if may_not_step else ()
    body, values = _Generalizer(graph, keeping=typed).general()
    return _Holder(holders.with_body(record, body), values)


def _general_op(record: OpRecord, batch_ndim: int = 0, may_not_step: bool = True) -> _Holder:
    """Any op that is not known here keeps its body, which something else may yet rewrite."""
    cls, state = record.cls, record.state
    if issubclass(cls, Blockwise):
        core, values, _ = _general_op(state["core_op"])
        batched = [value.reshape((1,) * batch_ndim + value.shape) for value in values]
        return _Holder(holders.with_core_op(record, core, [v.ndim for v in values]), batched)
    if issubclass(cls, lines.LAZY_IF_ELSE):
        first, own, _ = _general_op(state["true_branch"])
        padding = [lengths.erased(_type_for(value)) for value in own]
        second, others, _ = _general_op(holders.with_unused_inputs(state["false_branch"], padding))
        first = holders.with_unused_inputs(first, [lengths.erased(_type_for(v)) for v in others])
        types = tuple(map(lengths.without_lengths, state["output_types"]))
        branches = {"true_branch": first, "false_branch": second, "output_types": types}
        return _Holder(OpRecord(cls, {**state, **branches}), [*own, *others])
    is_lowered = issubclass(cls, lines.LOWERED_OPS)
    if record.body is None or not (is_lowered or holders.compiles_to_body(cls)):
        return _Holder(record)
    if issubclass(cls, Scan):
        return _general_loop(record, may_not_step)
    body, values = _Generalizer(record.body.graph, takes_out=not is_lowered).general()
    after = len(body.outputs) if values and issubclass(cls, BlockwiseWithCoreShape) else 0
    if after:  # The core shapes come last.
        body = holders.with_last_inputs_at(body, len(values), len(record.body.graph.inputs) - after)
    return _Holder(holders.with_body(record, body), values, after)


class _Generalizer:
    """Rebuilds one graph, node by node and in their order.

    Parameters
    ----------
    takes_out
        False for a body that only describes its op, and so cannot take that op's constants.
    keeping
        Nodes whose types keep their lengths.
    """

    def __init__(
        self, graph: FrozenFunctionGraph, takes_out: bool = True, keeping: Collection[Node] = ()
    ) -> None:
        self.graph, self.takes_out = graph, takes_out
        self.typed = lengths.shape_vectors(graph).union(keeping)
        self.inputs = [FrozenInput(given.index, self._type(given)) for given in graph.inputs]
        self.new: dict[Node, Node] = dict(zip(graph.inputs, self.inputs, strict=True))
        self.nodes: dict[FrozenApply, None] = {}
        self.values: list[np.ndarray] = []

    def _type(self, node: Node) -> Payload:
        return type_of(node) if node in self.typed else lengths.erased(type_of(node))

    def _parameter(self, value: np.ndarray, type_: Payload | None = None) -> Node:
        self.values.append(value)
        self.inputs.append(FrozenInput(len(self.inputs), type_ or lengths.erased(_type_for(value))))
        return self.inputs[-1]

    def _add(self, op: Payload, operands: Sequence[Node], types: Sequence[Payload]) -> FrozenApply:
        # Two nodes that differed only in a length must not become one buffer.
        node = first_free(FrozenApply(op, operands, types), self.nodes)
        self.nodes[node] = None
        return node

    def _sparse(self, constant: FrozenConstant) -> Node:
        """A matrix made of parameters, which are dense."""
        matrix = data_in(constant.data)
        parts = [matrix.data, *(a.astype("int32") for a in (matrix.indices, matrix.indptr))]
        operands = [self._parameter(part) for part in parts]
        operands.append(self._parameter(shape := np.int32(matrix.shape), _type_for(shape)))  # type: ignore[arg-type]
        op = describe(import_module("pytensor.sparse").CSM(matrix.format)).payload
        return self._add(op, operands, [self._type(constant)])

    def _operand(self, source: Node, op: Op | OpRecord | None, position: int, count: int) -> Node:
        """What stands for a value at one use. Each use of a number is a parameter of its own."""
        if source in self.new or not isinstance(source, FrozenConstant):
            return self.new[source]
        type_ = type_in(source.type)
        if not self.takes_out:
            return source
        if is_sparse(source.data.value.thing) and type_.format in ("csr", "csc"):
            return self.new.setdefault(source, self._sparse(source))
        if not policy.is_dense(type_):
            return source
        value = np.asarray(data_in(source.data), type_.dtype)
        if not policy.is_parameter(op, position, count, value):
            return source
        if isinstance(type_, ScalarType):  # A Scan takes only tensors.
            to_scalar = describe(ScalarFromTensor()).payload
            return self._add(to_scalar, [self._parameter(value)], [source.type])
        parameter = self._parameter(value, self._type(source))
        return self.new.setdefault(source, parameter) if value.size > 1 else parameter

    def _rebuild(self, node: FrozenApply) -> None:
        op, thing, count = node.op, node.op.value.thing, len(node.inputs)
        operands = [self._operand(v, thing, at, count) for at, v in enumerate(node.inputs)]
        if lines.only_renames(thing):
            self.new[node] = operands[0]
            return
        if isinstance(thing, OpRecord):
            record, values, after = _general_op(thing, _batch_ndim(node), _may_not_step(node))
            op = op if record is thing else record_payload(record)
            operands[count - after : count - after] = map(self._parameter, values)
        new = self._add(op, operands, [self._type(output) for output in node.outputs])
        self.new.update(zip(node.outputs, new.outputs, strict=True))

    def general(self) -> General:
        for node in self.graph.nodes:
            self._rebuild(node)
        outputs = [self._operand(output, None, 0, 1) for output in self.graph.outputs]
        return General(assemble(self.inputs, outputs, list(self.nodes), True), self.values)


def _batch_ndim(node: FrozenApply) -> int:
    signature = node.op.value.thing.state.get("outputs_sig")
    return type_in(node.types[0]).ndim - len(signature[0]) if signature else 0


def _may_not_step(node: FrozenApply) -> bool:
    """For a Scan: whether its number of steps may be 0."""
    steps = node.inputs[0] if issubclass(node.op.value.thing.cls, Scan) else None
    return not (isinstance(steps, FrozenConstant) and data_in(steps.data) > 0)


def generalize(fgraph: FunctionGraph) -> General:
    """The form of a rewritten graph that serves all data of any size."""
    used = [*(v for node in node_order(fgraph.outputs, {}) for v in node.inputs), *fgraph.outputs]
    arrays = [
        v
        for v in dict.fromkeys(used)
        if isinstance(v, Constant) and type(v.type) is TensorType and v.data.size > 1
    ]
    # As inputs, the data are neither hashed nor copied.
    frozen = capture([*fgraph.inputs, *arrays], fgraph.outputs, labelled=False).graph
    graph, values = _Generalizer(frozen).general()
    return General(graph, [*(array.data for array in arrays), *values])
