"""A graph that is ready to run, with its parameters as inputs and no lengths, at every depth."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from typing import NamedTuple

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.scalar.basic import ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor.basic import ARange, ScalarFromTensor
from pytensor.tensor.blockwise import Blockwise, BlockwiseWithCoreShape
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.subtensor import IncSubtensor
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph, assemble
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node, type_of
from frozen_graph.payload import Payload
from frozen_graph.traversal import first_free
from pytensor_compat.conversion.describing import body_of, describe, record_payload
from pytensor_compat.conversion.encoding import is_sparse
from pytensor_compat.conversion.freezing import capture, node_order
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.payloads import (
    data_in,
    data_payload,
    hints_in,
    op_in,
    tensor_type_payload,
    type_in,
)
from pytensor_compat.conversion.thawing import instantiate, new_inputs
from pytensor_compat.parameters import holders, lengths, policy
from pytensor_compat.parameters.short_axes import ShortAxes
from pytensor_compat.parameters.sources import Provenance, pinned
from pytensor_compat.upstream import lines

#: In a Scan's state: for an output without taps, the input that has the shape of its rows.
ROW_SHAPES = "row_shapes"
_LENGTH = tensor_type_payload("int64", ())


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


class _Holders:
    """Generalizes the ops that hold a graph, each once however often it is used.

    ``is_written`` tells that the op's code will be ours, and not a part of a piece of Numba's.
    ``own`` is the caller's op, if its body has code that must see real nodes.
    """

    def __init__(self) -> None:
        self.provenance = Provenance()
        self._known: dict[tuple[object, ...], tuple[_Holder, Op | None]] = {}

    def of(self, node: FrozenApply, is_written: bool, own: Op | None) -> _Holder:
        options = _batch_ndim(node), _may_not_step(node), is_written
        if (key := (node.op, *options, id(own))) not in self._known:
            self._known[key] = self._op(op_in(node.op), *options, own), own
        return self._known[key][0]

    def _loop(
        self, record: OpRecord, may_not_step: bool, is_written: bool, own: Op | None
    ) -> _Holder:
        assert record.body is not None
        graph, info = record.body.graph, record.state["info"]
        # After no step, an output without taps has rows of the shape that its type gives.
        end = len(graph.outputs) - info.as_while - info.n_untraced_sit_sot
        typed = graph.outputs[end - info.n_nit_sot : end] if may_not_step else ()
        kept = () if is_written else typed
        inner = _Generalizer(graph, self, _real_nodes(own), is_written, keeping=kept)
        shapes = {}
        for position, output in enumerate(typed if is_written else ()):
            if (
                None not in (static := type_in(type_of(output)).shape)
                and max(static, default=0) > 1
            ):
                shape = np.array(static, "int64")
                shapes[position] = inner.parameter(shape, _type_for(shape)).index
        if shapes:
            record = OpRecord(record.cls, {**record.state, ROW_SHAPES: shapes}, record.body)
        body, values = inner.general()
        return _Holder(holders.with_graph(record, body), values)

    def _op(
        self,
        record: OpRecord,
        batch_ndim: int = 0,
        may_not_step: bool = True,
        is_written: bool = False,
        own: Op | None = None,
    ) -> _Holder:
        """Any op that is not known here keeps its body, which something else may yet rewrite."""
        cls, state = record.cls, record.state
        if issubclass(cls, Blockwise):
            core, values, _ = self._op(state["core_op"])
            batched = [value.reshape((1,) * batch_ndim + value.shape) for value in values]
            return _Holder(holders.with_core_op(record, core, [v.ndim for v in values]), batched)
        if issubclass(cls, lines.LAZY_IF_ELSE):
            first, own_values, _ = self._op(state["true_branch"])
            padding = [lengths.erased(_type_for(value)) for value in own_values]
            second, others, _ = self._op(holders.with_unused_inputs(state["false_branch"], padding))
            padding = [lengths.erased(_type_for(value)) for value in others]
            first = holders.with_unused_inputs(first, padding)
            types = tuple(map(lengths.without_lengths, state["output_types"]))
            branches = {"true_branch": first, "false_branch": second, "output_types": types}
            return _Holder(OpRecord(cls, {**state, **branches}), [*own_values, *others])
        is_lowered = issubclass(cls, lines.LOWERED_OPS)
        if record.body is None or not (is_lowered or holders.compiles_to_body(cls)):
            return _Holder(record)
        if issubclass(cls, Scan):
            return self._loop(record, may_not_step, is_written, own)
        graph, real = record.body.graph, _real_nodes(own)
        body, values = _Generalizer(graph, self, real, is_written, not is_lowered).general()
        after = len(body.outputs) if values and issubclass(cls, BlockwiseWithCoreShape) else 0
        if after:  # The core shapes come last.
            body = holders.with_last_inputs_at(body, len(values), len(graph.inputs) - after)
        return _Holder(holders.with_graph(record, body), values, after)


def _real_nodes(op: Op | None) -> Sequence[Apply]:
    """The nodes of an op's body, with their lengths, constants and names, and their own ops."""
    if op is None or (body := body_of(op)) is None:
        return ()
    return instantiate(body.graph, new_inputs(body.graph, nominal=True), body.labels).nodes


