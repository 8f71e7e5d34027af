"""Scalar ops, Elemwise in its fused forms, and sums: which loop each node comes to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from pytensor import config
from pytensor.scalar.basic import AND, OR, XOR, Add, Mul, ScalarType, maximum, minimum
from pytensor.tensor.elemwise import CAReduce, Elemwise

from frozen_graph.nodes import FrozenApply, Node, type_of
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.kernels.dependencies import state_of
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.values import Array, Declined, Number, Value, cell
from pytensor_compat.kernels.loops import Loop, Operand, Output, call_loop
from pytensor_compat.kernels.scalars import dtype_of
from pytensor_compat.upstream import numba_backend
from pytensor_compat.upstream.numba_backend import Reduction

_REDUCING = (Add, Mul, AND, OR, XOR, type(maximum), type(minimum))


def _broadcasts(node: Node) -> tuple[bool, ...]:
    return type_in(type_of(node)).broadcastable


def only_node(record_of: FrozenApply, cls: type) -> FrozenApply:
    """The one node of a class in the inner graph of a node's op."""
    nodes = record_of.op.value.thing.body.graph.nodes
    found = [node for node in nodes if issubclass(class_of(node.op.value.thing), cls)]
    if len(found) != 1:
        raise Declined
    return found[0]


def _as_declared(emitter: Emitter, value: Value, output: Node) -> Value:
    type_ = type_in(type_of(output))
    if isinstance(value, Number):
        number = emitter.arithmetic.cast(value, type_.dtype)
        return number if isinstance(type_, ScalarType) else cell(emitter.code, number, type_.ndim)
    if value.kind.dtype == type_.dtype:
        return value
    spread = (False,) * value.kind.ndim
    loop = Loop(
        None, [value.kind.dtype], [Operand(value.kind, spread)], [Output(type_.dtype, spread)]
    )
    return call_loop(emitter, loop, [value])[0]


