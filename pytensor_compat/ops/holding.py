"""The attributes that make an op hold a frozen graph.

The drop-in classes and the shim apply the same table, `attributes`: the former to a
subclass, the latter to PyTensor's own classes.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op, ThunkType
from pytensor.scan.op import Scan
from pytensor.tensor.optimize import ScipyWrapperOp

from pytensor_compat.conversion import op_state
from pytensor_compat.conversion.describing import describe, stock_class
from pytensor_compat.conversion.freezing import body_from
from pytensor_compat.conversion.model import Body, Draft
from pytensor_compat.conversion.thawing import mutable_graph
from pytensor_compat.ops import outer_mode
from pytensor_compat.ops.deep_graphs import with_room_to_recurse
from pytensor_compat.ops.live import live
from pytensor_compat.ops.view import view_of
from pytensor_compat.patching import Replacement, constant
from pytensor_compat.upstream import lines
from pytensor_compat.upstream.attributes import FUNCTION, SCAN_HASH, SECOND_GRAPH

#: Set on an op whose body is ready to run, and on a private copy of that body.
REWRITTEN = "is_rewritten"


def hold(op: Op, body: Body | Draft) -> None:
    vars(op)["fgraph"] = body
    live.holders[id(op)] = op


def held_by(op: Op) -> Body | Draft | None:
    held = vars(op).get("fgraph")
    if held is not None and not isinstance(held, Body | Draft):
        # The op was built or unpickled while its class held graphs the stock way.
        hold(op, held := body_from(held))
    return held


def has_nominal_inputs(cls: type) -> bool:
    # The legacy SciPy ops build Scans over their inner inputs. A Scan would take nominal
    # ones for its own.
    return lines.FREEZES_INNER_GRAPHS or not issubclass(cls, ScipyWrapperOp)


class InnerGraph:
    """``op.fgraph``: assigning freezes, and reading gives one read-only view."""

    def __get__(self, op: Op | None, cls: type | None = None) -> InnerGraph | FunctionGraph:
        if op is None:
            return self
        if (held := held_by(op)) is None:
            raise AttributeError(f"{type(op).__name__!r} object has no attribute 'fgraph'")
        return held.view if isinstance(held, Draft) else view_of(held, has_nominal_inputs(type(op)))

    def __set__(self, op: Op, graph: FunctionGraph) -> None:
        is_first = "fgraph" not in vars(op)
        op_state.forget_caches(op)
        if is_first and isinstance(op, ScipyWrapperOp) and type(graph) is FunctionGraph:
            # These ops add outputs to their graph after assigning it.
            hold(op, Draft(graph))
        else:
            hold(op, body_from(graph))


def holds_frozen(cls: type) -> bool:
    return isinstance(getattr(cls, "fgraph", None), InnerGraph)


def _settled(op: Op) -> Body | None:
    held = held_by(op)
    return body_from(held.view) if isinstance(held, Draft) else held


def equal(self: Op, other: Op) -> bool:
    if self is other:
        return True
    if stock_class(type(self)) is not stock_class(type(other)) or not holds_frozen(type(other)):
        return False
    mine, theirs = held_by(self), held_by(other)
    if isinstance(mine, Draft) or isinstance(theirs, Draft):
        return False
    if (mine and mine.graph) is not (theirs and theirs.graph):
        return False
    captured = [list(map(id, vars(op).get("shared_inputs", ()))) for op in (self, other)]
    return captured[0] == captured[1] and describe(self).payload is describe(other).payload


def hash_of(self: Op) -> int:
    # Of little more than the graph: rewrites assign destroy_map and the like to a copy later.
    held = held_by(self)
    digest = held.graph.digest if isinstance(held, Body) else None
    return hash((stock_class(type(self)), digest, vars(self).get("is_inline")))


def _copy(self: Op) -> Op:
    twin = object.__new__(type(self))
    op_state.restore_attributes(twin, op_state.detach(op_state.attributes_of(self)))
    if (body := _settled(self)) is not None:
        hold(twin, body)
    return twin


def _clone(self: Op) -> Op:
    """Callers expect nodes of their own, so the clone gets a view of its own."""
    twin = _copy(self)
    if (body := held_by(twin)) is not None:
        hold(twin, copy.copy(body))
    return twin


def private_clone(op: Op) -> Op:
    """A copy of an op with a mutable graph of its own, for a backend to rewrite."""
    twin = _copy(op)
    graph = mutable_graph(vars(twin)["fgraph"], nominal=True)
    if REWRITTEN in vars(op):
        vars(graph)[REWRITTEN] = True
    vars(twin)["fgraph"] = Draft(graph)
    return twin


def graph_for(cls: type, body: Body) -> Body | FunctionGraph:
    """What belongs in the ``fgraph`` attribute of an instance of ``cls``. Named in pickles."""
    if holds_frozen(cls):
        return body
    if lines.FREEZES_INNER_GRAPHS:
        return view_of(body)
    return mutable_graph(body, nominal=has_nominal_inputs(cls))


def stock_extras(op: Op, body: Body) -> dict[str, object]:
    """What else a stock op derives from its graph in its constructor."""
    if lines.KEEPS_SECOND_GRAPH:
        return {SECOND_GRAPH: view_of(body)}
    if lines.SCAN_STORES_HASH and isinstance(op, Scan):
        return {SCAN_HASH: int(body.graph.digest[:15], 16)}
    return {}


class _StoredGraph:
    """Unpickles as whatever the op's class needs in the process that loads it."""

    def __init__(self, cls: type, body: Body) -> None:
        self.cls, self.body = cls, body

    def __reduce__(self) -> tuple[object, ...]:
        if getattr(self.cls, "_stands_for", None) is not None:
            return self.body.__reduce__()  # A drop-in needs no shim.
        return graph_for, (self.cls, self.body)