class _Generalizer:
    """Rebuilds one graph, node by node and in their order.

    Parameters
    ----------
    real
        The nodes that the graph's own stand for, if foreign code among them must be given those.
    takes_out
        False for a body that only describes its op, and so cannot take that op's constants.
    keeping
        Nodes whose types keep their lengths.
    """

    def __init__(
        self,
        graph: FrozenFunctionGraph,
        outer: _Holders | None,
        real: Sequence[Apply],
        is_written: bool = True,
        takes_out: bool = True,
        keeping: Collection[Node] = (),
    ) -> None:
        self.graph, self.is_written, self.takes_out = graph, is_written, takes_out
        self.holders, self.is_inner = outer or _Holders(), outer is not None
        self.real = dict(zip(graph.nodes, real, strict=bool(real)))
        self.passed: dict[int, Node] = {}
        self.short_axes = ShortAxes(graph)
        #: The values of the inputs that stand for arrays of data.
        self.data: Mapping[Node, np.ndarray] = {}
        self.typed = lengths.shape_vectors(graph).union(keeping)
        self.inputs = [FrozenInput(given.index, self._type(given)) for given in graph.inputs]
        self.new: dict[Node, Node] = dict(zip(graph.inputs, self.inputs, strict=True))
        self.nodes: dict[FrozenApply, None] = {}
        self.values: list[np.ndarray] = []

    def _type(self, node: Node) -> Payload:
        return type_of(node) if node in self.typed else self.short_axes.type_of(node)

    def parameter(self, value: np.ndarray, type_: Payload | None = None) -> FrozenInput:
        self.values.append(value)
        self.inputs.append(FrozenInput(len(self.inputs), type_ or lengths.erased(_type_for(value))))
        return self.inputs[-1]

    def _passed_on(self, value: np.ndarray) -> Node:
        """An inner op's parameter. In a body its uses share it, or nesting would multiply it."""
        if not self.is_inner or id(value) not in self.passed:
            self.passed[id(value)] = self.parameter(value)
        return self.passed[id(value)]

    def _add(self, op: Payload, operands: Sequence[Node], types: Sequence[Payload]) -> FrozenApply:
        # Two nodes that differed only in a length must not become one buffer.
        node = first_free(FrozenApply(op, operands, types), self.nodes)
        self.nodes[node] = None
        return node

    def _sparse(self, constant: FrozenConstant) -> Node:
        """A matrix made of parameters, which are dense."""
        matrix = data_in(constant.data)
        parts = [matrix.data, *(a.astype("int32") for a in (matrix.indices, matrix.indptr))]
        operands = [self.parameter(part) for part in parts]
        operands.append(self.parameter(shape := np.int32(matrix.shape), _type_for(shape)))  # type: ignore[arg-type]
        op = describe(import_module("pytensor.sparse").CSM(matrix.format)).payload
        return self._add(op, operands, [self._type(constant)])

    def _arange(self, array: Node, axis: int, like: Payload) -> Node:
        """The positions along an array's axis, in place of data that list them."""
        zero, one = (FrozenConstant(data_payload(np.array(n)), _LENGTH) for n in (0, 1))
        length = self._add(describe(Shape_i(axis)).payload, [array], [_LENGTH])
        shape, hints = type_in(like).shape, hints_in(like)
        types = [tensor_type_payload("int64", own, hints) for own in ((None,), shape)]
        found = self._add(describe(ARange("int64")).payload, [zero, length, one], types[:1])
        shuffle = DimShuffle(input_ndim=1, new_order=["x" if n == 1 else 0 for n in shape])
        return self._add(describe(shuffle).payload, [found], types[1:])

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
            return self._add(to_scalar, [self.parameter(value)], [source.type])
        parameter = self.parameter(value, self._type(source))
        return self.new.setdefault(source, parameter) if value.size > 1 else parameter

    def _rebuild(self, node: FrozenApply) -> None:
        op, thing, count = node.op, op_in(node.op), len(node.inputs)
        keeps = self.short_axes.keeps_indices(node)
        operands = [
            v
            if keeps and isinstance(v, FrozenConstant) and at > isinstance(thing, IncSubtensor)
            else self._operand(v, thing, at, count)
            for at, v in enumerate(node.inputs)
        ]
        for at, axis in self.short_axes.aranges(node, self.data).items():
            operands[at] = self._arange(operands[0], axis, type_of(operands[at]))
        if lines.only_renames(thing):
            self.new[node] = operands[0]
            return
        real = self.real.get(node)
        real = real if real and self.holders.provenance.of_op(op).is_foreign else None
        if isinstance(thing, OpRecord):
            is_graph = issubclass(thing.cls, Scan | OpFromGraph)
            is_graph &= not issubclass(thing.cls, lines.LOWERED_OPS)
            is_written = self.is_written and is_graph and not any(map(is_built_in, operands))
            holder = self.holders.of(node, is_written, real.op if real and is_graph else None)
            general = op if holder.record is thing else record_payload(holder.record)
            real = real if real and self.holders.provenance.of_op(general).is_foreign else None
            if is_graph or not real:  # Numba gets any other foreign op whole.
                op, at = general, count - holder.after
                operands[at:at] = map(self._passed_on, holder.values)
        op = pinned(op, real) if real else op
        new = self._add(op, operands, [self._type(output) for output in node.outputs])
        self.new.update(zip(node.outputs, new.outputs, strict=True))

    def general(self) -> General:
        for node in self.graph.nodes:
            self._rebuild(node)
        outputs = [self._operand(output, None, 0, 1) for output in self.graph.outputs]
        return General(assemble(self.inputs, outputs, list(self.nodes), True), self.values)


