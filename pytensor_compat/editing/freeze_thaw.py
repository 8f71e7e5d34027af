"""``freeze``, ``thaw`` and ``inner_graph``."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.conversion.describing import body_of
from pytensor_compat.conversion.freezing import capture
from pytensor_compat.conversion.model import Body
from pytensor_compat.conversion.thawing import mutable_graph


def variable_list(given: Variable | Iterable[Variable], role: str) -> list[Variable]:
    """Check an argument that is one variable or several."""
    if isinstance(given, Variable):
        return [given]
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"{role} must be a PyTensor variable or a list of them, not {given!r}")
    variables = list(given)
    for position, variable in enumerate(variables):
        if not isinstance(variable, Variable):
            raise TypeError(
                f"{role}[{position}] must be a PyTensor variable, not the "
                f"{type(variable).__name__} {variable!r}"
            )
    return variables


def freeze(
    inputs: Variable | Sequence[Variable],
    outputs: Variable | Sequence[Variable],
    *,
    merge: bool = False,
) -> FrozenFunctionGraph:
    """Freeze the graph between ``inputs`` and ``outputs``.

    Equal structure gives the same object. Names and stack traces do not count, and
    constants are copied.

    Parameters
    ----------
    merge
        Whether a subexpression that is spelled twice becomes one node, which can change the
        graph's gradient. By default it keeps its sharing, as the inner graph of an op does.

    Raises
    ------
    TypeError
        If an argument holds something that is no variable.
    ValueError
        If an input is repeated, or an output needs a variable that is not among the inputs.
        Shared variables must be listed too.
    """
    inputs, outputs = variable_list(inputs, "inputs"), variable_list(outputs, "outputs")
    first_seen: dict[Variable, int] = {}
    for position, given in enumerate(inputs):
        if first_seen.setdefault(given, position) != position:
            raise ValueError(
                f"the input '{given}' is repeated, at positions {first_seen[given]} and {position}"
            )
    return capture(inputs, outputs, labelled=False, merge=merge).graph


def thaw(frozen: FrozenFunctionGraph) -> FunctionGraph:
    """Return a fresh FunctionGraph that is yours to edit. Its constants are read-only."""
    if not isinstance(frozen, FrozenFunctionGraph):
        raise TypeError(
            f"thaw takes the result of freeze() or inner_graph(), not a {type(frozen).__module__}."
            f"{type(frozen).__name__}"
        )
    return mutable_graph(Body(frozen))


def inner_graph(op: Op) -> FrozenFunctionGraph | None:
    """Return an op's inner graph, or None. It looks through Blockwise and Elemwise."""
    if not isinstance(op, Op):
        raise TypeError(
            f"inner_graph takes an Op, such as variable.owner.op, not a {type(op).__name__}"
        )
    if isinstance(op, Blockwise):
        op = op.core_op
    if isinstance(op, Elemwise):
        op = op.scalar_op
    body = body_of(op)
    return None if body is None else body.graph
