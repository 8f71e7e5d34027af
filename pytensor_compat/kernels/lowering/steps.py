"""The driver's code for each step of a plan."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor.compile.ops import DeepCopyOp

from frozen_graph.nodes import FrozenApply, FrozenInput, Node, type_of
from frozen_graph.payload import Payload
from pytensor_compat.conversion.describing import describe
from pytensor_compat.kernels.copying import broadcast, copied
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.llvm.integers import larger
from pytensor_compat.kernels.llvm.values import INDEX, Array, Number, Value, View, as_array
from pytensor_compat.kernels.loops import body, calling, elements
from pytensor_compat.kernels.loops.body import dtype_of, op_of
from pytensor_compat.kernels.lowering import arrays
from pytensor_compat.kernels.lowering.fuse import Single
from pytensor_compat.kernels.lowering.stages import Stage
from pytensor_compat.kernels.lowering.views import complain, indexed
from pytensor_compat.upstream import numba_backend
from pytensor_compat.upstream.numba_layout import Kind

_NEGATIVE = "negative dimensions not allowed"


def inputs_of(step: Single | Stage) -> Sequence[Node]:
    """The values that a step reads. Its other inputs only had to come first."""
    if isinstance(step, Stage):
        return [*step.inputs, *(length for own in step.other_lengths for length in own)]
    is_after = isinstance(op_of(step.node), arrays.After)
    return step.node.inputs[:1] if is_after else [*step.node.inputs, *step.offered]


def outputs_of(step: Single | Stage) -> Sequence[Node]:
    nodes = step.sinks if isinstance(step, Stage) else [step.node]
    return [output for node in nodes for output in node.outputs]


def _number(value: Value) -> Number:
    assert isinstance(value, Number)
    return value


def _require(code: Function, found: str, expected: str, error: arrays.Same) -> None:
    if found == expected:
        return
    with code.when(code.let(f"icmp ne i64 {found}, {expected}"), "br label %exit"):
        if error.has_numbers:
            return complain(code, error.message, found, expected)
        raised = code.module.error(error.error, error.message)
        if error.if_one:
            is_one = code.let(f"icmp eq i64 {expected}, 1")
            other = code.module.error(error.error, error.if_one)
            raised = code.let(f"select i1 {is_one}, ptr {other}, ptr {raised}")
        code.store(f"ptr {raised}", "%error")


def _sized(code: Function, array: Array, op: arrays.Sized) -> View:
    for found, length in zip(array.shape, op.shape, strict=True):
        _require(code, found, str(length or found), op.error)
    shape = [str(length or found) for found, length in zip(array.shape, op.shape, strict=True)]
    is_dense = array.kind.layout != "A"
    strides = View.dense_strides(code, shape, array.kind) if is_dense else array.strides
    view = View(code, array.kind, array.data, shape, strides, array)
    view.dense = array.dense
    return view


def _packed(code: Function, kind: Kind, shape: Sequence[int], numbers: Sequence[Number]) -> View:
    data = code.alloca(f"[{len(numbers)} x {kind.element}]")
    for i, number in enumerate(numbers):
        code.store(number.argument, code.let(f"getelementptr {kind.element}, ptr {data}, i64 {i}"))
    lengths = list(map(str, shape))
    return View(code, kind, data, lengths, View.dense_strides(code, lengths, kind))


def _on_array(emitter: Emitter, node: FrozenApply, array: Array, rest: list[str]) -> Value:
    match op := op_of(node):
        case body.Load():
            return emitter.arithmetic.cast(array.read(rest), dtype_of(node))
        case arrays.Length():
            return Number(INDEX, array.shape[op.axis])
        case arrays.Sized():
            return _sized(emitter.code, array, op)
        case arrays.Window():
            entries = [e if isinstance(e, int) else slice(*e) for e in op.entries]
            return indexed(array, entries, iter(rest))
        case arrays.Stretched():
            return broadcast(array, rest, op.error.message)
    assert isinstance(op, arrays.Own)
    return array if op.given_up else copied(emitter, array)


def _single(emitter: Emitter, node: FrozenApply, given: Sequence[Value]) -> Sequence[Value]:
    code, op = emitter.code, op_of(node)

    def indices(first: int) -> list[str]:
        return [_number(value).as_index(code) for value in given[first:]]

    match op:
        case arrays.Call():
            return emitter.node(op.node, given)
        case arrays.After():
            return given
        case body.Load() if isinstance(given[0], Number):
            return [emitter.arithmetic.cast(given[0], dtype_of(node))]
        case body.Load() | arrays.Length() | arrays.View() | arrays.Own():
            return [_on_array(emitter, node, as_array(code, given[0]), indices(1))]
        case body.Store():
            number, array, at = _number(given[0]), as_array(code, given[1]), indices(2)
            if op.combine:
                number = elements.combined(emitter.arithmetic, op.combine, array.read(at), number)
            code.store(
                emitter.arithmetic.cast(number, array.kind.dtype).argument, array.element_at(at)
            )
            return []
        case body.Evaluate():
            return []
        case arrays.Same():
            first, second = indices(0)
            _require(code, first, second, op)
            return [Number(INDEX, first)]
        case arrays.Size():
            (length,) = indices(0)
            if op.at_least_zero:
                return [Number(INDEX, larger(code, length, "0"))]
            is_negative = code.let(f"icmp slt i64 {length}, 0")
            code.fail_if(is_negative, code.module.error(ValueError, _NEGATIVE))
            return [Number(INDEX, length)]
        case arrays.Empty():
            return [emitter.allocate(Kind(dtype_of(node), len(given), "C"), indices(0))]
        case arrays.Pack():
            kind = Kind(dtype_of(node), len(op.shape), "C")
            return [_packed(code, kind, op.shape, list(map(_number, given)))]
    return elements.computed(emitter.arithmetic, node, list(map(_number, given)))


def _loop(emitter: Emitter, stage: Stage, given: Sequence[Value]) -> list[Value]:
    code, count = emitter.code, len(stage.inputs)
    for i, other in enumerate(given[count:]):
        axis = i % stage.rank
        message = numba_backend.OTHER_LENGTH.format(input=1, axis=axis)
        code.require_equal(_number(given[axis]).operand, _number(other).operand, message)
    return calling.run(emitter, stage.body, given[:count])


def _can_serve(emitter: Emitter, array: Value, lengths: Sequence[Value]) -> bool:
    """Whether an array that a loop reads can be its result. An inner graph keeps its arrays."""
    if emitter.repeats or not (isinstance(array, Array) and emitter.allocated(array)):
        return False
    ones = [_number(length).operand == "1" for length in lengths]
    return array.kind.layout == "C" and [length == "1" for length in array.shape] == ones


def _copy(emitter: Emitter, value: Value, type_: Payload) -> Value:
    copy = FrozenApply(describe(DeepCopyOp()).payload, [FrozenInput(0, type_)], [type_])
    return emitter.node(copy, [value])[0]


def write(emitter: Emitter, step: Single | Stage, given: Sequence[Value | None]) -> list[Value]:
    """``given`` has None for a constant that is built into a node's code."""
    if isinstance(step, Stage):
        results = _loop(emitter, step, passed := [value for value in given if value])
    else:
        passed = [
            _copy(emitter, value, type_of(step.node.inputs[i])) if i in step.copied else value
            for i, value in enumerate(given)
            if value
        ]
        own = passed[: len(passed) - len(step.offered)]
        if step.offered and _can_serve(emitter, passed[-1], own):
            results = passed[-1:]
        else:
            results = list(_single(emitter, step.node, own))
    emitter.done([*filter(None, given), *passed, *results])
    return results
