"""Do to parameters what stock does to constants, at the moments when stock does it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import copy_stack_trace
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, AllocEmpty, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.subtensor import IncSubtensor, Subtensor
from pytensor.tensor.type import discrete_dtypes, float_dtypes
from pytensor.tensor.variable import TensorConstant

from frozen_graph.nodes import Node
from frozen_graph.traversal import postorder
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.freezing import body_between, node_order
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.thawing import instantiate, new_variable, revive
from pytensor_compat.evaluation import BUFFERS, can_evaluate
from pytensor_compat.late_folding.held import is_held
from pytensor_compat.late_folding.structure import REGROUPED
from pytensor_compat.matching import op_of
from pytensor_compat.parameters import bodies, checks
from pytensor_compat.parameters.broadcasting import BroadcastWatch
from pytensor_compat.parameters.merging import merge
from pytensor_compat.parameters.stand_ins import StandIn
from pytensor_compat.parameters.trace import REASON, Parameter, Trace, is_single, parameter_of
from pytensor_compat.parameters.values import is_dense
from pytensor_compat.upstream import lines, rewriting

#: Marks an Alloc of ours, where stock has a constant.
_WAS_CONSTANT = "was_constant"


def _can_fold(fgraph: FunctionGraph, node: Apply) -> bool:
    if isinstance(node.op, StandIn):
        return node.op.folds
    dense = all(is_dense(output.type) for output in node.outputs)
    return dense and can_evaluate(fgraph, node) and not is_held(fgraph, node)


def _waits(fgraph: FunctionGraph, node: Apply) -> bool:
    """Stock folds nothing behind most buffers until it has stabilized what follows them."""
    is_buffer = isinstance(node.op, BUFFERS) and _WAS_CONSTANT not in vars(node)
    return is_buffer and not node.op.do_constant_folding(fgraph, node)


def _fold(fgraph: FunctionGraph, trace: Trace, is_last: bool = False) -> None:
    """Replace the work on parameters alone, but for the ops that rewrites need to look into."""
    kept = (Alloc,) if is_last else (Alloc, MakeVector)
    for given, axis in trace.axes:
        for client, _ in list(fgraph.clients.get(given, ())):
            if isinstance(client.op, Shape_i) and client.op.i == axis:
                fgraph.replace(client.outputs[0], trace.axes[given, axis], reason=REASON)
    known: dict[Variable, Node] = {}
    derived: set[Variable] = set()
    unwritten: set[Variable] = set()
    folded = []
    for node in node_order(fgraph.outputs, {}):
        op = node.op
        if not all(v in known or isinstance(v, Constant) for v in node.inputs):
            continue
        if type(op) is not Parameter and not _can_fold(fgraph, node):
            continue
        if not is_last and _waits(fgraph, node):
            continue
        known.update(zip(node.outputs, trace.formulas(node, known), strict=True))
        if isinstance(op, AllocEmpty) or not (
            unwritten.isdisjoint(node.inputs) or isinstance(op, Scan)
        ):
            unwritten.update(node.outputs)
        if isinstance(op, Parameter | StandIn) or not derived.isdisjoint(node.inputs):
            derived.update(node.outputs)
            if not isinstance(op, (Parameter, *kept)) and node.outputs[0] not in unwritten:
                folded.append(node)
    for node in reversed(folded):
        for output in node.outputs:
            if fgraph.clients.get(output) and not _is_padded_buffer(fgraph, output):
                fgraph.replace(output, trace.variable(known[output]), reason=REASON)


def _is_padded_buffer(fgraph: FunctionGraph, variable: Variable) -> bool:
    """A rewrite gives an Alloc this form, and `_show_numbers` would give it the other again."""
    padded = (
        isinstance(op_of(variable), DimShuffle) and type(op_of(variable.owner.inputs[0])) is Alloc
    )
    return padded and not any(type(client.op) is Elemwise for client, _ in fgraph.clients[variable])


def _filling(variable: Variable) -> Variable | None:
    """The known number that fills an array."""
    if parameter := parameter_of(variable):
        return parameter.number
    if variable.owner and type(variable.owner.op) is Alloc and not is_single(variable):
        number, *lengths = variable.owner.inputs
        known = [isinstance(v, Constant) or parameter_of(v) for v in (number, *lengths)]
        if all(known) and is_single(number) and any(map(parameter_of, lengths)):
            return number
    return None


def _is_upcast(op: ps.ScalarOp, operand: Variable, result: Variable) -> bool:
    """Stock casts constants. Else ``x * age * age`` squares an int8, and ``softplus`` halves."""
    if isinstance(op, ps.UnaryScalarOp) and not isinstance(op, ps.Cast):
        return operand.type.dtype in discrete_dtypes and result.type.dtype in float_dtypes
    return isinstance(op, REGROUPED)


def _plain_operands(fgraph: FunctionGraph, trace: Trace, node: Apply) -> None:
    """Give an elementwise op one number in place of a uniform array, in a type that is safe."""
    old, scalar_op = node.outputs[0], node.op.scalar_op
    operands, carriers = list(node.inputs), []
    for position, operand in enumerate(operands):
        if isinstance(scalar_op, ps.Second) and position == 0:
            continue
        if (number := _filling(operand)) is not None:
            carriers.append(operand)
            operand = trace.fold(pt.as_tensor(number).squeeze().dimshuffle(["x"] * old.type.ndim))
        if isinstance(scalar_op, ps.Switch) and position == 0 and parameter_of(operand):
            operand = trace.fold(pt.cast(operand, "bool"))
        if _is_data(operand) and _is_upcast(scalar_op, operand, old):
            cast = pt.cast(operand, old.type.dtype)
            operand = trace.fold(cast) if parameter_of(operand) else cast
        operands[position] = operand
    if any(new is not before for new, before in zip(operands, node.inputs, strict=True)):
        new = node.op(*operands)
        for carrier in carriers:
            if new.type.broadcastable != old.type.broadcastable:
                new = pt.second(carrier, new)
        fgraph.replace(old, copy_stack_trace(old, new), reason=REASON)


def _weigh_index(trace: Trace, array: Variable, index: Variable) -> None:
    def operands(variable: Variable) -> list[Variable]:
        given = variable.owner.inputs if type(op_of(variable)) is Elemwise else []
        return [operand for operand in given if not operand.type.broadcastable[0]]

    if (picking := parameter_of(index)) and operands(array):
        for source in postorder([array], operands):
            own = parameter_of(source)
            if length := parameter_of(own.lengths[0] if own else trace.axes.get((source, 0))):
                picking.picks_few |= trace.ask("is_no_larger", picking.formula, length.formula)
                return


def _show_numbers(fgraph: FunctionGraph, trace: Trace) -> None:
    for node in node_order(fgraph.outputs, {}):
        if type(node.op) is Elemwise and len(node.outputs) == 1:
            _plain_operands(fgraph, trace, node)
            continue
        if isinstance(node.op, lines.ARRAY_READS):
            _weigh_index(trace, *node.inputs[:2])
        if isinstance(node.op, (Subtensor, *lines.ARRAY_READS)):
            continue  # Reading from an Alloc is rewritten with no check of the index.
        for position, operand in enumerate(node.inputs):
            if (parameter := parameter_of(operand)) and isinstance(parameter.number, Constant):
                adds = isinstance(node.op, IncSubtensor) and not node.op.set_instead_of_inc
                filled: Variable = parameter.number
                if not (adds and position == 1 and parameter.number.data == 0):
                    filled = Alloc().make_node(filled, *parameter.lengths).outputs[0]
                    vars(filled.owner)[_WAS_CONSTANT] = True
                fgraph.change_node_input(node, position, filled, reason=REASON, check=False)


def fold(fgraph: FunctionGraph, trace: Trace) -> None:
    """What follows each of stock's rounds of constant folding."""
    # Stock's limit on rounds grows with the graph, so rewrites that keep adding nodes never stop.
    # A failure makes the cache try again with the lengths, and then take the stock path.
    rounds = vars(fgraph).setdefault("rounds_left", iter(range(100 + len(fgraph.apply_nodes))))
    if next(rounds, None) is None:
        raise RuntimeError("the rewrites do not settle")
    trace.not_yet_folded.clear()
    _fold(fgraph, trace)
    _show_numbers(fgraph, trace)
    merge(fgraph, trace)


