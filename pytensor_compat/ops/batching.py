"""The attributes that give a Blockwise sound shapes, and keep its nodes picklable."""

from __future__ import annotations

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.shape import Shape_i

from pytensor_compat.ops.core_shapes import core_lengths
from pytensor_compat.ops.live import live
from pytensor_compat.patching import Replacement, constant
from pytensor_compat.upstream import lines
from pytensor_compat.upstream.attributes import batched_loop


def _infer_shape(
    self: Blockwise, *arguments: object, **keywords: object
) -> list[tuple[Variable, ...]]:
    node, input_shapes = lines.shape_arguments([*arguments, *keywords.values()])
    batch_ndim = self.batch_ndim(node)
    batch_shape = pt.broadcast_shape(
        *(shape[:batch_ndim] for shape in input_shapes), arrays_are_shapes=True
    )
    named: dict[str, Variable] = {}
    for names, shape in zip(self.inputs_sig, input_shapes, strict=True):
        for name, length in zip(names, shape[batch_ndim:], strict=True):
            if not isinstance(named.get(name), Constant):
                named[name] = length

    def core_length(index: int, axis: int, name: str) -> Variable:
        if name in named:
            return named[name]
        if name.isnumeric():
            return pt.constant(int(name), dtype="int64")
        types = [v.type.clone(shape=v.type.shape[batch_ndim:]) for v in node.inputs]
        length = core_lengths(self.core_op, types)[index][axis]
        if any(not all(node.inputs[i].type.broadcastable[:batch_ndim]) for i in length.values_read):
            # Every batch entry has values of its own, so only running the op can tell.
            return Shape_i(batch_ndim + axis).make_node(node.outputs[index]).out
        values = [
            pt.squeeze(given, tuple(range(batch_ndim))) if i in length.values_read else None
            for i, given in enumerate(node.inputs)
        ]
        return length.bind(values, [n for shape in input_shapes for n in shape[batch_ndim:]])

    return [
        (*batch_shape, *(core_length(index, axis, name) for axis, name in enumerate(names)))
        for index, names in enumerate(self.outputs_sig)
    ]


def _prepare_node(
    self: Blockwise, node: Apply, storage_map: object, compute_map: object, impl: str | None = None
) -> None:
    live.loops[node] = batched_loop(self, node, impl)


def _perform(
    self: Blockwise, node: Apply, inputs: Sequence[object], output_storage: list[list[object]]
) -> None:
    if (loop := live.loops.get(node)) is None:
        loop = live.loops[node] = batched_loop(self, node, None)
    for cell, value in zip(output_storage, loop(*inputs), strict=False):
        cell[0] = value


ATTRIBUTES: list[tuple[str, Replacement, str]] = [
    ("infer_shape", constant(_infer_shape), "take a core shape from shapes, never from values"),
    ("prepare_node", constant(_prepare_node), "keep the loop's closure off the node"),
    ("perform", constant(_perform), "find the loop where prepare_node put it"),
]
