"""The split of a graph into what depends on the data alone, and the rest."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import pytensor.scalar as ps
from pytensor.breakpoint import PdbBreakpoint
from pytensor.compile.ops import DeepCopyOp, FromFunctionOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.printing import Print
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, AllocEmpty, Eye
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor
from pytensor.tensor.type import TensorType

from frozen_graph.traversal import postorder
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.conversion.provenance import package_of
from pytensor_compat.kernels.data import graphs
from pytensor_compat.parameters.sources import STOCK, Provenance

VIEWS = (CheckAndRaise, DimShuffle, Reshape, SpecifyShape, Subtensor)
#: The scalar ops that are one instruction, or nearly so.
ARITHMETIC = (
    ps.Abs, ps.Add, ps.BinaryBitOp, ps.Cast, ps.Clip, ps.FixedLogicalComparison, ps.Identity,
    ps.LogicalComparison, ps.Mul, ps.Neg, ps.Second, ps.Sqr, ps.Sub, ps.Switch, ps.UnaryBitOp,
    type(ps.maximum), type(ps.minimum),
)  # fmt: skip
_WITH_EFFECTS = (FromFunctionOp, PdbBreakpoint, Print, RNGConsumerOp)


def is_pure(op: Op, provenance: Provenance) -> bool:
    """Whether an op is known to do nothing but compute its outputs from its inputs."""

    def held(outer: Op) -> list[Op]:
        inner = [node.op for node in getattr(getattr(outer, "fgraph", None), "apply_nodes", ())]
        return [*inner, *(value for value in vars(outer).values() if isinstance(value, Op))]

    def is_plain(own: Op) -> bool:
        is_stock = package_of(type(own)) in STOCK and not provenance.of_class(type(own)).is_foreign
        return is_stock and not isinstance(own, _WITH_EFFECTS)

    return is_plain(op) and all(map(is_plain, postorder(held(op), held)))


def data_inputs(fgraph: FunctionGraph) -> list[Variable]:
    """The shared arrays that a function only reads."""
    updated = set((fgraph.update_mapping or {}).values())
    shared = [
        given
        for position, given in enumerate(fgraph.inputs)
        if isinstance(given, SharedVariable) and position not in updated
        if type(given.type) is TensorType
    ]
    written = graphs.overwritten(fgraph.outputs, set(shared)) if shared else ()
    return [given for given in shared if given not in written]


def derived(outputs: Sequence[Variable], data: Collection[Variable]) -> set[Variable]:
    """What is computed from some of the data, and otherwise from constants alone."""
    from_data, known, provenance = set(data), set(data), Provenance()
    for node in node_order(outputs, ()):
        if all(operand in known or isinstance(operand, Constant) for operand in node.inputs):
            if is_pure(node.op, provenance):
                known.update(node.outputs)
                from_data.update(() if from_data.isdisjoint(node.inputs) else node.outputs)
    return from_data.difference(data)


def is_free(node: Apply) -> bool:
    """Whether a node costs no more than reading or copying its result would."""
    if isinstance(node.op, IncSubtensor) and (base := node.inputs[0].owner):
        return isinstance(base.op, AllocEmpty)  # A Scan's buffer.
    return isinstance(node.op, (*VIEWS, Alloc, AllocEmpty, DeepCopyOp, Eye))


def frontier(outputs: Sequence[Variable], allowed: Collection[Variable]) -> list[Variable]:
    """The last of the allowed variables on each way to the outputs."""

    def operands(variable: Variable) -> Sequence[Variable]:
        return variable.owner.inputs if variable.owner and variable not in allowed else ()

    return [variable for variable in postorder(outputs, operands) if variable in allowed]


def ahead(kept: Sequence[Variable]) -> list[Variable]:
    """The variables in a graph of their own, where no op overwrites what is needed later."""

    def remake(node: Apply, operands: list[Variable]) -> Sequence[Variable]:
        for position in {i for positions in node.op.destroy_map.values() for i in positions}:
            operands[position] = graphs.copy_of(operands[position])
        return graphs.applied(node, operands)

    return graphs.rebuilt(kept, {}, remake)
