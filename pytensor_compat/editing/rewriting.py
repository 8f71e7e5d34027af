"""Apply a rewriter at every depth, to a copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, overload

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import (
    FromFunctionGraphRewriter,
    GraphRewriter,
    NodeRewriter,
    WalkingGraphRewriter,
)

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.conversion.freezing import body_between, node_order
from pytensor_compat.conversion.model import Body
from pytensor_compat.conversion.thawing import private_copy
from pytensor_compat.editing.bodies import map_bodies
from pytensor_compat.editing.freeze_thaw import variable_list
from pytensor_compat.editing.substitution import check_replacement
from pytensor_compat.upstream import lines

Rewriter: TypeAlias = NodeRewriter | GraphRewriter


def _check(old: Variable, new: object, rewriter: object) -> None:
    try:
        if isinstance(new, Variable):
            old.type.filter_variable(new, allow_convert=True)
        else:
            check_replacement(old, new)
    except TypeError as error:
        found = f"'{new}' of type {new.type}" if isinstance(new, Variable) else repr(new)
        raise TypeError(
            f"the rewriter {rewriter} tried to replace '{old}' of type {old.type} with {found}"
        ) from error


class _CheckedGraph(FunctionGraph):
    def replace(
        self,
        var: Variable,
        new_var: Variable,
        reason: str | None = None,
        *arguments: Any,
        **options: Any,
    ) -> None:
        _check(var, new_var, reason or "that was given")
        super().replace(var, new_var, reason, *arguments, **options)


class _CheckedNodeRewriter(NodeRewriter):
    def __init__(self, rewriter: NodeRewriter) -> None:
        self.rewriter = rewriter

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        self.rewriter.add_requirements(fgraph)

    def transform(self, fgraph: FunctionGraph, node: Apply, *arguments: Any, **options: Any) -> Any:
        result = self.rewriter.transform(fgraph, node, *arguments, **options)
        if isinstance(result, list | tuple) and len(result) == len(node.outputs):
            for old, new in zip(node.outputs, result, strict=True):
                if new is not None:
                    _check(old, new, self.rewriter)
        elif result is not None and result is not False and not isinstance(result, dict):
            raise TypeError(
                f"the rewriter {self.rewriter} returned {result!r} for '{node.outputs[0]}'; it "
                f"must return None or a list of {len(node.outputs)} variables"
            )
        return result


class _Editor:
    """One call of `rewrite`. It remembers each body and op that it has seen."""

    def __init__(self, rewriter: GraphRewriter) -> None:
        self.rewriter = rewriter
        self.bodies: dict[FrozenFunctionGraph, Body | None] = {}
        self.ops: dict[int, tuple[Op, Op]] = {}

    def edit_graph(self, inputs: list[Variable], outputs: list[Variable]) -> FunctionGraph:
        """Rewrite a private graph. Bodies go first, so an op that a rewrite makes is final."""
        for node in node_order(outputs, {}):
            if id(node.op) not in self.ops:
                self.ops[id(node.op)] = node.op, map_bodies(node.op, self.edit_body)
            node.op = self.ops[id(node.op)][1]
        fgraph = _CheckedGraph(inputs, outputs, clone=False)
        fgraph.attach_feature(lines.Supervisor(inputs))
        self.rewriter.rewrite(fgraph)
        return fgraph

    def edit_body(self, body: Body) -> Body | None:
        if body.graph not in self.bodies:
            fgraph = self.edit_graph(*private_copy(body))
            new = body_between(fgraph.inputs, fgraph.outputs)
            self.bodies[body.graph] = None if new.graph is body.graph else new
        return self.bodies[body.graph]


def _rewrite(outputs: list[Variable], editor: _Editor) -> list[Variable]:
    nodes = node_order(outputs, {})
    used = [*(variable for node in nodes for variable in node.inputs), *outputs]
    roots = [v for v in dict.fromkeys(used) if v.owner is None and not isinstance(v, Constant)]
    copies = {root: root.clone() for root in roots}
    originals = {copy: root for root, copy in copies.items()}
    original_nodes: dict[Apply, Apply] = {}
    for node in nodes:
        twin = node.clone()
        twin.inputs = [copies.get(variable, variable) for variable in node.inputs]
        copies.update(zip(node.outputs, twin.outputs, strict=True))
        original_nodes[twin] = node

    results = editor.edit_graph([copies[r] for r in roots], [copies.get(o, o) for o in outputs])

    # Hand back the caller's own variables wherever the rewriter changed nothing.
    for node in node_order(results.outputs, {}):
        node.inputs = [originals.get(variable, variable) for variable in node.inputs]
        old = original_nodes.get(node)
        if old is not None and old.op is node.op and old.inputs == node.inputs:
            originals.update(zip(node.outputs, old.outputs, strict=True))
    return [originals.get(output, output) for output in results.outputs]


@overload
def rewrite(outputs: Variable, rewriter: Rewriter) -> Variable: ...
@overload
def rewrite(outputs: Sequence[Variable], rewriter: Rewriter) -> list[Variable]: ...
def rewrite(
    outputs: Variable | Sequence[Variable], rewriter: Rewriter
) -> Variable | list[Variable]:
    """Apply a rewriter to a copy of a graph, and to its inner graphs at every depth.

    A node rewriter is tried once on each node. Variables and ops in which nothing matched
    are the same objects as before, and a body that occurs many times is rewritten once.
    If the rewriter raises, so does this, and the caller's graph is as it was.
    """
    variables = variable_list(outputs, "outputs")
    if isinstance(rewriter, NodeRewriter):
        rewriter = WalkingGraphRewriter(_CheckedNodeRewriter(rewriter), ignore_newtrees=True)
    elif not isinstance(rewriter, GraphRewriter):
        raise TypeError(
            f"rewriter must be a NodeRewriter or a GraphRewriter, not {rewriter!r}. Decorate a "
            "function with pytensor.graph.node_rewriter or graph_rewriter."
        )
    results = _rewrite(variables, _Editor(rewriter))
    return results[0] if isinstance(outputs, Variable) else results


def rewrite_at_every_depth(fgraph: FunctionGraph, edit: Callable[[FunctionGraph], None]) -> None:
    """`rewrite` for a graph that is being compiled. One with in-place ops is left as it is."""
    if not any(node.op.destroy_map for node in fgraph.apply_nodes):
        for position, output in enumerate(rewrite(fgraph.outputs, FromFunctionGraphRewriter(edit))):
            fgraph.change_node_input(*fgraph.get_output_client(position), output)