def is_built_in(node: Node) -> bool:
    """None, a slice or a sparse matrix: a constant that only Numba can lay out."""
    return isinstance(node, FrozenConstant) and not policy.is_dense(type_in(node.type))


def _batch_ndim(node: FrozenApply) -> int:
    signature = op_in(node.op).state.get("outputs_sig")
    return type_in(node.types[0]).ndim - len(signature[0]) if signature else 0


def _may_not_step(node: FrozenApply) -> bool:
    """For a Scan: whether its number of steps may be 0."""
    steps = node.inputs[0] if issubclass(op_in(node.op).cls, Scan) else None
    return not (isinstance(steps, FrozenConstant) and data_in(steps.data) > 0)


def generalize(fgraph: FunctionGraph) -> General:
    """The form of a rewritten graph that serves all data of any size."""
    nodes = node_order(fgraph.outputs, {})
    used = [*(v for node in nodes for v in node.inputs), *fgraph.outputs]
    arrays = [
        v
        for v in dict.fromkeys(used)
        if isinstance(v, Constant) and type(v.type) is TensorType and v.data.size > 1
    ]
    # As inputs, the data are neither hashed nor copied.
    frozen = capture([*fgraph.inputs, *arrays], fgraph.outputs, labelled=False).graph
    generalizer, inputs = _Generalizer(frozen, None, nodes), frozen.inputs[len(fgraph.inputs) :]
    generalizer.data = {given: array.data for given, array in zip(inputs, arrays, strict=True)}
    graph, values = generalizer.general()
    return General(graph, [*(array.data for array in arrays), *values])
