"""The first pass: from nodes on whole arrays to expressions on single numbers.

Each op that has a rule becomes cells, with sinks for what must be stored or added up. Any other
becomes a `Call`. The result is a pure graph: a rule makes new cells even for an in-place op.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from pytensor.scalar.basic import ScalarType
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node, type_of
from frozen_graph.payload import Payload
from frozen_graph.traversal import ancestry, first_free
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import data_in, hints_in, op_in, type_in
from pytensor_compat.kernels.dependencies import aliases_of
from pytensor_compat.kernels.llvm.assembly import Function, Module
from pytensor_compat.kernels.llvm.values import Declined, Number
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.lowering import arrays
from pytensor_compat.kernels.lowering.cells import Cells, Tensor, short_of
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.scalars import Arithmetic
from pytensor_compat.parameters.short_axes import ALL_STATIC
from pytensor_compat.upstream import numba_backend
from pytensor_compat.upstream.numba_layout import Kind

Rule = Callable[["Unroller", FrozenApply], Sequence[Tensor]]


def declared(value: Node) -> Any:
    return type_in(type_of(value))


def had_static_shape(value: Node) -> bool:
    """If so, none of its long axes has length 1, and none is broadcast when it runs."""
    return ALL_STATIC in hints_in(type_of(value))


def _is_dense(value: Node) -> bool:
    type_ = declared(value)
    return type(type_) in (TensorType, ScalarType) and type_.dtype != "float16"


class Unroller(Cells):
    """The cells of one graph's values.

    Attributes
    ----------
    thin
        The inputs that are matrices stored by column, to be multiplied within a loop over rows.
    volatile
        The values in the memory of an input that some node overwrites, such as a Scan's state.
        Nothing may put off reading one, or the whole input would have to be copied.
    """

    def __init__(
        self, graph: FrozenFunctionGraph, library: Library, thin: Collection[Node]
    ) -> None:
        super().__init__()
        dtypes = (getattr(declared(v), "dtype", "") for node in graph.nodes for v in node.outputs)
        # A product needs a loop with lanes, which complex numbers do not get.
        self.library, self.thin = library, () if any("complex" in d for d in dtypes) else thin
        self.uses = Counter([*(v for node in graph.nodes for v in node.inputs), *graph.outputs])
        self.volatile = _volatile(graph)
        self._tensors: dict[Node, Tensor] = {}
        self._called: dict[Node, Node] = {}
        self.may_fail = functools.cache(self._may_fail)

    def of(self, value: Node) -> Tensor:
        if value not in self._tensors:
            if not _is_dense(value):
                raise Declined
            type_ = declared(value)
            if isinstance(value, FrozenConstant) and set(short := short_of(type_)) <= {1}:
                number = body.constant(data_in(value.data).item(), type_.dtype)
                cells = self.tensor([1] * len(short), lambda _: number).cells
                self._tensors[value] = Tensor(cells.shape, cells, lambda _: value, is_stored=True)
            else:
                self._tensors[value] = self.stored(self.value(value), short_of(type_))
        return self._tensors[value]

    def value(self, value: Node) -> Node:
        """What a `Call` takes for a value."""
        if isinstance(value, FrozenInput | FrozenConstant):
            return value
        if value in self._called:
            return self._called[value]
        tensor = self._tensors[value]
        return tensor.cells.item() if isinstance(declared(value), ScalarType) else tensor.array

    def call(self, node: FrozenApply) -> FrozenApply:
        return arrays.Call(node)(list(map(self.value, node.inputs)), *node.types)

    def view(self, node: FrozenApply, shape: Sequence[Any], cells: Any, output: int = 0) -> Tensor:
        """The result of an op that gives a view of its first input."""
        is_stored = self.of(node.inputs[0]).is_stored
        return Tensor(shape, cells, lambda _: self.call(node).outputs[output], is_stored)

    def _may_fail(self, op: Payload, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> bool:
        """Whether a scalar op can raise. It declines one whose code cannot be inlined."""
        code = Function(Module(), "", [])
        numbers = [Number(Kind(dtype), "%x") for dtype in inputs]
        Arithmetic(code, self.library).apply(op, inputs, outputs, numbers)
        return any(piece.may_fail for piece in code.module.inlined.values())

    def add(self, node: FrozenApply, rule: Rule | None) -> None:
        n_roots, n_fallible = len(self.roots), len(self.fallible)
        if rule is not None and all(map(_is_dense, node.outputs)):
            with contextlib.suppress(Declined):
                results = rule(self, node)
                if not (self.volatile.isdisjoint(node.inputs) or aliases_of(node, "view_map")):
                    results = [self.in_memory(own) if own.lengths else own for own in results]
                return self._tensors.update(zip(node.outputs, results, strict=True))
        for begun, count in ((self.roots, n_roots), (self.fallible, n_fallible)):
            while len(begun) > count:
                begun.popitem()
        self.roots[call := self.call(node)] = None
        self._called.update(zip(node.outputs, call.outputs, strict=True))


def _volatile(graph: FrozenFunctionGraph) -> set[Node]:
    inputs: dict[Node, Node] = {given: given for given in graph.inputs}
    overwritten = set()
    for node in graph.nodes:
        for name in ("view_map", "destroy_map"):
            for j, (i, *_) in aliases_of(node, name).items():
                if node.inputs[i] in inputs:
                    given = inputs[node.outputs[j]] = inputs[node.inputs[i]]
                    overwritten |= {given} if name == "destroy_map" else set()
    return {value for value, given in inputs.items() if given in overwritten}


def opened(graph: FrozenFunctionGraph, library: Library) -> FrozenFunctionGraph:
    """With the body of each of stock's fused ops in its place. A pickled function has such ops."""

    def is_fused(node: FrozenApply) -> bool:
        is_one = issubclass(class_of(op_in(node.op)), numba_backend.FUSED_OPS)
        return is_one and library.may_write(node)

    if not any(map(is_fused, graph.nodes)):
        return graph
    nodes: dict[FrozenApply, None] = {}

    def inline(inner: FrozenFunctionGraph, given: Sequence[Node]) -> list[Node]:
        new: dict[Node, Node] = dict(zip(inner.inputs, given, strict=True))
        for node in inner.nodes:
            operands, thing = [new.get(v, v) for v in node.inputs], op_in(node.op)
            if is_fused(node):
                results: Sequence[Node] = inline(thing.body.graph, operands)
            else:
                nodes[copy := first_free(FrozenApply(node.op, operands, node.types), nodes)] = None
                results = copy.outputs
            new.update(zip(node.outputs, results, strict=True))
        return [new.get(output, output) for output in inner.outputs]

    outputs = inline(graph, graph.inputs)
    return FrozenFunctionGraph(graph.inputs, outputs, nodes)


def unrolled(
    graph: FrozenFunctionGraph,
    library: Library,
    thin: Collection[Node],
    rules: Mapping[FrozenApply, Rule | None],
) -> FrozenFunctionGraph:
    """The new graph's outputs are its checks and calls, and then the old graph's outputs."""
    cells = Unroller(graph, library, thin)
    for node in graph.nodes:
        cells.add(node, rules[node])
    outputs = list(map(cells.value, graph.outputs))
    alive = set(ancestry([*cells.roots, *outputs]))
    for cell, lengths in cells.fallible.items():
        if cell not in alive:
            cells.roots[body.Evaluate(len(lengths))([cell, *lengths])] = None
    return FrozenFunctionGraph(graph.inputs, [*cells.roots, *outputs])
