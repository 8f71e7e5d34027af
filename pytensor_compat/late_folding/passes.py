"""Use the structure of the arrays that are held back, and then fold what is left of them."""

from __future__ import annotations

from collections.abc import Collection

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph, Output
from pytensor.graph.rewriting.basic import (
    FromFunctionNodeRewriter,
    GraphRewriter,
    NodeProcessingGraphRewriter,
    NodeRewriter,
    SequentialNodeRewriter,
    WalkingGraphRewriter,
    graph_rewriter,
)
from pytensor.tensor.basic import Alloc, ARange, Eye
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.rewriting.basic import topo_constant_folding
from pytensor.tensor.shape import SpecifyShape

from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.evaluation import closed_variables, evaluate
from pytensor_compat.late_folding import algebra
from pytensor_compat.late_folding.held import GENERATORS, can_evaluate_late, is_held
from pytensor_compat.late_folding.upcasts import spell_out_upcasts
from pytensor_compat.matching import op_of
from pytensor_compat.upstream import lines

_CHEAP = (ps.LogicalComparison, ps.Cast, ps.Add, ps.Sub, ps.Mul, ps.Neg, ps.Switch)


class _UseStructure(GraphRewriter):
    """Walk the graph with some rules until none matches."""

    def __init__(self, rules: Collection[NodeRewriter]) -> None:
        self.walk = rules and WalkingGraphRewriter(
            SequentialNodeRewriter(*rules), failure_callback=NodeProcessingGraphRewriter.warn
        )

    def apply(self, fgraph: FunctionGraph) -> None:
        for _ in range(4):
            before = set(fgraph.apply_nodes)
            if not self.walk or not any(isinstance(node.op, GENERATORS) for node in before):
                return
            self.walk.apply(fgraph)
            if before == fgraph.apply_nodes:
                return


def _is_cheap_mask(variable: Variable) -> bool:
    """Whether a matrix is a few comparisons of row and column numbers."""
    nodes = node_order([variable], {})
    return len(nodes) <= 16 and all(
        isinstance(node.op, Eye | ARange | DimShuffle | SpecifyShape)
        or (isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, _CHEAP))
        for node in nodes
    )


class _Release(GraphRewriter):
    """Fold what was held back, except where building it on each call costs nothing."""

    def __init__(self, fuses: bool) -> None:
        self.fuses = fuses

    def stays_symbolic(self, variable: Variable, client: Apply, position: int) -> bool:
        op = client.op
        if not _is_cheap_mask(variable):
            return False
        # A row or column of numbers is nothing beside the matrix that it helps to fill.
        long_axes = variable.type.broadcastable.count(False)
        if isinstance(op, (Elemwise, *lines.ARRAY_WRITES)) and long_axes == 1:
            return client.outputs[0].type.broadcastable.count(False) > 1 and (
                isinstance(op, Elemwise) or isinstance(op_of(client.inputs[0]), Alloc)
            )
        if isinstance(op, Elemwise):
            return self.fuses  # Comparing two counters beats reading a matrix.
        # These would copy a constant first, which takes as long as filling a new array.
        core = op.core_op if isinstance(op, Blockwise) else op
        copies = isinstance(op, Output) or (isinstance(core, algebra.CUBIC) and position == 1)
        return copies and long_axes > 1 and (self.fuses or isinstance(op_of(variable), Eye))

    def apply(self, fgraph: FunctionGraph) -> None:
        vars(fgraph)["_held_back"] = (Eye, ARange)
        order = fgraph.toposort()
        closed = closed_variables(order, (), lambda node: can_evaluate_late(fgraph, node))
        waiting: set[Variable] = set()
        for node in order:
            if node.outputs[0] in closed and (
                is_held(fgraph, node) or not waiting.isdisjoint(node.inputs)
            ):
                if isinstance(node.op, Alloc):
                    closed.difference_update(node.outputs)  # Stock has its own rule for these.
                else:
                    waiting.update(node.outputs)
        uses = [
            (variable, client, position)
            for node in order
            for variable in node.outputs
            if variable in waiting
            for client, position in fgraph.clients[variable]
            if waiting.isdisjoint(client.outputs)
        ]
        folded = [use for use in uses if not self.stays_symbolic(*use)]
        for (_, client, position), value in zip(
            folded, evaluate([u[0] for u in folded]), strict=True
        ):
            fgraph.change_node_input(client, position, value, reason="late_folding", check=False)
        self._fusable_identities(fgraph)
        topo_constant_folding.apply(fgraph)

    @staticmethod
    def _fusable_identities(fgraph: FunctionGraph) -> None:
        for node in fgraph.toposort():
            out = node.outputs[0]
            known = [
                int(given.data)
                for given in node.inputs
                if isinstance(node.op, Eye) and isinstance(given, Constant)
            ]
            if len(known) == 3 and is_held(fgraph, node):
                n, m, k = known
                if all(isinstance(c.op, Elemwise | DimShuffle) for c, _ in fgraph.clients[out]):
                    rows, columns = pt.arange(n, dtype="int64"), pt.arange(-k, m - k, dtype="int64")
                    mask = pt.eq(rows[:, None], columns).astype(out.type.dtype)
                    fgraph.replace(out, mask, reason="late_folding")


def passes(excluded: Collection[str], fuses: bool) -> list[tuple[GraphRewriter, float]]:
    """The rewriters to add to a compile, each with its position among PyTensor's own."""

    def selected(rules: Collection[FromFunctionNodeRewriter]) -> list[NodeRewriter]:
        return [rule for rule in rules if rule.fn.__name__ not in excluded]

    finite = algebra.ASSUME_FINITE_TAG not in excluded
    rules = selected([*algebra.EXACT, *(algebra.ASSUME_FINITE if finite else ())])
    return [
        (graph_rewriter(spell_out_upcasts), -0.1),
        # Before and after canonicalizing, and before BLAS ops take the place of Dot.
        *((_UseStructure(rules), position) for position in (0.75, 1.25, 1.55)),
        (_UseStructure(selected([algebra.diagonal_update] if finite else ())), 1.99),
        (_Release(fuses), 3.6),
    ]
