"""Graphs that PyTensor builds from an inner graph, or to be one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from pytensor.graph.basic import Variable

from frozen_graph.traversal import postorder
from pytensor_compat.conversion.freezing import body_between
from pytensor_compat.ops.readonly import is_sealed
from pytensor_compat.ops.view import view_of


def from_io(stock: classmethod) -> classmethod:
    """For upstream's way to freeze a graph."""

    def from_io(
        cls: type, inputs: list[Variable], outputs: list[Variable], dedup_nodes: bool = False
    ) -> object:
        if dedup_nodes:
            # Scalar graphs stay upstream's: the C cache pickles them, for any process to read.
            return stock.__func__(cls, inputs, outputs, dedup_nodes)
        return view_of(body_between(inputs, outputs))

    return classmethod(from_io)


def through_sealed_nodes(stock: Callable[..., list[Variable]]) -> Callable[..., list[Variable]]:
    """For ``truncated_graph_inputs``, which tells ``graph_replace`` what it may share.

    PyMC inlines an op with ``graph_replace(op.inner_outputs, ...)``, and then rewrites the
    result in place. So an inner node has to be copied, even if no replacement reaches it.
    """

    def truncated_graph_inputs(
        outputs: Sequence[Variable], ancestors_to_include: Iterable[Variable] | None = None
    ) -> list[Variable]:
        kept = set(ancestors_to_include or ())

        def inputs_if_copied(variable: Variable) -> list[Variable]:
            copied = variable.owner is not None and is_sealed(variable) and variable not in kept
            return variable.owner.inputs if copied else []

        reached = postorder(stock(outputs, ancestors_to_include), inputs_if_copied)
        return [variable for variable in reached if not inputs_if_copied(variable)]

    return truncated_graph_inputs
