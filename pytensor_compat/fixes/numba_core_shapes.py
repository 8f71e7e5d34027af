"""Before 3.1, a Blockwise that follows another may be left to Numba's slow object mode."""

from __future__ import annotations

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.rewriting.numba import introduce_explicit_core_shape_blockwise


@node_rewriter([Blockwise])
def core_shape_from_own_inputs(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Stock traces the core shape back through the graph, and gives up at another Blockwise.

    With no graph to trace, it uses the node's own inputs.
    """
    return introduce_explicit_core_shape_blockwise.fn(None, node)
