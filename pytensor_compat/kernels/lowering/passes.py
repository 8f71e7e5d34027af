"""From a frozen graph to the plan of its driver: all passes, in order.

To see each pass's result, and each loop's schedule, set the logger ``pytensor_compat.passes`` to
DEBUG.
"""

from __future__ import annotations

import logging
from collections.abc import Collection
from typing import TypeVar

from pytensor.compile.ops import ViewOp
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor import basic
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, Node
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import op_in
from pytensor_compat.kernels.lowering import arithmetic, indexing, shapes
from pytensor_compat.kernels.lowering.fuse import fused
from pytensor_compat.kernels.lowering.recycle import recycled
from pytensor_compat.kernels.lowering.stages import Plan, staged
from pytensor_compat.kernels.lowering.unroll import Rule, opened, unrolled
from pytensor_compat.kernels.lowering.unswitch import unswitched
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.upstream import lines

T = TypeVar("T")
_logger = logging.getLogger("pytensor_compat.passes")

#: The ops that are unrolled. Any other, and any that its rule declines, works on whole arrays.
RULES: dict[type, Rule] = {
    ScalarOp: arithmetic.scalar_op,
    Elemwise: arithmetic.elemwise,
    CAReduce: arithmetic.reduction,
    Dot: arithmetic.dot,
    basic.ScalarFromTensor: shapes.number,
    basic.TensorFromScalar: shapes.number,
    ViewOp: shapes.identity,
    CheckAndRaise: shapes.check,
    SpecifyShape: shapes.specify_shape,
    Shape_i: shapes.length,
    Shape: shapes.shape_vector,
    basic.MakeVector: shapes.vector,
    DimShuffle: shapes.dimshuffle,
    basic.Alloc: shapes.filled,
    basic.ARange: shapes.arange,
    basic.Join: shapes.join,
    basic.Split: shapes.split,
    Subtensor: indexing.subtensor,
    IncSubtensor: indexing.update,
    **dict.fromkeys(lines.ARRAY_READS, indexing.gather),
    **dict.fromkeys(lines.ARRAY_WRITES, indexing.scatter),
}


def _shown(name: str, result: T) -> T:
    _logger.debug("after %s:\n%s", name, result)
    return result


def _rule_for(node: FrozenApply, library: Library) -> Rule | None:
    bases = class_of(op_in(node.op)).__mro__
    rule = next((RULES[base] for base in bases if base in RULES), None)
    return rule if rule and library.may_write(node) else None


def planned(graph: FrozenFunctionGraph, library: Library, thin: Collection[Node] = ()) -> Plan:
    """``thin`` has the inputs that are tall matrices, stored by column."""
    graph = _shown("opening", opened(graph, library))
    rules = {node: _rule_for(node, library) for node in graph.nodes}
    cells = _shown("unrolling", unrolled(graph, library, thin, rules))
    cells = _shown("unswitching", unswitched(cells))
    order = _shown("fusing", fused(cells, len(graph.outputs)))
    plan = _shown("staging", staged(order))
    return _shown("recycling", recycled(plan, order.memory))
