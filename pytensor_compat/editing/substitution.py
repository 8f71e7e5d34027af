"""Replace variables in a copy of a graph that shares all that the change does not reach."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import overload

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op

from frozen_graph.traversal import postorder
from pytensor_compat.conversion.describing import body_of
from pytensor_compat.conversion.freezing import body_between
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.conversion.thawing import private_copy
from pytensor_compat.editing.bodies import with_body
from pytensor_compat.editing.freeze_thaw import variable_list


def _nodes(outputs: Sequence[Variable], cut: Iterable[Variable] = ()) -> list[Apply]:
    cut = set(cut)
    return postorder(
        [v.owner for v in outputs if v.owner is not None and v not in cut],
        lambda node: [v.owner for v in node.inputs if v.owner is not None and v not in cut],
    )


def check_replacement(old: Variable, new: object) -> None:
    """Refuse a replacement of another kind, rank or dtype. Lengths may differ."""
    if not isinstance(new, Variable):
        raise TypeError(f"cannot replace '{old}' with {new!r}, which is no PyTensor variable")
    before, after = (
        (type(t), getattr(t, "ndim", None), t.dtype) if hasattr(t, "dtype") else (t,)
        for t in (old.type, new.type)
    )
    if before != after:
        raise TypeError(
            f"cannot replace '{old}' of type {old.type} with '{new}' of type {new.type}: "
            "their rank and dtype must agree"
        )


def _retyped(op: Op, inputs: Sequence[Variable]) -> Op:
    """The op, with a body for inputs of other static shapes if its own cannot take them."""
    body = body_of(op)
    assert body is not None
    pairs = zip(body.graph.inputs, inputs, strict=True)
    if all(type_in(old.type).is_super(new.type) for old, new in pairs):
        return op
    fresh = [given.type() for given in inputs]
    inner, outputs = private_copy(body)
    outputs = substitute(outputs, dict(zip(inner, fresh, strict=True)))
    types = {"input_types": [v.type for v in fresh], "output_types": [v.type for v in outputs]}
    return with_body(op, body_between(fresh, outputs), **types)


def _rebuild(node: Apply, inputs: list[Variable]) -> Apply:
    if isinstance(node.op, OpFromGraph) and not vars(node.op).get("shared_inputs"):
        new = _retyped(node.op, inputs).make_node(*inputs)
    else:
        new = node.clone_with_new_inputs(inputs, strict=False)
    for before, after in zip(node.outputs, new.outputs, strict=True):
        if after.name is None:
            after.name = before.name
    return new


def substitute(outputs: Sequence[Variable], replace: Mapping[Variable, Variable]) -> list[Variable]:
    """`graph_substitute` without its checks."""
    new = dict(replace)
    for node in _nodes(outputs, replace):
        if new.keys().isdisjoint(node.inputs):
            continue
        inputs = [new.get(variable, variable) for variable in node.inputs]
        if all(a is b for a, b in zip(inputs, node.inputs, strict=True)):
            continue
        try:
            rebuilt = _rebuild(node, inputs)
        except (TypeError, ValueError) as error:
            error.add_note(f"while rebuilding '{node.outputs[0]}' on the replaced variables")
            raise
        for before, after in zip(node.outputs, rebuilt.outputs, strict=True):
            new.setdefault(before, after)
    return [new.get(output, output) for output in outputs]


@overload
def graph_substitute(outputs: Variable, replace: Mapping[Variable, Variable]) -> Variable: ...
@overload
def graph_substitute(
    outputs: Sequence[Variable], replace: Mapping[Variable, Variable]
) -> list[Variable]: ...
def graph_substitute(
    outputs: Variable | Sequence[Variable], replace: Mapping[Variable, Variable]
) -> Variable | list[Variable]:
    """Return ``outputs`` with variables replaced, all at once. The original is not changed.

    Whatever does not depend on a replaced variable keeps its identity. Static shapes
    follow the replacements.

    Raises
    ------
    TypeError
        If a replacement has another rank or dtype.
    ValueError
        If a key is not in the graph.
    """
    variables, replace = variable_list(outputs, "outputs"), dict(replace)
    absent = set(variable_list(list(replace), "the keys of replace")).difference(variables)
    for old, new in replace.items():
        check_replacement(old, new)
    for node in _nodes(variables):
        absent.difference_update(node.inputs)
    if absent:
        names = ", ".join(f"'{old}'" for old in replace if old in absent)
        raise ValueError(f"cannot replace {names}: not in the graph of the outputs")
    results = substitute(variables, replace)
    return results[0] if isinstance(outputs, Variable) else results


def is_in_ancestors(variable: Variable, candidates: Variable | Iterable[Variable]) -> bool:
    """Whether ``variable`` is one of ``candidates``, or depends on one."""
    if not isinstance(variable, Variable):
        raise TypeError(f"variable must be a PyTensor variable, not {variable!r}")
    wanted = set(variable_list(candidates, "candidates"))
    return variable in wanted or any(not wanted.isdisjoint(n.inputs) for n in _nodes([variable]))


def independent_apply_nodes_between(
    inputs: Variable | Iterable[Variable], outputs: Variable | Iterable[Variable]
) -> list[Variable]:
    """The variables between ``inputs`` and ``outputs`` that do not depend on ``inputs``.

    These are the ones that keep their identity when `graph_substitute` replaces ``inputs``.
    They come in topological order.
    """
    dependent = set(variable_list(inputs, "inputs"))
    outputs = variable_list(outputs, "outputs")
    used: list[Variable] = []
    for node in _nodes(outputs, dependent):
        used += node.inputs
        if not dependent.isdisjoint(node.inputs):
            dependent.update(node.outputs)
    return [v for v in dict.fromkeys([*used, *outputs]) if v not in dependent]
