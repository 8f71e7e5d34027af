"""A Blockwise: the loop over its batch, as a piece that calls the core op's pieces."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor.tensor.blockwise import Blockwise

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenInput, Node, type_of
from frozen_graph.payload import Payload
from pytensor_compat.conversion.describing import describe, record_payload
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.op_state import attributes_of
from pytensor_compat.conversion.payloads import op_in, tensor_type_payload, type_in
from pytensor_compat.kernels.copying import assign, byte_count
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.llvm.integers import positions, same_shape
from pytensor_compat.kernels.llvm.values import Array, Declined, Value, as_array, as_indices, cell
from pytensor_compat.upstream import numba_backend
from pytensor_compat.upstream import numba_layout as layout
from pytensor_compat.upstream.numba_layout import Kind


def _core_graph(batched: FrozenApply) -> tuple[FrozenFunctionGraph, int]:
    """The graph for one element of the batch, and the number of batch axes."""
    thing = op_in(batched.op)
    state = thing.state if isinstance(thing, OpRecord) else attributes_of(thing)
    core, n_batch = state["core_op"], type_in(batched.types[0]).ndim - len(state["outputs_sig"][0])

    def core_type(value: Node) -> Payload:
        type_ = type_in(type_of(value))
        return tensor_type_payload(type_.dtype, type_.shape[n_batch:])

    op = record_payload(core) if isinstance(core, OpRecord) else describe(core).payload
    inputs = [FrozenInput(i, core_type(given)) for i, given in enumerate(batched.inputs)]
    node = FrozenApply(op, inputs, list(map(core_type, batched.outputs)))
    return FrozenFunctionGraph(inputs, node.outputs), n_batch


def _batch_length(
    code: Function, lengths: Sequence[str], repeats: Sequence[bool], axis: int
) -> str:
    common = None
    for number, (own, is_repeated) in enumerate(zip(lengths, repeats, strict=True)):
        if is_repeated:
            code.require_equal(own, "1", numba_backend.NOT_ONE.format(input=number, axis=axis))
        elif common is None:
            common = own
        else:
            with code.when(code.let(f"icmp ne i64 {own}, {common}")):
                other = numba_backend.OTHER_LENGTH.format(input=number, axis=axis)
                code.require_equal(own, "1", other)
                one = numba_backend.WOULD_BROADCAST.format(input=number, axis=axis)
                code.fail_if("true", code.module.error(ValueError, one))
    return common or "1"


def _point_past(value: Array, row: Array) -> None:
    """Have the core op find its array at the result's next row, and so write straight into it."""
    code = value.code
    with code.when(same_shape(code, value.shape, row.shape)):
        following = code.let(f"getelementptr i8, ptr {row.data}, i64 {byte_count(row)}")
        code.store(f"ptr {following}", value.address, layout.DATA)


def _point_back(code: Function, slot: str) -> None:
    meminfo = code.load("ptr", slot, layout.MEMINFO)
    with code.when(code.let(f"icmp ne ptr {meminfo}, null")):
        code.store(f"ptr {code.load('ptr', meminfo, layout.ALLOCATION)}", slot, layout.DATA)


def blockwise(emitter: Emitter, node: FrozenApply, values: Sequence[Value]) -> list[Value]:
    """The node's last inputs are the shapes of the core op's outputs."""
    code, nodes = emitter.code, op_in(node.op).body.graph.nodes
    batched, *others = (own for own in nodes if issubclass(class_of(op_in(own.op)), Blockwise))
    if others:
        raise Declined("its core shape comes from another Blockwise")
    (core, n_batch), n_inputs = _core_graph(batched), len(batched.inputs)
    if len(values) != len(node.inputs):
        raise Declined("one of its inputs is a constant that is not an array")
    if not emitter.library.may_write(batched):
        raise Declined("this release of PyTensor gives it a property that is unknown here")
    arrays = [as_array(code, value) for value in values[:n_inputs]]
    repeats = [type_in(type_of(given)).broadcastable[:n_batch] for given in node.inputs[:n_inputs]]
    batch = [
        _batch_length(code, [a.shape[axis] for a in arrays], [r[axis] for r in repeats], axis)
        for axis in range(n_batch)
    ]
    results = []
    for type_, shape in zip(map(type_in, node.types), values[n_inputs:], strict=True):
        lengths = [*batch, *as_indices(code, shape, type_.ndim - n_batch)]
        results.append(emitter.allocate(Kind(type_.dtype, type_.ndim, "C"), lengths))

    with emitter.inner(effort=2) as loop:
        inputs, outputs = (list(map(loop.take_array, side)) for side in (arrays, results))
        n_live, redirected = len(loop.live), []
        with positions(loop.code, outputs[0].shape[:n_batch]) as at, loop.step():
            rows: list[Value] = []
            for array, flags in zip(inputs, repeats, strict=True):
                row = array.row(["0" if flag else i for flag, i in zip(flags, at, strict=True)])
                rows.append(row if row.shape else cell(loop.code, row.read(), 0))
            found = list(
                zip(
                    loop.graph(core, [lambda v=v: v for v in rows]),
                    (out.row(at) for out in outputs),
                    strict=True,
                )
            )
            for value, row in found:
                assign(loop, row, value)
            loop.done(value for value, _ in found)
            for value, row in found:
                # Python code may keep an array, so that must be in memory of its own.
                if loop.allocated(value) and value.kind == row.kind and len(loop.live) == n_live:
                    _point_past(array := as_array(loop.code, value), row)
                    redirected.append(array.address)
        for slot in redirected:
            loop.temporaries.discard(slot)
            _point_back(loop.code, slot)
    return list(results)
