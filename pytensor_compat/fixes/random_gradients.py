"""``grad`` fails for an op whose inner graph draws random numbers.

Here it gives what the same graph would give if it were written out without the op.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress

from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import view_op
from pytensor.gradient import DisconnectedType, grad_undefined
from pytensor.graph.basic import Variable
from pytensor.graph.null_type import NullType
from pytensor.graph.op import io_connection_pattern
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable

from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.conversion.nesting import is_its_graph
from pytensor_compat.editing.substitution import is_in_ancestors, substitute
from pytensor_compat.fixes.draws import can_write_out, is_generator, open_body, scan_like
from pytensor_compat.upstream import lines

Variables = list[Variable]
Pullback = Callable[..., Variables]


def copy_generator(self: Variable) -> Variable:
    """OpFromGraph's gradient calls ``copy`` on every output, to have a variable to cut at."""
    return view_op.make_node(self).out


def ignoring_generators(stock: Pullback) -> Pullback:
    """A generator has no cotangent, yet OpFromGraph makes one when generators are chained."""

    def pullback(
        self: OpFromGraph, inputs: Variables, outputs: Variables, output_grads: Variables
    ) -> Variables:
        pairs = list(zip(outputs, output_grads, strict=True))
        chained = [is_generator(out) and isinstance(grad.type, NullType) for out, grad in pairs]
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


def _draws_exposed(outputs: Variables) -> Variables:
    """The outputs with each plain OpFromGraph that takes a generator written out."""
    for node in node_order(outputs, {}):
        if isinstance(node.op, OpFromGraph) and any(map(is_generator, node.inputs)):
            if can_write_out(node.op):
                inputs, results = open_body(node.op)
                results = substitute(results, dict(zip(inputs, node.inputs, strict=True)))
                written_out = dict(zip(node.outputs, results, strict=True))
                return _draws_exposed(substitute(outputs, written_out))
    return outputs


def replayed_gradient(stock: Pullback) -> Pullback:
    """Differentiate a loop that draws noise by running it again on the recorded draws."""

    def pullback(
        self: Scan, inputs: Variables, outputs: Variables, output_grads: Variables
    ) -> Variables:
        grads = stock(self, inputs, outputs, output_grads)
        states = self.outer_untraced_sit_sot(inputs)
        if self.info.as_while or not states or not all(map(is_generator, states)):
            return grads
        if not is_its_graph(self):
            return grads
        pairs = zip(inputs, grads, strict=True)
        if not any(isinstance(g.type, NullType) and not is_generator(v) for v, g in pairs):
            return grads
        return _replay(self, list(inputs), list(output_grads)) or grads

    return pullback


def _replay(op: Scan, inputs: Variables, output_grads: Variables) -> list[Variable] | None:
    inner_inputs, inner_outputs = open_body(op)
    inner_outputs = _draws_exposed(inner_outputs)
    drawing = [n for n in node_order(inner_outputs, {}) if any(map(is_generator, n.inputs))]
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
    recorder = scan_like(
        op, inner_inputs, [*traced, *draws, *next_rngs], n_nit_sot=info.n_nit_sot + n_draws
    )
    lengths_end = op.nit_sot_arg_offset + info.n_nit_sot
    recorded = recorder.make_node(
        *inputs[:lengths_end], *[n_steps] * n_draws, *inputs[lengths_end:]
    ).outputs[-n_rngs - n_draws : -n_rngs]

    given, rngs = [draw.type() for draw in draws], op.inner_untraced_sit_sot(inner_inputs)
    replay = scan_like(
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
