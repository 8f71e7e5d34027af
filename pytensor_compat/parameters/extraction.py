"""Take the numbers and lengths out of a frozen graph, at every depth.

What is left computes what the caller's graph does, and is all that rewriting or a kernel sees.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pytensor.scalar.basic import ScalarOp, ScalarType
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import add
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph, assemble
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node, type_of
from frozen_graph.payload import Payload
from frozen_graph.traversal import ancestry, first_free, postorder
from pytensor_compat.conversion.describing import describe, record_payload
from pytensor_compat.conversion.model import Body, Labels, Mark, NodeLabel, OpRecord
from pytensor_compat.conversion.payloads import (
    data_payload,
    tensor_type_payload,
    type_in,
    type_payload,
)
from pytensor_compat.parameters import bodies, checks, lengths, policy
from pytensor_compat.parameters.scalars import single_numbers
from pytensor_compat.parameters.values import constant_value

#: NumPy's limit. A longer vector of integers is data, whatever it is used for.
_MOST_DIMENSIONS = 64
#: The values that an op takes as further inputs, each with whether it was folded.
Lifted = Sequence[tuple[np.ndarray, bool]]


class Hiding(NamedTuple):
    """``lengths`` covers all integers. ``checks`` keeps the errors that rest on lengths."""

    lengths: bool
    checks: bool


class Extraction(NamedTuple):
    """``body`` takes one input for each of ``values``, after its own.

    ``axes`` gives the value that is the length of an input's axis, as (input, axis, value).
    ``sources`` gives the array of the original graph that a value is. ``folded`` lists the
    values that were no constants there, but the result of work on single numbers.
    """

    body: Body
    values: list[np.ndarray]
    axes: list[tuple[int, int, int]]
    lengths: list[int]
    sources: dict[int, Node]
    folded: list[int]


def _constant(value: np.ndarray, scalar: bool = False) -> FrozenConstant:
    if scalar:
        return FrozenConstant(data_payload(value[()]), type_payload(ScalarType(value.dtype.name)))
    return FrozenConstant(data_payload(value), tensor_type_payload(value.dtype.name, value.shape))


def _as_typed(value: np.ndarray) -> Node:
    """A 0, 1 or -1 as stock first meets it. Only that makes ``1 - x`` of ``1 + -x``."""
    number = _constant(value.astype("int8").reshape(()))
    if not value.ndim:
        return number
    padding = DimShuffle(input_ndim=0, new_order=["x"] * value.ndim)
    return FrozenApply(
        describe(padding).payload, [number], [tensor_type_payload("int8", value.shape)]
    )


class _Types:
    """Rebuilds a graph without lengths in its types. Each node keeps its place and label."""

    def __init__(self, body: Body, hiding: Hiding) -> None:
        self.body, self.graph, self.hiding = body, body.graph, hiding
        self.shapes = lengths.shape_vectors(self.graph)
        self.labels = (
            dict(zip(self.graph.nodes, body.labels.nodes, strict=True)) if body.labels else {}
        )
        self.new_labels: dict[Node, NodeLabel] = {}
        self.new: dict[Node, Node] = {}
        self._ops: dict[int, tuple[OpRecord, Payload, Lifted]] = {}

    def type(self, node: Node) -> Payload:
        own = type_of(node)
        return lengths.erased(own) if self.hiding.lengths and node not in self.shapes else own

    def record(self, record: OpRecord) -> tuple[OpRecord, Lifted]:
        """An op that holds or wraps a graph, and the values that it takes as further inputs."""
        if issubclass(record.cls, Elemwise | ScalarOp) or not self.hiding.lengths:
            return record, ()
        if record.body is not None:
            return bodies.with_body(record, _Types(record.body, self.hiding).erased()), ()
        state = {
            name: _Types.record(self, value)[0] if isinstance(value, OpRecord) else value
            for name, value in record.state.items()
        }
        return OpRecord(record.cls, state), ()

    def op(self, node: FrozenApply) -> tuple[Payload, NodeLabel | None, Lifted]:
        label = self.labels.get(node)
        if not isinstance(own := (label and label.op) or node.op.value.thing, OpRecord):
            return node.op, label, ()
        if id(own) not in self._ops:
            new, values = self.record(own)
            self._ops[id(own)] = new, node.op if new is own else record_payload(new), values
        new, payload, values = self._ops[id(own)]
        return payload, label and label._replace(op=new), values

    def add(self, old: FrozenApply, new: FrozenApply, label: NodeLabel | None) -> None:
        self.new.update(zip(old.outputs, new.outputs, strict=True))
        if label is not None:
            self.new_labels.setdefault(new, label)

    def finished(self, graph: FrozenFunctionGraph) -> Body:
        if self.body.labels is None:
            return Body(graph)
        nodes = [
            self.new_labels.get(node) or NodeLabel(None, (), (Mark(None, {}),))
            for node in graph.nodes
        ]
        marks = self.body.labels.constants
        constants = {c.digest: marks[c.digest] for c in graph.constants if c.digest in marks}
        return Body(graph, Labels(tuple(nodes), constants))

    def erased(self) -> Body:
        graph, new = self.graph, self.new
        inputs = [FrozenInput(given.index, self.type(given)) for given in graph.inputs]
        new.update(zip(graph.inputs, inputs, strict=True))
        nodes: dict[FrozenApply, None] = {}
        for node in graph.nodes:
            op, label, _ = self.op(node)
            operands = [new.get(operand, operand) for operand in node.inputs]
            types = [self.type(output) for output in node.outputs]
            # Two nodes that differed only in a length must not become one buffer.
            made = first_free(FrozenApply(op, operands, types, node.occurrence), nodes)
            nodes[made] = None
            self.add(node, made, label)
        outputs = [new.get(output, output) for output in graph.outputs]
        return self.finished(assemble(inputs, outputs, list(nodes), graph.scheduled))


class _Numbers(_Types):
    """Also makes an input of each array, of each length, and of each use of another number.

    Two priors that happen to have one scale thus stay two parameters.
    """

    def __init__(
        self, body: Body, hiding: Hiding, arrays: Mapping[Node, np.ndarray], is_inner: bool
    ) -> None:
        super().__init__(body, hiding)
        self.is_inner = is_inner
        own = [given for given in self.graph.inputs if given not in arrays]
        self.inputs = [FrozenInput(given.index, self.type(given)) for given in own]
        self.new.update(zip(own, self.inputs, strict=True))
        self.known = {**arrays, **single_numbers(self.graph)}
        for constant in self.graph.constants:
            if constant not in self.known and (value := constant_value(constant)) is not None:
                self.known[constant] = value
        self.values: list[np.ndarray] = []
        self.folded: list[int] = []
        self.lengths: dict[int, FrozenInput] = {}
        self.arrays: dict[Node, FrozenInput] = {}

    def parameter(
        self, value: np.ndarray, like: Node | None = None, folded: bool = False
    ) -> FrozenInput:
        hints = type_of(like).value.thing.hints if like is not None else ()
        type_ = tensor_type_payload(value.dtype.name, value.shape, hints)
        keeps = not self.hiding.lengths or like in self.shapes
        self.inputs.append(FrozenInput(len(self.inputs), type_ if keeps else lengths.erased(type_)))
        if folded or isinstance(like, FrozenApply):
            self.folded.append(len(self.values))
        self.values.append(value)
        return self.inputs[-1]

    def length(self, value: int) -> Node:
        if value < 2:
            return _constant(np.asarray(value, "int64"))
        if value not in self.lengths:
            self.lengths[value] = self.parameter(np.asarray(value, "int64"))
        return self.lengths[value]

    def shape(self, entries: Sequence[int]) -> Node:
        """Entry by entry, since rewrites must still see each 1."""
        op, type_ = describe(MakeVector("int64")).payload, ("int64", (len(entries),))
        return FrozenApply(op, [*map(self.length, entries)], [tensor_type_payload(*type_)])

    def record(self, record: OpRecord) -> tuple[OpRecord, Lifted]:
        if record.body is None or not bodies.takes_more_inputs(record):
            return super().record(record)
        inner = _Numbers(record.body, self.hiding, {}, is_inner=True).extracted()
        lifted = [(value, at in inner.folded) for at, value in enumerate(inner.values)]
        return bodies.with_body(record, inner.body), lifted

    def array(self, source: Node, value: np.ndarray) -> Node:
        if source in self.shapes and value.size <= _MOST_DIMENSIONS:
            return self.shape(value.tolist()) if self.hiding.lengths else _constant(value)
        if self.is_inner and not self.hiding.lengths and value.dtype.kind in "iub":
            return _constant(value)  # JAX needs a width or a mask as a constant, where it is used.
        if source not in self.arrays:
            self.arrays[source] = self.parameter(value, source)
        return self.arrays[source]

    def number(self, node: FrozenApply | None, position: int, source: Node) -> Node:
        """What stands for a known value at one input of a node, or else at an output."""
        value, scalar = self.known[source], isinstance(type_in(type_of(source)), ScalarType)
        if value.size > 1 or (value.size and source in self.shapes):
            return self.array(source, value)
        integer = value.dtype.kind in "iu"
        stays = not value.size or (integer and not self.hiding.lengths)
        if node is not None and value.size:
            op = node.op.value.thing
            if integer and position in policy.length_positions(op, len(node.inputs)):
                if not (stays or scalar or value.ndim):
                    return self.length(int(value))
            else:
                dtypes = tuple([getattr(type_in(type_of(v)), "dtype", "") for v in node.inputs])
                value = value.astype(policy.widened(op, position, dtypes), copy=False)
                stays = value.dtype.kind in "iu" and stays
                stays |= policy.stays(op, position, value)
                stays |= integer and node.inputs[0] in self.shapes and not isinstance(op, Elemwise)
                if policy.is_narrow_operand(op, position, dtypes, value):
                    return _as_typed(value)
        if stays or policy.is_recognised(value):
            same = isinstance(source, FrozenConstant) and value is self.known[source]
            return source if same else _constant(value, scalar)
        given = self.parameter(value, source)
        if not scalar:
            return given
        # A Scan takes only tensors.
        return FrozenApply(describe(ScalarFromTensor()).payload, [given], [type_of(source)])

    def _static_shape(self, node: Node) -> lengths.Lengths | None:
        """The lengths that a node asks for, if they are known."""
        op = node.op.value.thing if isinstance(node, FrozenApply) else None
        if type(op) not in (Shape, Shape_i) or not self.hiding.lengths:
            return None
        if type(type_in(type_of(node.inputs[0]))) is not TensorType:
            return None
        shape = lengths.static_shape(node.inputs[0])
        shape = shape[op.i : op.i + 1] if isinstance(op, Shape_i) else shape
        return None if None in shape else shape

    def _rebuild(self, node: FrozenApply) -> None:
        checks.refuse_contradictions(node, self.known)
        if (shape := self._static_shape(node)) is not None:
            entries = [n or 0 for n in shape]
            is_vector = isinstance(node.op.value.thing, Shape)
            self.new[node] = self.shape(entries) if is_vector else self.length(entries[0])
        elif lengths.changes_nothing(node, self.known) and node.inputs[0] in self.new:
            self.new[node] = self.new[node.inputs[0]]
        elif lengths.writes_everywhere(node, self.known) and {*node.inputs[:2]} <= self.new.keys():
            target, part = (self.new[operand] for operand in node.inputs[:2])
            total = FrozenApply(describe(add).payload, [target, part], [self.type(node)])
            self.new[node] = part if node.op.value.thing.set_instead_of_inc else total
        else:
            op, label, more = self.op(node)
            operands = [
                self.number(node, position, operand)
                if operand in self.known
                else self.new.get(operand, operand)
                for position, operand in enumerate(node.inputs)
            ]
            operands += [self.parameter(value, folded=folded) for value, folded in more]
            types = [self.type(output) for output in node.outputs]
            self.add(node, FrozenApply(op, operands, types, node.occurrence), label)

    def _check(self, outputs: list[Node]) -> None:
        tensors = [at for at, v in enumerate(outputs) if type(type_in(type_of(v))) is TensorType]
        for node, axis, n in checks.meetings(self.graph) if tensors else ():
            # Any output of an inner graph may turn out to be unused, and be dropped.
            for at in tensors[: None if self.is_inner else 1] if node in self.new else ():
                outputs[at] = checks.checked(outputs[at], self.new[node], axis, self.length(n))

    def extracted(self) -> Extraction:
        graph, known, first = self.graph, self.known, len(self.inputs)

        def needed(node: Node) -> Sequence[Node]:
            return () if node in known or self._static_shape(node) is not None else node.inputs

        live = [node for node in postorder(graph.outputs, needed) if isinstance(node, FrozenApply)]
        for node in live:
            if node not in known:
                self._rebuild(node)
        outputs = [
            self.number(None, 0, output) if output in known else self.new.get(output, output)
            for output in graph.outputs
        ]
        # With its lengths an inner graph checks itself, but its op may be simplified away.
        if self.hiding.checks and (self.hiding.lengths or not self.is_inner):
            self._check(outputs)
        axes = [
            (given.index, axis, self.length(n).index - first)  # type: ignore[attr-defined]
            for given in graph.inputs[: 0 if self.is_inner else first]
            for axis, n in enumerate(lengths.static_shape(given))
            if n and lengths.static_shape(self.new[given])[axis] is None
        ]
        nodes = [node for node in ancestry(outputs) if isinstance(node, FrozenApply)]
        return Extraction(
            self.finished(assemble(self.inputs, outputs, nodes, False)),
            self.values,
            axes,
            [given.index - first for given in self.lengths.values()],
            {given.index - first: source for source, given in self.arrays.items()},
            self.folded,
        )


def take_out(body: Body, hiding: Hiding | None, arrays: Sequence[np.ndarray]) -> Extraction:
    """Extract the parameters of a body whose last inputs are ``arrays``."""
    if hiding is None:
        return Extraction(body, [], [], [], {}, [])
    inputs = body.graph.inputs[len(body.graph.inputs) - len(arrays) :]
    known: dict[Node, np.ndarray] = dict(zip(inputs, arrays, strict=True))
    return _Numbers(body, hiding, known, is_inner=False).extracted()


def without_lengths(graph: FrozenFunctionGraph) -> FrozenFunctionGraph:
    """A graph, which may be ready to run, with only its types changed."""
    return _Types(Body(graph), Hiding(lengths=True, checks=False)).erased().graph
