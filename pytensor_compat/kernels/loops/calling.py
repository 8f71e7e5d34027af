"""A loop's body on some values: scheduled for their layouts, compiled once, and called."""

from __future__ import annotations

from collections.abc import Sequence

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import Node
from pytensor_compat.kernels.emitter import Emitter
from pytensor_compat.kernels.llvm.values import Number, Value, as_array, as_number
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.schedules import Layout, Loop, scheduled
from pytensor_compat.kernels.loops.writer import Writer
from pytensor_compat.upstream.numba_layout import Kind


def run(emitter: Emitter, graph: FrozenFunctionGraph, given: Sequence[Value]) -> list[Value]:
    """The results are the loop's totals."""
    code, library = emitter.code, emitter.library
    arguments, layouts = list[str](), list[Layout | None]()
    arrays: dict[tuple[object, ...], Node] = {}
    twins: dict[Node, Node] = {}
    for value, inner in zip(given, graph.inputs, strict=True):
        if body.is_number(inner):
            arguments.append(as_number(value).argument)
            layouts.append(None)
            continue
        layouts.append(layout := Layout.of(array := as_array(code, value)))
        pairs = zip(array.strides, layout.strides, strict=True)
        passed = [f"ptr {array.data}", *(f"i64 {own}" for own, known in pairs if known is None)]
        arguments += passed
        # LLVM is told that an array which is written is reached by one parameter alone.
        if (
            layout.order
            and (first := arrays.setdefault((array.data, layout, *array.shape), inner)) is not inner
        ):
            twins[inner] = first
    graph = graph.replace(twins) if twins else graph
    rank = len(body.lengths_of(graph.outputs[0]))
    loop = Loop(graph, tuple(layouts), tuple((axis,) for axis in range(rank)))
    if (key := (loop, emitter.repeats)) not in library.loops:
        loop = scheduled(loop, library, has_small_arrays=emitter.repeats)
        # Only the highest effort runs LLVM's own vectoriser, for which lanes leave nothing to do.
        effort = 2 if loop.lanes > 1 else 3
        library.loops[key] = library.assembled(Writer(loop, library).write(), (), effort)
    piece = emitter.module.called[library.loops[key].name] = library.loops[key]
    totals = [
        Kind(body.dtype_of(s)) for s in graph.outputs if isinstance(body.op_of(s), body.Total)
    ]
    slots = [code.alloca(kind.element) for kind in totals]
    code.call(piece.name, "ptr %error", *arguments, *(f"ptr {slot}" for slot in slots))
    code.stop_on_error()
    return [Number(k, code.load(k.element, slot)) for k, slot in zip(totals, slots, strict=True)]
