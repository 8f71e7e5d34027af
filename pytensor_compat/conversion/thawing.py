"""From a frozen graph to fresh PyTensor variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pytensor.graph.basic import Apply, NominalVariable, Variable
from pytensor.graph.destroyhandler import DestroyHandler
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.scalar.basic import Composite, ScalarInnerGraphOp
from pytensor.scalar.loop import ScalarLoop

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenConstant, Node
from frozen_graph.payload import Payload
from pytensor_compat.conversion import dispatch, op_state
from pytensor_compat.conversion.describing import derived
from pytensor_compat.conversion.model import Body, Labels, Mark, OpRecord
from pytensor_compat.conversion.payloads import data_in, hints_in, op_in, tags_of, type_in


class Instance(NamedTuple):
    outputs: list[Variable]
    nodes: list[Apply]


def _dress(variable: Variable, type_: Payload, mark: Mark | None) -> Variable:
    if mark is not None:
        variable.name = mark.name
        tags_of(variable).update(mark.tags)
    for hint in hints_in(type_):
        tags_of(variable)[hint] = True
    return variable


def new_variable(type_: Payload, mark: Mark | None = None) -> Variable:
    return _dress(type_in(type_).make_variable(), type_, mark)


def new_constant(node: FrozenConstant, mark: Mark | None = None) -> Variable:
    constant = type_in(node.type).make_constant(data_in(node.data))
    tags_of(constant).pop("trace", None)
    return _dress(constant, node.type, mark)


def instantiate(
    graph: FrozenFunctionGraph, inputs: Sequence[Variable], labels: Labels | None = None
) -> Instance:
    """Build the graph's nodes on ``inputs``, exactly as they were: no ``make_node`` runs."""
    variables: dict[Node, Variable] = dict(zip(graph.inputs, inputs, strict=True))
    ops: dict[int, Op] = {}

    def constant(node: Node) -> Variable:
        assert isinstance(node, FrozenConstant)
        variables[node] = new_constant(node, labels.constants.get(node.digest) if labels else None)
        return variables[node]

    nodes = []
    for position, frozen in enumerate(graph.nodes):
        label = labels.nodes[position] if labels else None
        recipe = op_in(frozen.op) if label is None or label.op is None else label.op
        if id(recipe) not in ops:
            ops[id(recipe)] = revive(recipe)
        marks = label.outputs if label else [None] * len(frozen.types)
        node = Apply(
            ops[id(recipe)],
            [variables[i] if i in variables else constant(i) for i in frozen.inputs],
            [new_variable(type_, mark) for type_, mark in zip(frozen.types, marks, strict=True)],
        )
        if label and label.flags:
            tags_of(node).update(dict.fromkeys(label.flags, True))
        variables.update(zip(frozen.outputs, node.outputs, strict=True))
        nodes.append(node)
    return Instance([variables[o] if o in variables else constant(o) for o in graph.outputs], nodes)


def new_inputs(graph: FrozenFunctionGraph, nominal: bool) -> list[Variable]:
    if nominal:
        return [NominalVariable(given.index, type_in(given.type)) for given in graph.inputs]
    return [new_variable(given.type) for given in graph.inputs]


def private_copy(body: Body, nominal: bool = False) -> tuple[list[Variable], list[Variable]]:
    """The inputs and outputs of a copy of a body. A stock op expects ``nominal`` inputs."""
    inputs = new_inputs(body.graph, nominal)
    return inputs, instantiate(body.graph, inputs, body.labels).outputs


def mutable_graph(body: Body, *, nominal: bool = False) -> FunctionGraph:
    fgraph = FunctionGraph(*private_copy(body, nominal), clone=False)
    if body.graph.scheduled:
        # Without it, toposort() would run an in-place op before other readers of its input.
        fgraph.attach_feature(DestroyHandler())
    return fgraph


def revive(recipe: Op | OpRecord) -> Op:
    """The op that a recipe stands for. One that holds a graph is new, and holds it frozen."""
    if not isinstance(recipe, OpRecord):
        return recipe
    if issubclass(recipe.cls, ScalarInnerGraphOp):
        if not recipe.built:
            recipe.built.append(_scalar_op(recipe))
        return recipe.built[0]
    state = {name: revive(value) for name, value in op_state.detach(recipe.state).items()}
    if recipe.body is not None:
        return dispatch.holder(recipe.body, recipe.cls, state)
    op = object.__new__(recipe.cls)
    op_state.restore_attributes(op, state)
    return op


def _scalar_op(record: OpRecord) -> Op:
    assert record.body is not None
    inputs, outputs = private_copy(record.body)
    op: Any = object.__new__(record.cls)
    if isinstance(op, ScalarLoop):
        until = outputs.pop() if record.state["is_while"] else None
        ScalarLoop.__init__(op, inputs[: len(outputs)], outputs, inputs[len(outputs) :], until)
    else:
        Composite.__init__(op, inputs, outputs)
    op_state.restore_attributes(op, record.state)
    derived.remember_scalar_graph(op, record.body.graph)
    return op
