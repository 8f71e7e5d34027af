"""Copies of ops that are stock PyTensor's through and through, for ``verify`` to compare with."""

from __future__ import annotations

from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.scalar.basic import ScalarOp

from pytensor_compat.conversion import op_state
from pytensor_compat.conversion.describing import describe, stock_class
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.conversion.model import Body, OpRecord
from pytensor_compat.conversion.thawing import private_copy, revive
from pytensor_compat.ops import holding
from pytensor_compat.upstream import lines
from pytensor_compat.upstream.attributes import SECOND_GRAPH


def _stock_graph(cls: type, body: Body) -> FunctionGraph:
    inputs, outputs = private_copy(body, holding.has_nominal_inputs(cls))
    for node in node_order(outputs, {}):
        node.op = as_stock(node.op)
    return FunctionGraph(inputs, outputs, clone=False)


def _built(recipe: object) -> object:
    if not isinstance(recipe, OpRecord):
        return recipe
    # A user's subclass of a drop-in has no stock form, and a scalar op has no other.
    if issubclass(recipe.cls, ScalarOp) or holding.holds_frozen(recipe.cls):
        return revive(recipe)
    op = object.__new__(recipe.cls)
    state = {name: _built(value) for name, value in op_state.detach(recipe.state).items()}
    if recipe.body is not None:
        graph = _stock_graph(recipe.cls, recipe.body)
        state.update(holding.stock_extras(op, recipe.body))
        state["fgraph"] = graph.freeze() if lines.FREEZES_INNER_GRAPHS else graph
        if SECOND_GRAPH in state:
            state[SECOND_GRAPH] = graph.freeze()
    op_state.restore_attributes(op, state)
    return op


def as_stock(op: Op) -> Op:
    """An op with none of our classes in it, at any depth. The shim has to be off."""
    if isinstance(record := describe(op).recipe, OpRecord):
        return _built(record)  # type: ignore[return-value]
    if (cls := stock_class(type(op))) is type(op):
        return op
    plain: Op = object.__new__(cls)
    op_state.restore_attributes(plain, op_state.attributes_of(op))
    return plain
