"""Before PyTensor 3.1: rewriting inner graphs for Numba before their parameters are taken out.

Stock rewrites them while it generates code, by when a kernel has no constants or lengths left.
"""

from __future__ import annotations

from pytensor.compile.io import In, Out
from pytensor.compile.mode import NUMBA, get_mode
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.scan.op import Scan

from pytensor_compat.conversion.describing import describe, holds_graph
from pytensor_compat.conversion.freezing import body_from
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.thawing import mutable_graph, revive
from pytensor_compat.ops.holding import REWRITTEN
from pytensor_compat.parameters.holders import compiles_to_body
from pytensor_compat.upstream import lines
from pytensor_compat.upstream.passes import query_of


def _rewrite(record: OpRecord, body: FunctionGraph) -> None:
    """Run the passes that Numba's backend would, and leave no output an alias of an input."""
    mode, overwritten = NUMBA.excluding("symbolic_op_recognition"), range(0)
    if issubclass(record.cls, Scan):
        mode = get_mode(record.state["mode"]).including("numba").excluding(*query_of(NUMBA).exclude)
        if lines.SCAN_OVERWRITES_UNTRACED_STATES:
            end = len(body.inputs) - record.state["info"].n_non_seqs
            overwritten = range(end - record.state["info"].n_untraced_sit_sot, end)
    inputs = [In(v, borrow=True, mutable=at in overwritten) for at, v in enumerate(body.inputs)]
    lines.aliasing.add_supervisor_to_fgraph(body, inputs, accept_inplace=True)
    mode.optimizer.rewrite(body)
    lines.aliasing.insert_deepcopy(body, inputs, [Out(v, borrow=False) for v in body.outputs])


def _rewritten(record: Op | OpRecord) -> Op | OpRecord:
    if not isinstance(record, OpRecord) or REWRITTEN in record.state:
        return record
    if record.body is None:
        core = record.state.get("core_op")
        if core is None or (new := _rewritten(core)) is core:
            return record
        return OpRecord(record.cls, {**record.state, "core_op": new})
    runs_body = compiles_to_body(record.cls)
    if not (runs_body or issubclass(record.cls, lines.LOWERED_OPS)):
        return record
    body = mutable_graph(record.body, nominal=True)
    if runs_body:
        _rewrite(record, body)
    rewrite_all(body)
    return OpRecord(record.cls, {**record.state, REWRITTEN: True}, body_from(body))


def rewrite_all(fgraph: FunctionGraph) -> None:
    """Give each node of a graph that is about to be linked an op whose body is ready to run."""
    done: dict[int, tuple[Op, Op]] = {}
    for node in fgraph.toposort():
        if holds_graph(op := node.op):
            if id(op) not in done:
                new = _rewritten(record := describe(op).recipe)
                done[id(op)] = op, revive(new) if new is not record else op
            node.op = done[id(op)][1]
