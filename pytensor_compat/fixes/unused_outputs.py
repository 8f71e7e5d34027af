"""An OpFromGraph computes all of its outputs, even those that nobody uses."""

from __future__ import annotations

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import copy_stack_trace, node_rewriter
from pytensor.tensor.blockwise import Blockwise

from pytensor_compat.conversion.describing import body_of
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.conversion.nesting import is_its_graph
from pytensor_compat.conversion.thawing import private_copy


def _pruned(op: Op, kept: list[int], drop_inputs: bool) -> tuple[Op, list[int]] | None:
    """An op for some of the outputs of ``op``, and the positions of the inputs that it takes."""
    if not isinstance(op, OpFromGraph) or not is_its_graph(op) or op.destroy_map:
        return None
    body = body_of(op)
    if body is None:
        return None
    inputs, everything = private_copy(body)
    outputs = [everything[index] for index in kept]
    used = {*outputs, *(v for node in node_order(outputs, {}) for v in node.inputs)}
    taken = [i for i, given in enumerate(inputs) if given in used or not drop_inputs]
    options = {**op.kwargs, "on_unused_input": "ignore", "inline": op.is_inline, "name": op.name}
    return OpFromGraph([inputs[i] for i in taken], outputs, **options), taken


@node_rewriter([OpFromGraph, Blockwise])
def drop_unused_outputs(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    """Replace an op by one that computes only the outputs that are used."""
    op, batched = node.op, isinstance(node.op, Blockwise)
    kept = [index for index, output in enumerate(node.outputs) if fgraph.clients[output]]
    if len(kept) == len(node.outputs):
        return None
    # Every input of a Blockwise has a say in the batch shape.
    if (pruned := _pruned(op.core_op if batched else op, kept, not batched)) is None:
        return None
    new_op, taken = pruned
    if batched:
        results = ",".join(f"({','.join(op.outputs_sig[index])})" for index in kept)
        new_op = Blockwise(new_op, signature=f"{op.signature.split('->')[0]}->{results}")
    old = [node.outputs[index] for index in kept]
    new = new_op.make_node(*(node.inputs[i] for i in taken)).outputs
    copy_stack_trace(old, new)
    return dict(zip(old, new, strict=True))
