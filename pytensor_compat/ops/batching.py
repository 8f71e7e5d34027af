"""The attributes that give a Blockwise sound shapes, and keep its nodes picklable."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.shape import Shape_i

from pytensor_compat.ops.core_shapes import core_lengths
from pytensor_compat.patching import Replacement, constant
from pytensor_compat.upstream import lines


def _infer_shape(self: Any, *arguments: Any, **keywords: Any) -> list[tuple[Variable, ...]]:
    node, input_shapes = lines.shape_arguments([*arguments, *keywords.values()])
    batch_ndim = self.batch_ndim(node)
    batch_shape = pt.broadcast_shape(
        *(shape[:batch_ndim] for shape in input_shapes), arrays_are_shapes=True
    )
    named: dict[str, Any] = {}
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
            return Shape_i(batch_ndim + axis)(node.outputs[index])
        values = [
            given.squeeze(tuple(range(batch_ndim))) if i in length.values_read else None
            for i, given in enumerate(node.inputs)
        ]
        return length.bind(values, [n for shape in input_shapes for n in shape[batch_ndim:]])

    return [
        (*batch_shape, *(core_length(index, axis, name) for axis, name in enumerate(names)))
        for index, names in enumerate(self.outputs_sig)
    ]


# Stock keeps these closures in the node's tag, after which the node cannot be pickled.
_loops: weakref.WeakKeyDictionary[Apply, Callable[..., Any]] = weakref.WeakKeyDictionary()


def _prepare_node(
    self: Any, node: Apply, storage_map: Any, compute_map: Any, impl: Any = None
) -> None:
    _loops[node] = self._create_node_gufunc(node, impl=impl)


def _perform(self: Any, node: Apply, inputs: Any, output_storage: Any) -> None:
    if (loop := _loops.get(node)) is None:
        loop = _loops[node] = self._create_node_gufunc(node, impl=None)
    for cell, value in zip(output_storage, loop(*inputs), strict=False):
        cell[0] = value


ATTRIBUTES: list[tuple[str, Replacement, str]] = [
    ("infer_shape", constant(_infer_shape), "take a core shape from shapes, never from values"),
    ("prepare_node", constant(_prepare_node), "keep the loop's closure off the node"),
    ("perform", constant(_perform), "find the loop where prepare_node put it"),
]
