"""Spell out the upcasts in arithmetic, before rewrites regroup it.

Stock folds the constants of ``x * age * age`` in the type of ``x``. When ``age`` is no constant
to the rewrites, because it is held back, they square it in its own type, where it may
overflow. A cast keeps them from that.
"""

from __future__ import annotations

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.fg import FunctionGraph

from pytensor_compat.editing.rewriting import rewrite_at_every_depth
from pytensor_compat.late_folding.structure import REGROUPED
from pytensor_compat.matching import scalar_op_of


def _cast_operands(fgraph: FunctionGraph) -> None:
    for node in fgraph.toposort():
        if node.op.destroy_map or not isinstance(scalar_op_of(node.outputs[0]), REGROUPED):
            continue
        dtype = node.outputs[0].type.dtype
        for position, operand in enumerate(node.inputs):
            # Stock moves a product into a switch, to keep its zero from meeting an infinity.
            stays = isinstance(operand, Constant) or isinstance(scalar_op_of(operand), ps.Switch)
            if operand.type.dtype != dtype and not stays:
                fgraph.change_node_input(node, position, pt.cast(operand, dtype), check=False)


def spell_out_upcasts(fgraph: FunctionGraph) -> None:
    """Cast each narrower operand to the type of its result."""
    rewrite_at_every_depth(fgraph, _cast_operands)
