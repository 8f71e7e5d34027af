"""From PyTensor variables to a frozen graph."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from pytensor.compile.ops import DeepCopyOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.utils import MissingInputError
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph, assemble
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node
from frozen_graph.payload import Payload
from frozen_graph.traversal import postorder
from pytensor_compat.conversion.dispatch import describe
from pytensor_compat.conversion.model import Body, Labels, Mark, NodeLabel
from pytensor_compat.conversion.payloads import (
    HINTS,
    data_payload,
    hints_of,
    tags_of,
    type_payload,
)
from pytensor_compat.conversion.schedule import schedule
from pytensor_compat.upstream import lines


class UndeclaredInputError(MissingInputError, ValueError):
    """An output depends on a variable that is not among the inputs."""


class Capture(NamedTuple):
    graph: FrozenFunctionGraph
    labels: Labels | None

    @property
    def body(self) -> Body:
        return Body(self.graph, self.labels)


def _undeclared(variable: Variable) -> UndeclaredInputError:
    kind = "shared variable" if isinstance(variable, SharedVariable) else "variable"
    return UndeclaredInputError(
        f"the outputs depend on the {kind} '{variable}' of type {variable.type}, which is not "
        "among the inputs. Add it to them."
    )


def _mark(variable: Variable) -> Mark:
    tags = dict(tags_of(variable))
    for name in lines.TAG_MACHINERY:
        tags.pop(name, None)
    return Mark(variable.name, tags)


def node_order(outputs: Sequence[Variable], cut: Container[Variable]) -> list[Apply]:
    """The nodes between ``cut`` and the outputs, in canonical order."""

    def parents(node: Apply) -> list[Apply]:
        return [v.owner for v in node.inputs if v.owner is not None and v not in cut]

    order = postorder([v.owner for v in outputs if v.owner is not None and v not in cut], parents)
    return schedule(order, parents) if any(node.op.destroy_map for node in order) else order


def capture(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    *,
    labelled: bool = True,
    input_hints: bool = True,
    aliases: Mapping[Variable, Variable] | None = None,
    merge: bool = False,
) -> Capture:
    """Freeze the graph between ``inputs`` and ``outputs``.

    Parameters
    ----------
    labelled
        Whether to collect names, stack traces and op objects too.
    input_hints
        Whether tags such as ``psd`` on the inputs count. An op's inputs can be anything.
    aliases
        Further variables at which to stop, each with the input or constant that it stands for.
    merge
        Whether two spellings of one subexpression become one node. That can change a gradient.
    """
    frozen_inputs = [
        FrozenInput(i, type_payload(given.type, hints_of(given) if input_hints else ()))
        for i, given in enumerate(inputs)
    ]
    frozen: dict[Variable, Node] = dict(zip(inputs, frozen_inputs, strict=True))
    constant_marks: dict[bytes, Mark] = {}

    def leaf(variable: Variable) -> Node:
        if not isinstance(variable, Constant):
            raise _undeclared(variable)
        type_ = type_payload(variable.type, hints_of(variable))
        node = frozen[variable] = FrozenConstant(data_payload(variable.data), type_)
        if labelled and (variable.name or node.digest not in constant_marks):
            constant_marks[node.digest] = _mark(variable)
        return node

    for alias, target in (aliases or {}).items():
        frozen[alias] = frozen.get(target) or leaf(target)

    order = node_order(outputs, frozen)
    ops = {id(node.op): node.op for node in order}
    described = {key: describe(op) for key, op in ops.items()}
    scheduled = any(op.destroy_map for op in ops.values())
    # A rewritten graph copies a value in order to have two: merging would undo that.
    merge &= not (scheduled or any(isinstance(op, DeepCopyOp) for op in ops.values()))
    spellings: dict[FrozenApply, int] = {}

    tensor_types: dict[tuple[object, ...], tuple[Payload]] = {}
    sources: dict[FrozenApply, Apply] = {}
    for node in order:
        first, *more = node.outputs
        type_ = first.type
        if not more and type(type_) is TensorType and HINTS.isdisjoint(tags_of(first)):
            key = (type_.dtype, type_.shape)
            types: Sequence[Payload] = tensor_types.get(key) or tensor_types.setdefault(
                key, (type_payload(type_),)
            )
        else:
            types = [type_payload(out.type, hints_of(out)) for out in node.outputs]
        operands = [frozen.get(variable) or leaf(variable) for variable in node.inputs]
        new = FrozenApply(described[id(node.op)][0], operands, types)
        if not merge:
            spellings[new] = earlier = spellings.get(new, -1) + 1
            new = FrozenApply(new.op, operands, types, earlier) if earlier else new
        sources.setdefault(new, node)
        if more:
            for variable, result in zip(node.outputs, new.outputs, strict=True):
                frozen.setdefault(variable, result)
        else:
            frozen[first] = new

    results = [frozen.get(variable) or leaf(variable) for variable in outputs]
    graph = assemble(frozen_inputs, results, list(sources), scheduled)
    if not labelled:
        return Capture(graph, None)
    labels = [
        NodeLabel(
            described[id(node.op)].recipe,
            tuple([name for name, value in tags_of(node).items() if value is True]),
            tuple([_mark(variable) for variable in node.outputs]),
        )
        for node in sources.values()
    ]
    return Capture(graph, Labels(tuple(labels), constant_marks))


def body_between(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Body:
    """Freeze the inner graph of an op."""
    return capture(inputs, outputs, input_hints=False).body


def body_from(fgraph: FunctionGraph) -> Body:
    """Freeze any of PyTensor's graph classes. A view gives back the body that it shows."""
    if (shown := vars(fgraph).get("_body")) is not None:
        return shown
    return body_between(fgraph.inputs, fgraph.outputs)