def _is_data(variable: Variable) -> bool:
    """An array of ones or zeros that was taken out of an inner graph may be a constant now."""
    is_array = isinstance(variable, TensorConstant) and not is_single(variable)
    return is_array or parameter_of(variable) is not None


def prepare(fgraph: FunctionGraph, trace: Trace, excluded: Collection[str]) -> None:
    """What comes before the first rewrite."""
    vars(fgraph)["parameter_trace"] = trace
    checks.settle(fgraph)
    for node in node_order(fgraph.outputs, {}):
        if issubclass(type(node.op), lines.HOLDERS) and any(map(_is_data, node.inputs)):
            record = describe(node.op).recipe
            if isinstance(record, OpRecord) and bodies.takes_more_inputs(record):
                _stabilize_body(fgraph, trace, node, record, excluded)
    _show_numbers(fgraph, trace)


def _stabilize_body(
    fgraph: FunctionGraph, trace: Trace, node: Apply, record: OpRecord, excluded: Collection[str]
) -> None:
    """Inside its op a parameter is only an input. So simplify the body while facts can be asked."""
    assert record.body is not None
    graph, passed = record.body.graph, bodies.passed_through(record)
    first = len(node.inputs) - passed
    inner = [new_variable(given.type) for given in graph.inputs]
    own, outer, given = (
        inner[: len(inner) - passed],
        node.inputs[:first],
        inner[: len(inner) - passed],
    )
    for operand, stand_in in zip(node.inputs[first:], inner[len(given) :], strict=True):
        known = _is_data(operand) and operand.type == stand_in.type
        given.append(operand if known else stand_in)
        if not known:
            own.append(stand_in)
            outer.append(operand)
    if len(own) == len(inner):
        return
    body = FunctionGraph(own, instantiate(graph, given, record.body.labels).outputs, clone=False)
    for feature in rewriting.features_of(fgraph):
        if isinstance(feature, BroadcastWatch):
            body.attach_feature(feature)
    prepare(body, trace, excluded)
    waiting = set(trace.not_yet_folded)
    # Views carry `zero_grad` and its kin, and the graph may yet be differentiated.
    exclude = ("local_view_op", *excluded)
    useless = {"useless": RewriteDatabaseQuery(["fast_run"], exclude=exclude)}
    passes = ("ShapeOpt", "useless", "canonicalize", "stabilize")
    rewrite_graph(body, passes, exclude=exclude, subquery=useless)
    _fold(body, trace)
    trace.not_yet_folded |= waiting
    for variable in _parameters_in(body):
        if isinstance(variable.type, ps.ScalarType):
            tensor = trace.fold(TensorFromScalar().make_node(variable).outputs[0])
            body.replace(variable, ScalarFromTensor()(tensor), reason=REASON)
    outer += _as_inputs(body)
    record = bodies.with_body(record, body_between(body.inputs, body.outputs))
    if issubclass(record.cls, OpFromGraph):  # Simplifying may have left an input unused.
        options = {**record.state["kwargs"], "on_unused_input": "ignore"}
        record = OpRecord(record.cls, {**record.state, "kwargs": options}, record.body)
    op = revive(record)
    new = Apply(op, outer, [output.clone() for output in node.outputs])
    fgraph.replace_all(zip(node.outputs, new.outputs, strict=True), reason=REASON)


