"""Keep the read-only nodes of a view out of the graphs that are built from it."""

from __future__ import annotations

from typing import Any

from frozen_graph.traversal import postorder
from pytensor_compat.conversion.freezing import body_between
from pytensor_compat.conversion.readonly import is_sealed


def from_io(stock: Any) -> Any:
    def from_io(cls: type, inputs: Any, outputs: Any, dedup_nodes: bool = False) -> Any:
        if dedup_nodes:
            # Scalar graphs stay upstream's: the C cache pickles them, for any process to read.
            return stock.__func__(cls, inputs, outputs, dedup_nodes)
        return body_between(inputs, outputs).view

    return classmethod(from_io)


def through_sealed_nodes(stock: Any) -> Any:
    """For ``truncated_graph_inputs``, which tells ``graph_replace`` what it may share.

    PyMC inlines an op with ``graph_replace(op.inner_outputs, ...)``, and then rewrites the
    result in place. So an inner node has to be copied, even if no replacement reaches it.
    """

    def truncated_graph_inputs(outputs: Any, ancestors_to_include: Any = None) -> list[Any]:
        kept = set(ancestors_to_include or ())

        def inputs_if_copied(variable: Any) -> list[Any]:
            copied = variable.owner is not None and is_sealed(variable) and variable not in kept
            return variable.owner.inputs if copied else []

        reached = postorder(stock(outputs, ancestors_to_include), inputs_if_copied)
        return [variable for variable in reached if not inputs_if_copied(variable)]

    return truncated_graph_inputs
