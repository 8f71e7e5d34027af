"""``grad`` and ``vectorize_graph`` for ops whose inner graph draws random numbers.

Each gives what the same graph would give if it were written out without the op.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from itertools import compress
from typing import Any

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import view_op
from pytensor.gradient import DisconnectedType, grad_undefined
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.null_type import NullType
from pytensor.graph.op import io_connection_pattern
from pytensor.graph.replace import vectorize_graph
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pytensor_compat.conversion.describing import body_of
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.conversion.op_state import OVERRIDES
from pytensor_compat.conversion.thawing import instantiate, new_variable
from pytensor_compat.editing.substitution import is_in_ancestors, substitute
from pytensor_compat.upstream import lines


def _is_generator(variable: Variable) -> bool:
    return isinstance(variable.type, RandomType)


def _open(op: Any) -> tuple[list[Any], list[Any]]:
    """The inputs and outputs of a private copy of an op's body."""
    body = body_of(op)
    assert body is not None
    inputs = [new_variable(given.type) for given in body.graph.inputs]
    return inputs, instantiate(body.graph, inputs, body.labels).outputs


def _scan_like(op: Scan, inputs: Sequence[Any], outputs: Sequence[Any], **info: Any) -> Scan:
    kept = {name: getattr(op, name) for name in ("mode", "name", "truncate_gradient", "allow_gc")}
    return Scan(list(inputs), list(outputs), dataclasses.replace(op.info, **info), **kept)


def copy_generator(self: Variable) -> Variable:
    """OpFromGraph's gradient calls ``copy`` on every output, to have a variable to cut at."""
    return view_op(self)


def ignoring_generators(stock: Any) -> Any:
    """A generator has no cotangent, yet OpFromGraph makes one when generators are chained."""

    def pullback(self: Any, inputs: Any, outputs: Any, output_grads: Any) -> Any:
        pairs = list(zip(outputs, output_grads, strict=True))
        chained = [_is_generator(out) and isinstance(grad.type, NullType) for out, grad in pairs]
        if not any(chained):
            return stock(self, inputs, outputs, output_grads)
        cotangents = [
            DisconnectedType()() if skip else grad
            for skip, grad in zip(chained, output_grads, strict=True)
        ]
        grads = stock(self, inputs, outputs, cotangents)
        pattern = self.connection_pattern(outputs[0].owner)
        return [
            grad_undefined(self, i, inputs[i]) if any(compress(pattern[i], chained)) else grad
            for i, grad in enumerate(grads)
        ]

    return pullback


def _draws_exposed(outputs: list[Any]) -> list[Any]:
    """The outputs with each plain OpFromGraph that takes a generator written out."""
    for node in node_order(outputs, {}):
        if isinstance(node.op, OpFromGraph) and any(map(_is_generator, node.inputs)):
            if not any(vars(node.op).get(name) for name in OVERRIDES):
                inputs, results = _open(node.op)
                results = substitute(results, dict(zip(inputs, node.inputs, strict=True)))
                written_out = dict(zip(node.outputs, results, strict=True))
                return _draws_exposed(substitute(outputs, written_out))
    return outputs


def vectorize_body(stock: Any) -> Any:
    """A Blockwise cannot pass a generator from row to row, so batch the body itself."""

    def vectorize(op: Any, node: Apply, *batched: Variable) -> Any:
        if not any(map(_is_generator, node.inputs)):
            return stock(op, node, *batched)
        inputs, outputs = _open(op)
        if all(old.type.is_super(new.type) for old, new in zip(inputs, batched, strict=True)):
            return op.make_node(*batched)
        return vectorize_graph(outputs, dict(zip(inputs, batched, strict=True)))

    return vectorize


def replayed_gradient(stock: Any) -> Any:
    """Differentiate a loop that draws noise by running it again on the recorded draws."""

    def pullback(self: Scan, inputs: Any, outputs: Any, output_grads: Any) -> Any:
        grads = stock(self, inputs, outputs, output_grads)
        states = self.outer_untraced_sit_sot(inputs)
        if self.info.as_while or not states or not all(map(_is_generator, states)):
            return grads
        pairs = zip(inputs, grads, strict=True)
        if not any(isinstance(g.type, NullType) and not _is_generator(v) for v, g in pairs):
            return grads
        return _replay(self, list(inputs), list(output_grads)) or grads

    return pullback


def _replay(op: Scan, inputs: list[Any], output_grads: list[Any]) -> list[Variable] | None:
    inner_inputs, inner_outputs = _open(op)
    inner_outputs = _draws_exposed(inner_outputs)
    drawing = [n for n in node_order(inner_outputs, {}) if any(map(_is_generator, n.inputs))]
    if not drawing or not all(isinstance(node.op, RandomVariable) for node in drawing):
        return None
    parameters = [p for node in drawing for p in node.op.dist_params(node)]
    reals = [v for v in inner_inputs if getattr(v.type, "dtype", "").startswith("float")]
    if any(is_in_ancestors(p, reals) for p in parameters) and any(
        map(any, io_connection_pattern(reals, parameters))
    ):
        return None  # A draw has no derivative with respect to its parameters.

    info, draws = op.info, [node.outputs[1] for node in drawing]
    n_rngs, n_draws, n_steps = info.n_untraced_sit_sot, len(draws), inputs[0]
    traced, next_rngs = inner_outputs[:-n_rngs], inner_outputs[-n_rngs:]
    recorder = _scan_like(
        op, inner_inputs, [*traced, *draws, *next_rngs], n_nit_sot=info.n_nit_sot + n_draws
    )
    lengths_end = op.nit_sot_arg_offset + info.n_nit_sot
    recorded = recorder.make_node(
        *inputs[:lengths_end], *[n_steps] * n_draws, *inputs[lengths_end:]
    ).outputs[-n_rngs - n_draws : -n_rngs]

    given, rngs = [draw.type() for draw in draws], op.inner_untraced_sit_sot(inner_inputs)
    replay = _scan_like(
        op,
        [*given, *(v for v in inner_inputs if v not in rngs)],
        substitute(traced, dict(zip(draws, given, strict=True))),
        n_seqs=info.n_seqs + n_draws,
        n_untraced_sit_sot=0,
    )
    first_rng = op.untraced_sit_sot_arg_offset
    node = replay.make_node(n_steps, *recorded, *inputs[1:first_rng], *inputs[first_rng + n_rngs :])
    grads = getattr(replay, lines.PULLBACK)(node.inputs, node.outputs, output_grads[:-n_rngs])
    del grads[1 : 1 + n_draws]
    undefined = [grad_undefined(op, i, inputs[i]) for i in range(first_rng, first_rng + n_rngs)]
    return [*grads[:first_rng], *undefined, *grads[first_rng:]]


def vectorize_loop(stock: Any) -> Any:
    """Batch a loop that holds a generator by batching its step."""

    def vectorize(op: Scan, node: Apply, *batched: Any) -> Any:
        if not any(map(_is_generator, node.inputs)):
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
    inputs, outputs = _open(op)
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
            results[index] = pt.broadcast_to(results[index], tuple(previous.shape))
    loop = _scan_like(op, [new.get(given, given) for given in inputs], results)
    return [
        pt.moveaxis(out, 0, batch_ndim)
        if getattr(after, "ndim", 0) > getattr(before, "ndim", 0)
        else out
        for out, before, after in zip(loop.make_node(*outer).outputs, outputs, results, strict=True)
    ]