def _parameters_in(fgraph: FunctionGraph) -> list[Variable]:
    return [n.outputs[0] for n in node_order(fgraph.outputs, {}) if type(n.op) is Parameter]


def _as_inputs(fgraph: FunctionGraph) -> list[Variable]:
    """Give each parameter an input of its own, and return the parameters in their order."""
    inputs: dict[Parameter, Variable] = {}
    for variable in _parameters_in(fgraph):
        if (op := variable.owner.op) not in inputs:
            inputs[op] = variable.clone()
            fgraph.add_input(inputs[op])
            rewriting.protect(fgraph, inputs[op])
        fgraph.replace(variable, inputs[op], reason=REASON)
    return [op.variable for op in inputs]


def _group_operands(fgraph: FunctionGraph, trace: Trace) -> None:
    """Add or multiply the known operands of a sum or product now, if that fills no new axis."""
    for node in node_order(fgraph.outputs, {}):
        if type(node.op) is Elemwise and isinstance(node.op.scalar_op, ps.Add | ps.Mul):
            known = [v for v in node.inputs if isinstance(v, Constant) or parameter_of(v)]
            rest, old = [v for v in node.inputs if v not in known], node.outputs[0]
            if len(known) < 2 or not rest or not any(map(parameter_of, known)):
                continue
            grouped = functools.reduce(
                lambda a, b: pt.as_tensor(node.op(a, b)),
                [pt.cast(v, old.type.dtype) for v in known],
            )
            if any(v.type.broadcastable == grouped.type.broadcastable for v in known):
                new = node.op(trace.fold(grouped), *rest)
                fgraph.replace(old, copy_stack_trace(old, new), reason=REASON)


def _narrow_indices(fgraph: FunctionGraph, trace: Trace, parameters: Sequence[Variable]) -> None:
    """Unsigned indices need no test for a negative. One width serves every data set."""
    for variable in parameters:
        if is_single(variable) or not variable.type.dtype.startswith(("int", "uint")):
            continue
        for client, position in list(fgraph.clients[variable]):
            indexes = isinstance(client.op, lines.ARRAY_READS + lines.ARRAY_WRITES)
            if indexes and position > isinstance(client.op, lines.ARRAY_WRITES):
                if trace.ask("is_unsigned_index", variable.owner.op.formula):
                    narrow = trace.fold(pt.cast(variable, "uint32"))
                    fgraph.change_node_input(client, position, narrow, REASON, check=False)


def release(fgraph: FunctionGraph, trace: Trace, ready_to_run: bool) -> None:
    """Make inputs of the parameters. Before fusion, so that it can use them as any other."""
    if ready_to_run:
        _fold(fgraph, trace, is_last=True)
        _group_operands(fgraph, trace)
        _narrow_indices(fgraph, trace, _parameters_in(fgraph))
    vars(fgraph).pop("parameter_trace", None)
    trace.bound += [variable.owner.op.formula for variable in _as_inputs(fgraph)]
