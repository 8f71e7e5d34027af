"""Ops that take the place of a user's own while a graph is rewritten.

The user's methods run on every compile, and a stand-in holds what they returned. So the key
has all that rewriting can learn of the op, and no result of its code is ever stored.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.type import Type
from pytensor.tensor.exceptions import ShapeError

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, Node, type_of
from frozen_graph.payload import Payload
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.freezing import capture
from pytensor_compat.conversion.model import Body
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.conversion.provenance import is_users
from pytensor_compat.conversion.thawing import instantiate
from pytensor_compat.upstream import lines


class StandIn(Op):
    """The op that came ``index``-th. ``shapes`` maps inputs and their lengths to the outputs'."""

    __props__ = ("index", "types", "folds", "shapes", "aliases")

    def __init__(self, index: int, node: Apply) -> None:
        op = node.op
        self.index, self.types = index, tuple(output.type for output in node.outputs)
        self.view_map, self.destroy_map = dict(op.view_map), dict(op.destroy_map)
        self.aliases = repr((sorted(self.view_map.items()), sorted(self.destroy_map.items())))
        fgraph = FunctionGraph(node.inputs, node.outputs, clone=False)
        self.folds = not op.destroy_map and bool(op.do_constant_folding(fgraph, node))
        self.shapes = _traced_shapes(node)

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [type_() for type_ in self.types])

    def perform(self, *arguments: object) -> None:
        raise NotImplementedError("a stand-in never runs")

    def do_constant_folding(self, fgraph: object, node: Apply) -> bool:
        return False

    def infer_shape(self, *arguments: object) -> list[tuple[Variable, ...]]:
        node, shapes = lines.shape_arguments(arguments)
        if self.shapes is None:
            raise ShapeError
        given = [*node.inputs, *(pt.as_tensor(n) for shape in shapes for n in shape or ())]
        lengths = iter(instantiate(self.shapes, given).outputs)
        return [tuple(next(lengths) for _ in range(_ndim(type_))) for type_ in self.types]


def _ndim(type_: Type) -> int:
    return type_.ndim if isinstance(type_, pt.TensorType) else 0


def _traced_shapes(node: Apply) -> FrozenFunctionGraph | None:
    shapes = [tuple(pt.lscalar() for _ in range(_ndim(v.type))) for v in node.inputs]
    with contextlib.suppress(NotImplementedError, ShapeError):
        if hasattr(node.op, "infer_shape"):
            found = [n for shape in lines.infer_shape(node, shapes) for n in shape or ()]
            inputs = [*node.inputs, *(n for shape in shapes for n in shape)]
            lengths = [pt.as_tensor(n).astype("int64") for n in found]
            return capture(inputs, lengths, labelled=False).graph
    return None


def with_stand_ins(body: Body) -> tuple[Body, dict[Payload, Op]]:
    """The body with a stand-in for each of the user's ops, and the op that each stands for."""
    assert body.labels is not None
    label_of = dict(zip(body.graph.nodes, body.labels.nodes, strict=True))
    made: dict[tuple[Payload, ...], Payload] = {}
    real: dict[Payload, Op] = {}
    labels = {}

    def rebuild(node: FrozenApply, inputs: Sequence[Node]) -> FrozenApply:
        op, label = node.op, label_of[node]
        if is_users(op):
            if (use := (op, *map(type_of, node.inputs), *node.types)) not in made:
                assert isinstance(label.op, Op)
                given = [type_in(type_of(operand))() for operand in node.inputs]
                own = Apply(label.op, given, [type_in(type_)() for type_ in node.types])
                made[use] = describe(StandIn(len(made), own)).payload
                real[made[use]] = label.op
            op, label = made[use], label._replace(op=None)
        labels[new := FrozenApply(op, inputs, node.types, node.occurrence)] = label
        return new

    graph = body.graph.replace({}, rebuild=rebuild)
    return Body(graph, body.labels._replace(nodes=tuple(labels[n] for n in graph.nodes))), real
