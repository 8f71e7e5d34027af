"""``vectorize_graph`` fails for an op whose inner graph draws random numbers.

Here it gives what the same graph would give if it were written out without the op.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.scan.op import Scan

from pytensor_compat.editing.substitution import is_in_ancestors
from pytensor_compat.fixes.draws import can_write_out, is_generator, open_body, scan_like

Batched = Apply | Sequence[Variable]
Vectorizer = Callable[..., Batched]


def vectorize_body(stock: Vectorizer) -> Vectorizer:
    """A Blockwise cannot pass a generator from row to row, so batch the body itself."""

    def vectorize(op: OpFromGraph, node: Apply, *batched: Variable) -> Batched:
        if not any(map(is_generator, node.inputs)) or not can_write_out(op):
            return stock(op, node, *batched)
        inputs, outputs = open_body(op)
        if all(old.type.is_super(new.type) for old, new in zip(inputs, batched, strict=True)):
            return op.make_node(*batched)
        return vectorize_graph(outputs, dict(zip(inputs, batched, strict=True)))

    return vectorize


def vectorize_loop(stock: Vectorizer) -> Vectorizer:
    """Batch a loop that holds a generator by batching its step."""

    def vectorize(op: Scan, node: Apply, *batched: Variable) -> Batched:
        if not any(map(is_generator, node.inputs)) or not can_write_out(op):
            return stock(op, node, *batched)
        extra = [
            getattr(new.type, "ndim", 0) - getattr(old.type, "ndim", 0)
            for old, new in zip(node.inputs, batched, strict=True)
        ]
        if not any(extra):
            return op.make_node(*batched)
        counts = [extra[0], *op.outer_nitsot(extra), *op.outer_untraced_sit_sot(extra)]
        if any(counts) or op.info.n_mit_mot or op.info.as_while:
            return stock(op, node, *batched)  # Rows might then stop at different steps.
        return _batched_loop(op, list(batched), extra)

    return vectorize


def _batched_loop(op: Scan, outer: list[Any], extra: list[int]) -> list[Variable]:
    inputs, outputs = open_body(op)
    maps = op.get_oinp_iinp_iout_oout_mappings()
    inner_of, source_of = maps["inner_inp_from_outer_inp"], maps["outer_inp_from_inner_inp"]
    batch_ndim = max(extra)
    shapes = [
        [1 if v.type.broadcastable[axis] else v.shape[axis] for axis in range(n)]
        for v, n in zip(outer, extra, strict=True)
        if n
    ]
    batch = pt.broadcast_shape(*shapes, arrays_are_shapes=True)

    # A state is batched if its update reads anything that is, however many steps that takes.
    states = range(op.seqs_arg_offset, op.untraced_sit_sot_arg_offset)
    wide = {position for position, n in enumerate(extra) if n}
    while True:
        seeds = [inputs[i] for position in wide for i in inner_of[position]]
        reached = {
            p for p, new in zip(states, outputs, strict=False) if is_in_ancestors(new, seeds)
        }
        if reached <= wide:
            break
        wide |= reached

    for position in wide:
        value, has_time = outer[position], position < states.stop
        core_shape = tuple(value.shape)[extra[position] :]
        value = pt.broadcast_to(value, (*batch, *core_shape))
        outer[position] = pt.moveaxis(value, batch_ndim, 0) if has_time else value

    def widened(position: int) -> Variable:
        shape = outer[source_of[position]].type.shape
        return inputs[position].type.clone(shape=shape[source_of[position] < states.stop :])()

    new = {inputs[i]: widened(i) for position in wide for i in inner_of[position]}
    results = vectorize_graph(outputs, new)
    for index, position in enumerate(states):
        if position in wide:
            previous = new[inputs[inner_of[position][0]]]
            results[index] = pt.broadcast_to(results[index], tuple(pt.as_tensor(previous).shape))
    loop = scan_like(op, [new.get(given, given) for given in inputs], results)
    return [
        pt.moveaxis(out, 0, batch_ndim)
        if getattr(after, "ndim", 0) > getattr(before, "ndim", 0)
        else out
        for out, before, after in zip(loop.make_node(*outer).outputs, outputs, results, strict=True)
    ]
