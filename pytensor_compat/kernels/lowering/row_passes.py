"""Products with a thin matrix, computed inside the loop over its rows.

``X @ b`` then feeds a likelihood's loop and ``X.T @ d`` takes its result, with no array between.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from pytensor.tensor.elemwise import DimShuffle, Elemwise

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenOutput, Node, type_of
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.kernels.data.thin_matrices import clients_in, multiplies_vector
from pytensor_compat.kernels.emitter import Emitter, Step
from pytensor_compat.kernels.llvm.values import Array, Declined, Value, View
from pytensor_compat.kernels.loops import Loop, Operand, Output, call_loop
from pytensor_compat.kernels.loops.description import MOST_COLUMNS
from pytensor_compat.kernels.lowering import elementwise
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.upstream import lines, numba_ops
from pytensor_compat.upstream.numba_layout import Kind


def _pattern(node: Node) -> tuple[bool, ...]:
    return type_in(type_of(node)).broadcastable


def _array(value: Value) -> Array:
    assert isinstance(value, Array)
    return value


def _flat(emitter: Emitter, array: Array, node: Node) -> View:
    """The value of a node that has one long axis, without its other axes."""
    axis, kind = _pattern(node).index(False), array.kind
    if kind.layout == "A":
        stride = array.strides[axis]
    else:
        kind, stride = kind._replace(layout="C"), str(kind.itemsize)
    return View(
        emitter.code, kind._replace(ndim=1), array.data, [array.shape[axis]], [stride], array
    )


def _shaped(emitter: Emitter, vector: Array, node: Node) -> View:
    """The opposite of `_flat`, for a contiguous vector."""
    shape = ["1" if is_one else vector.shape[0] for is_one in _pattern(node)]
    kind = Kind(vector.kind.dtype, len(shape), "C")
    strides = View.dense_strides(emitter.code, shape, kind)
    return View(emitter.code, kind, vector.data, shape, strides, vector)


def _by_row(emitter: Emitter, matrix: Array, coefficients: Array) -> Array:
    dtype = matrix.kind.dtype
    operands = [Operand(matrix.kind, (False,), axis=0, times=1), Operand(coefficients.kind)]
    loop = Loop(None, [dtype], operands, [Output(dtype, (False,))])
    return _array(call_loop(emitter, loop, [matrix, coefficients])[0])


def _by_column(emitter: Emitter, matrix: Array, weights: Array) -> Array:
    dtype = matrix.kind.dtype
    emitter.code.require_equal(matrix.shape[0], weights.shape[0], numba_ops.NOT_ALIGNED)
    operands = [Operand(weights.kind, (False,)), Operand(matrix.kind, (False,), axis=0)]
    loop = Loop(None, [dtype], operands, [Output(dtype, (False,), times=1)])
    return _array(call_loop(emitter, loop, [weights, matrix])[0])


class Product(NamedTuple):
    """A product on its own. It has a value for each row of the matrix, or else for each column."""

    node: FrozenApply
    matrix: Node
    vector: Node
    is_by_row: bool

    @property
    def inputs(self) -> Sequence[Node]:
        return self.matrix, self.vector

    @property
    def outputs(self) -> Sequence[Node]:
        return (self.node,)

    def write(self, emitter: Emitter, values: Sequence[Value]) -> list[Value]:
        matrix, vector = _array(values[0]), _flat(emitter, _array(values[1]), self.vector)
        if not self.is_by_row:
            return [_shaped(emitter, _by_column(emitter, matrix, vector), self.node)]
        emitter.code.require_equal(matrix.shape[1], vector.shape[0], numba_ops.NOT_ALIGNED)
        return [_shaped(emitter, _by_row(emitter, matrix, vector), self.node)]


class Coefficients(Product):
    """Stands for a product that a later loop computes: a copy, which nothing can overwrite."""

    __slots__ = ()

    def write(self, emitter: Emitter, values: Sequence[Value]) -> list[Value]:
        code, vector = emitter.code, _flat(emitter, _array(values[1]), self.vector)
        count, kind = _array(values[0]).shape[1], Kind(vector.kind.dtype, 1, "C")
        code.require_equal(count, vector.shape[0], numba_ops.NOT_ALIGNED)
        data = code.alloca(f"[{MOST_COLUMNS} x {kind.element}]")
        copy = View(code, kind, data, [count], [str(kind.itemsize)])
        with code.counting(count, unrolled=False) as i:
            code.store(vector.read([i]).argument, copy.place([i]))
        return [copy]


class RowPass(NamedTuple):
    """An elementwise node, with the products that give its inputs and that take its outputs."""

    node: FrozenApply
    before: dict[int, Product]
    after: dict[int, Product]

    @property
    def inputs(self) -> Sequence[Node]:
        own = [
            self.before[i].node if i in self.before else v for i, v in enumerate(self.node.inputs)
        ]
        return [
            *own,
            *(product.matrix for product in (*self.before.values(), *self.after.values())),
        ]

    @property
    def outputs(self) -> Sequence[Node]:
        return [
            self.after[j].node if j in self.after else v for j, v in enumerate(self.node.outputs)
        ]

    def write(self, emitter: Emitter, values: Sequence[Value]) -> list[Value]:
        given, rest = values[: len(self.node.inputs)], iter(values[len(self.node.inputs) :])
        before, after = (
            {k: _array(next(rest)) for k in side} for side in (self.before, self.after)
        )
        try:
            results = self._together(emitter, given, before, after)
        except Declined:
            results = self._apart(emitter, given, before, after)
        for j, product in self.after.items():
            results[j] = _shaped(emitter, _array(results[j]), product.node)
        return results

    def _apart(
        self,
        emitter: Emitter,
        given: Sequence[Value],
        before: dict[int, Array],
        after: dict[int, Array],
    ) -> list[Value]:
        values = list(given)
        for i, matrix in before.items():
            values[i] = _shaped(
                emitter, _by_row(emitter, matrix, _array(given[i])), self.node.inputs[i]
            )
        results = emitter.node(self.node, values)
        for j, matrix in after.items():
            weights = _flat(emitter, _array(results[j]), self.node.outputs[j])
            results[j] = _by_column(emitter, matrix, weights)
        return results

    def _together(
        self,
        emitter: Emitter,
        given: Sequence[Value],
        before: dict[int, Array],
        after: dict[int, Array],
    ) -> list[Value]:
        values = list(given)
        for i in before:  # These are only for their kinds.
            values[i] = _shaped(emitter, _array(given[i]), self.node.inputs[i])
        loop, values = elementwise.loop_of(emitter, self.node, values)
        operands, outputs = list(loop.operands), list(loop.outputs)
        pattern = outputs[0].broadcasts
        if pattern.count(False) != 1:
            raise Declined
        axis = pattern.index(False)
        for j, matrix in after.items():
            if outputs[j].reduction or loop.walk_of(outputs[j]).indexed is not None:
                raise Declined
            outputs[j] = outputs[j]._replace(into=None, times=len(operands))
            operands.append(Operand(matrix.kind, pattern, len(operands), axis))
            values.append(matrix)
        for i, matrix in before.items():
            if i >= len(loop.dtypes) or operands[i].through is not None:
                raise Declined
            operands[i] = operands[i]._replace(kind=matrix.kind, axis=axis, times=len(operands))
            operands.append(Operand(given[i].kind))
            values[i] = matrix
            values.append(given[i])
            outputs = [out._replace(into=None) if out.into == i else out for out in outputs]
        loop = loop._replace(operands=operands, outputs=outputs)
        return elementwise.run(emitter, loop, values, self.outputs)


def _owner(value: Node) -> tuple[Node, int]:
    return (value.owner, value.index) if isinstance(value, FrozenOutput) else (value, 0)


def _is(node: Node | None, *classes: type) -> bool:
    return isinstance(node, FrozenApply) and class_of(node.op.value.thing) in classes


def _products(graph: FrozenFunctionGraph, matrices: Collection[Node]) -> Iterator[Product]:
    for node in graph.nodes:
        for side, matrix in enumerate(node.inputs[:2]):
            is_transposed = _is(matrix, DimShuffle) and matrix.inputs[0] in matrices
            if (is_transposed or matrix in matrices) and multiplies_vector(node, side):
                stored = matrix.inputs[0] if is_transposed else matrix
                yield Product(node, stored, node.inputs[1 - side], is_transposed == (side == 1))


def steps_of(
    graph: FrozenFunctionGraph, matrices: Collection[Node], library: Library
) -> list[Step]:
    """The graph's nodes in order, with steps in place of those that use these thin matrices."""
    if not matrices:
        return list(graph.nodes)
    clients = clients_in(graph)
    steps: dict[Node, Step] = {node: node for node in graph.nodes}

    def is_stocks(node: Node | None, *classes: type) -> bool:
        is_one = isinstance(node, FrozenApply) and _is(node, *classes)
        return is_one and not library.provenance.of_op(node.op).is_users  # type: ignore[union-attr]

    def row_pass(
        node: Node | None, between: Sequence[Node], ends: Sequence[Node]
    ) -> RowPass | None:
        """The pass for a loop, if nothing else uses the values between it and a product."""
        if not is_stocks(node, Elemwise, *lines.FUSED_ELEMWISE_OPS):
            return None
        if any(len(clients[v]) != 1 or _pattern(v).count(False) != 1 for v in (*between, *ends)):
            return None
        assert isinstance(node, FrozenApply)
        for view in between:
            del steps[view]
        if not isinstance(found := steps[node], RowPass):
            found = steps[node] = RowPass(node, {}, {})
        return found

    for product in _products(graph, matrices):
        if library.provenance.of_op(product.node.op).is_users:
            continue
        steps[product.node], views = product, []
        if product.is_by_row:
            client, position = clients[product.node][0]
            while client is not None and is_stocks(client, DimShuffle):
                views.append(client)
                client, position = clients[client][0]
            if found := row_pass(client, views, [product.node]):
                found.before[position], steps[product.node] = product, Coefficients(*product)
        else:
            source = product.vector
            while is_stocks(source, DimShuffle):
                views.append(source)  # type: ignore[arg-type]
                source = source.inputs[0]
            owner, position = _owner(source)
            if found := row_pass(owner, views, [source]):
                found.after[position] = product
                del steps[product.node]
    return list(steps.values())
