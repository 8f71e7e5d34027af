"""Hide the data from the rewrites, so that one rewritten graph serves every data set."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.variable import TensorConstant

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.conversion.freezing import capture, node_order
from pytensor_compat.conversion.payloads import tags_of
from pytensor_compat.evaluation import BUFFERS, can_evaluate, closed_variables, evaluate
from pytensor_compat.fixes.exact_constants import same_bytes
from pytensor_compat.late_folding import passes as late_folding
from pytensor_compat.parameters.policy import IS_DATA_TAG, holds_data, is_data
from pytensor_compat.upstream import lines


class Hidden(NamedTuple):
    """The data of one graph. ``aliases`` maps variables to one of them, or to a folded value."""

    constants: list[TensorConstant]
    aliases: dict[Variable, Variable]

    @property
    def unsigned(self) -> list[bool]:
        """Which constants are integers that would make valid 32-bit unsigned indices."""
        arrays = [constant.data for constant in self.constants]
        return [bool(a.dtype.kind in "iu" and a.min() >= 0 and a.max() < 2**32) for a in arrays]


def _data_only(
    outputs: Sequence[Variable],
    order: Sequence[Apply],
    data: Collection[Variable],
    allowed: Callable[[Apply], bool],
    shape_ops: tuple[type, ...],
) -> tuple[list[Variable], list[Variable]]:
    """Where the part of a graph that depends on ``data`` and constants alone meets the rest.

    Returns the values at that border, and the results of ``shape_ops`` on the data, which
    do not count as data.
    """
    closed = closed_variables(order, data, allowed)
    derived = set(data)
    shapes: set[Variable] = set()
    for node in order:
        if node.outputs[0] in closed and not derived.isdisjoint(node.inputs):
            (shapes if isinstance(node.op, shape_ops) else derived).update(node.outputs)

    # A buffer is cheaper to fill than to copy, so the border lies before it.
    inside = {v for v in derived if not (v.owner and isinstance(v.owner.op, BUFFERS))} | shapes
    outside = node_order(outputs, dict.fromkeys(inside))
    used = dict.fromkeys([*(v for node in outside for v in node.inputs), *outputs])
    return [v for v in used if v in inside and v not in shapes], [v for v in used if v in shapes]


def hide(fgraph: Any, outputs: Sequence[Variable]) -> Hidden:
    """Find the data of a graph, and fold all that is computed from them alone."""
    order = node_order(outputs, {})
    leaves = dict.fromkeys([*(v for node in order for v in node.inputs), *outputs])
    if not (data := {variable for variable in leaves if is_data(variable)}):
        return Hidden([], {})

    def allowed(node: Apply) -> bool:
        return can_evaluate(fgraph, node) and not late_folding.is_held(fgraph, node)

    border, shapes = _data_only(outputs, order, data, allowed, (Shape, Shape_i))
    computed = [variable for variable in (*border, *shapes) if variable.owner is not None]
    values: dict[Any, Any] = dict(zip(computed, evaluate(computed), strict=True))
    hidden = Hidden([], {variable: values[variable] for variable in shapes})
    alike: dict[Any, list[TensorConstant]] = defaultdict(list)
    for variable in border:
        value = values.get(variable, variable)
        if value is not variable:
            hides = isinstance(value, TensorConstant) and holds_data(value.data, computed=True)
            tags_of(value).update(tags_of(variable), **{IS_DATA_TAG: hides})
            if not hides:
                hidden.aliases[variable] = value
                continue
        # Stock merges equal constants, and so shares the work on them. Samples spare a hash.
        array = value.data
        sample = array.flat[:: max(1, array.size // 8)].tobytes()
        peers = alike[array.dtype, array.shape, sample, _facts(value)]
        twin = next((c for c in peers if c.data is array or same_bytes(c.data, array)), None)
        if twin is None:
            peers.append(twin := value)
            hidden.constants.append(value)
        if twin is not variable:
            hidden.aliases[variable] = twin
    return hidden


def _facts(constant: Constant) -> frozenset[str]:
    return frozenset(name for name, value in tags_of(constant).items() if value is True) - {
        IS_DATA_TAG
    }


def protect(fgraph: FunctionGraph, given: Variable) -> None:
    """Keep in-place ops off an input that will be bound to a constant."""
    if hasattr(fgraph, "_supervisor"):
        fgraph._supervisor.protected.append(given)
    else:
        given.tag.indestructible = True


class Prologue(GraphRewriter):
    """Before fusion, cut off the work on hidden data alone that rewriting has brought to light.

    Stock would fold it. We run it when the data are bound, and its results are further inputs.
    """

    POSITION = 3.9

    def __init__(self, hidden: list[Variable], unsigned: list[bool]) -> None:
        self.hidden = hidden
        self.unsigned = list(itertools.compress(hidden, unsigned))
        self.graph: FrozenFunctionGraph | None = None

    def _narrow_indices(self, fgraph: FunctionGraph) -> None:
        # Unsigned indices need no test for a negative. One width serves every data set.
        for variable in self.unsigned:
            narrow = pt.cast(variable, np.dtype("uint32").name)
            for client, position in list(fgraph.clients[variable]):
                first_index = 2 if isinstance(client.op, lines.ARRAY_WRITES) else 1
                if isinstance(client.op, lines.ARRAY_READS + lines.ARRAY_WRITES) and (
                    position >= first_index and variable.type.ndim
                ):
                    fgraph.change_node_input(client, position, narrow, "prologue", check=False)

    def apply(self, fgraph: FunctionGraph) -> None:
        self._narrow_indices(fgraph)

        def allowed(node: Apply) -> bool:
            # A check that fails sends the compile down the stock path, to raise when called.
            is_check = isinstance(node.op, CheckAndRaise)
            return is_check or late_folding.can_evaluate_late(fgraph, node)

        order = node_order(fgraph.outputs, {})
        border, _ = _data_only(fgraph.outputs, order, self.hidden, allowed, shape_ops=())
        if not (results := [v for v in border if v.owner is not None]):
            return
        self.graph = capture(self.hidden, results, labelled=False).graph
        for result in results:
            given = result.type()
            fgraph.add_input(given)
            protect(fgraph, given)
            fgraph.replace(result, given, reason="prologue")