def scalar_op(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    numbers = [value for value in values if isinstance(value, Number)]
    if len(numbers) != len(values):
        raise Declined
    inputs, outputs = (list(map(dtype_of, side)) for side in (node.inputs, node.outputs))
    results = emitter.arithmetic.apply(node.op, inputs, outputs, numbers)
    return [_as_declared(emitter, *pair) for pair in zip(results, node.outputs, strict=True)]


def run(
    emitter: Emitter, loop: Loop, values: Sequence[Value], outputs: Sequence[Node]
) -> list[Value]:
    """Call a loop, for values of the types of ``outputs``."""
    new = iter(call_loop(emitter, loop, values))
    results = []
    for output, declared in zip(loop.outputs, outputs, strict=True):
        if output.into is not None:
            results.append(values[output.into])
        else:
            emitter.used([value := next(new)])
            results.append(_as_declared(emitter, value, declared))
            emitter.used([value])
    return results


def _operands(
    emitter: Emitter, inner: FrozenApply, values: list[Value], arrays: set[int]
) -> list[Operand]:
    """An array of one element is passed as a number, unless it is among ``arrays``."""
    operands, number = [], 0
    for i, given in enumerate(inner.inputs):
        value, broadcasts = values[i], _broadcasts(given)
        if isinstance(value, Number) and all(broadcasts) and i not in arrays:
            operands.append(Operand(value.kind))
            continue
        if not isinstance(value, Array) or value.kind.ndim != len(broadcasts):
            raise Declined
        if all(broadcasts) and i not in arrays:
            for axis, length in enumerate(value.shape):
                message = numba_backend.NOT_ONE.format(input=number, axis=axis)
                emitter.code.require_equal(length, "1", message)
            values[i] = value.read()
        operands.append(Operand(values[i].kind, broadcasts, number))
        number += 1
    return operands


def parts_of(node: FrozenApply) -> tuple[FrozenApply, Mapping[str, object]]:
    """The Elemwise of a node, and the state of the op that fuses indexing and sums into it."""
    if issubclass(class_of(op := node.op.value.thing), Elemwise):
        return node, {}
    return only_node(node, Elemwise), op.state


def _one_element(
    emitter: Emitter, node: FrozenApply, inner: FrozenApply, given: Sequence[Value]
) -> list[Value]:
    state, values = state_of(inner.op.value.thing), list(given)
    _operands(emitter, inner, values, set())
    inputs, outputs = (list(map(dtype_of, side)) for side in (inner.inputs, inner.outputs))
    numbers = emitter.arithmetic.apply(state["scalar_op"], inputs, outputs, values)  # type: ignore[arg-type]
    results = [_as_declared(emitter, *pair) for pair in zip(numbers, node.outputs, strict=True)]
    for j, i in state["inplace_pattern"].items():
        target, result = given[i], results[j]
        if isinstance(target, Array) and isinstance(result, Array):
            if target.kind.dtype == result.kind.dtype:
                emitter.code.store(result.read().argument, target.data)
                results[j] = target
    return results


def loop_of(
    emitter: Emitter, node: FrozenApply, given: Sequence[Value]
) -> tuple[Loop, list[Value]]:
    """The loop of an Elemwise or of a fused op, and the values to call it with."""
    inner, fused = parts_of(node)
    state, values, n_inputs = state_of(inner.op.value.thing), list(given), len(inner.inputs)
    indices, reductions = numba_backend.indices_of(fused), numba_backend.reductions_of(fused)
    dtypes, ndim = list(map(dtype_of, inner.inputs)), len(_broadcasts(inner.outputs[0]))
    written = sorted(j for index in indices for j in index.writes)
    into = {j: i for j, i in state["inplace_pattern"].items() if j not in written}
    read = [i for index in indices for i in index.reads]
    # What is left to Numba: several indices for one array, and indices of another shape.
    if len(set(read)) != len(read) or len(set(written)) != len(written) or into.keys() & reductions:
        raise Declined
    if len(values) != n_inputs + len(indices) + len(written) or set(read) & set(into.values()):
        raise Declined
    operands = _operands(emitter, inner, values, {*read, *into.values()})
    operands += [Operand(value.kind) for value in values[n_inputs:]]
    into |= {j: n_inputs + len(indices) + k for k, j in enumerate(written)}
    n_arrays = sum(isinstance(value, Array) for value in given[:n_inputs])
    for k, index in enumerate(indices):
        at, (axis, *others) = n_inputs + k, index.axes
        kind = values[at].kind
        if others or not kind.is_array or _broadcasts(node.inputs[at]) != (False,):
            raise Declined
        operands[at] = Operand(kind, (False,) * ndim, n_arrays + k, axis)
        for i in index.reads:
            operands[i] = operands[i]._replace(axis=axis, through=at)
        for j in index.writes:
            kind, broadcasts = values[into[j]].kind, _broadcasts(inner.outputs[j])
            if not kind.is_array or kind.ndim != ndim:
                raise Declined
            operands[into[j]] = Operand(kind, broadcasts, n_arrays + into[j] - n_inputs, axis, at)
    added = {j for index in indices for j, adds in index.writes.items() if adds}
    outputs = [
        Output(dtype_of(output), _broadcasts(output), into.get(j), j in added, reductions.get(j))
        for j, output in enumerate(inner.outputs)
    ]
    return Loop(state["scalar_op"], dtypes, operands, outputs), values


def elemwise(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    inner, fused = parts_of(node)
    is_plain = not numba_backend.indices_of(fused) and not numba_backend.reductions_of(fused)
    if is_plain and all(_broadcasts(inner.outputs[0])):
        return _one_element(emitter, node, inner, values)
    return run(emitter, *loop_of(emitter, node, values), node.outputs)


def _reduction(
    emitter: Emitter, node: FrozenApply, inner: FrozenApply, value: Value
) -> list[Value]:
    op, kind, dtype = inner.op.value.thing, value.kind, dtype_of(inner)
    if not isinstance(op, CAReduce) or type(op.scalar_op) not in _REDUCING:
        raise Declined
    if not kind.ndim or op.axis == ():
        raise Declined
    # For other layouts, each release has its own order of adding.
    if not (config.numba__fastmath or kind.layout == "C" or kind.ndim == 1):
        raise Declined
    axes = range(kind.ndim) if op.axis is None else [axis % kind.ndim for axis in op.axis]
    total = np.dtype(getattr(op, "acc_dtype", None) or dtype).name
    if total == "bool" and type(op.scalar_op) in (AND, OR, XOR) and kind.dtype != "bool":
        raise Declined
    is_extreme = type(op.scalar_op) in (type(maximum), type(minimum))
    if is_extreme and (total != kind.dtype or total.startswith("complex")):
        raise Declined
    skips_nan = is_extreme and total.startswith("float") and numba_backend.extremes_skip_nan()
    reduction = Reduction(op.scalar_op, tuple(axes), op.scalar_op.identity, total, skips_nan)
    spread = _broadcasts(inner.inputs[0])
    output = Output(dtype, spread, reduction=reduction)
    return run(
        emitter, Loop(None, [kind.dtype], [Operand(kind, spread)], [output]), [value], node.outputs
    )


def reduction(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return _reduction(emitter, node, node, values[0])


def scalar_reduction(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    return _reduction(emitter, node, only_node(node, CAReduce), values[0])