def _getstate(self: Op) -> dict[str, object]:
    state = op_state.detach(op_state.attributes_of(self))
    if (body := _settled(self)) is not None:
        state.update(stock_extras(self, body), fgraph=_StoredGraph(type(self), body))
    return state


def _setstate(stock: Callable[..., None] | None) -> Callable[..., None]:
    def __setstate__(self: Op, state: Any) -> None:
        if isinstance(state, tuple):  # How Python pickles an object that has slots.
            state = {**state[0], **state[1]}
        if isinstance(state.get("fgraph"), Body):
            hold(self, state["fgraph"])
        op_state.restore_attributes(self, state)
        if stock is not None:
            stock(self, state)

    return __setstate__


def release_stock_ops() -> None:
    """After the shim is removed, give each op of a stock class a graph that it can use."""
    for op in list(live.holders.values()):
        if holds_frozen(type(op)):
            continue
        del live.holders[id(op)]
        show_compiled_graph(op)  # A Scan's thunk asks for the same function on each call.
        state = vars(op)
        if isinstance(held := state["fgraph"], Draft):
            state["fgraph"] = held.view
        elif isinstance(held, Body):
            state.update(stock_extras(op, held), fgraph=graph_for(type(op), held))
    if lines.REWRITES_WHILE_LINKING:
        for body in list(live.viewed):
            body.views.clear()  # They may show ops that have just become mutable.


def _with_inner_graph(stock: Callable[..., Op]) -> Callable[..., Op]:
    # Upstream would intern the graph first, and might turn -0.0 into 0.0.
    return lambda self, inner_fgraph: stock(self, view_of(body_from(inner_fgraph)))


def _sealing_make_node(stock: Callable[..., Apply]) -> Callable[..., Apply]:
    def make_node(self: Op, *inputs: Variable) -> Apply:
        if isinstance(held := held_by(self), Draft):
            hold(self, body_from(held.view))
        return stock(self, *inputs)

    return make_node


def _lazy_function(stock: property) -> property:
    def fn(self: Op) -> object:
        state = vars(self)
        if state.get(FUNCTION) is None and "_own_fn" not in state:
            # A Scan rewrites the very graph that it compiles.
            source = private_clone(self) if isinstance(self, Scan) else _copy(self)
            with outer_mode.inherited(state.get("_outer_rewrites")):
                # Not in _fn, or dprint would show the function's graph in place of the op's.
                state["_own_fn"] = with_room_to_recurse(stock.__get__)(source)
        return state.get(FUNCTION) or state["_own_fn"]

    return property(fn, doc=stock.__doc__)


def show_compiled_graph(op: Op) -> None:
    """Have ``dprint`` show what a compiled function's op runs, as it does on stock."""
    if "_own_fn" in (state := vars(op)):
        state[FUNCTION] = state["_own_fn"]


def _thunk_of_own_copy(stock: Callable[..., ThunkType]) -> Callable[..., ThunkType]:
    def make_thunk(self: Op, node: Apply, *arguments: object, **keywords: object) -> ThunkType:
        if named := outer_mode.current():
            # The op caches its function, which would now hold one mode's rewrites.
            self = _copy(self)
            vars(self)["_outer_rewrites"] = named
            node = copy.copy(node)
            node.op = self
        return stock(self, node, *arguments, **keywords)

    return make_thunk


#: Those of the attributes that the stock classes lack.
ADDED = ("fgraph", SECOND_GRAPH, "__copy__", "__setstate__")


def attributes(family: type) -> list[tuple[str, Replacement, str]]:
    """Name, replacement and reason, for OpFromGraph, Scan or the SciPy wrappers."""
    rows: list[tuple[str, Replacement, str]] = [
        ("fgraph", constant(InnerGraph()), "hold the graph frozen"),
        ("__eq__", constant(equal), "equal exactly when their graphs are"),
        ("__hash__", constant(hash_of), "agree with __eq__"),
        ("__copy__", constant(_copy), "share the graph, and no cache"),
        ("__getstate__", constant(_getstate), "pickle flat, and without compiled functions"),
        ("__setstate__", _setstate, "hold an unpickled graph frozen"),
    ]
    if family is ScipyWrapperOp:
        rows.append(("make_node", _sealing_make_node, "freeze once the constructor is done"))
    if lines.FREEZES_INNER_GRAPHS:
        return [*rows, ("clone_with_inner_graph", _with_inner_graph, "freeze exactly")]
    rows += [
        ("clone", constant(_clone), "share the frozen graph"),
        ("make_thunk", _thunk_of_own_copy, "let the mode's rewrites reach the inner graph"),
    ]
    if family in (OpFromGraph, Scan):
        rows.append(("fn", _lazy_function, "compile a private clone"))
        if lines.KEEPS_SECOND_GRAPH:
            second = property(lambda self: self.fgraph, lambda self, value: None)
            rows.append((SECOND_GRAPH, constant(second), "one graph, not two"))
    return rows
