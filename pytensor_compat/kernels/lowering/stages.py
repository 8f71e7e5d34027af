"""The fourth pass: a body for each loop, and arrays for the cells that pass from one to another."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, FrozenOutput, Node, type_of
from frozen_graph.traversal import postorder
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.body import array_type, dtype_of, number_type, op_of, operands_of
from pytensor_compat.kernels.lowering import arrays
from pytensor_compat.kernels.lowering.fuse import Domain, Group, Order, Single


class Stage(NamedTuple):
    """A loop, as a step of the driver.

    Attributes
    ----------
    inputs
        What the body's inputs stand for. The first are the lengths of its axes.
    sinks
        What its outputs stand for.
    other_lengths
        Each must equal those lengths. A check that says so may be yet to come.
    """

    body: FrozenFunctionGraph
    inputs: Sequence[Node]
    sinks: Sequence[FrozenApply]
    other_lengths: Sequence[Sequence[Node]]

    @property
    def rank(self) -> int:
        return len(body.lengths_of(self.sinks[0]))


class Plan(NamedTuple):
    """All that a driver does for one graph."""

    steps: Sequence[Single | Stage]
    outputs: Sequence[Node]

    @property
    def loops(self) -> list[Stage]:
        return [step for step in self.steps if isinstance(step, Stage)]

    def __str__(self) -> str:
        return "\n".join(
            f"loop over {step.rank} axes: {step.body}"
            if isinstance(step, Stage)
            else str(step.node.op)
            for step in self.steps
        )


def _is_read(node: Node) -> bool:
    """Whether a cell is in memory already, or is a position."""
    op = op_of(node)
    if isinstance(op, body.Load):
        return all(isinstance(op_of(i), body.Position) or not i.inputs for i in node.inputs[1:])
    return isinstance(op, body.Position)


class _Draft:
    """A loop to which a later one may still add a store."""

    def __init__(self, group: Group) -> None:
        self.sinks, self.new_arrays = list(group.sinks), list[Single]()
        self.lengths = body.lengths_of(group.sinks[0])
        #: For each cell that an earlier loop has computed, the store that it made of it.
        self.loaded: dict[Node, FrozenApply] = {}


class _Stager:
    def __init__(self, order: Order) -> None:
        self.order, self.occurrences = order, itertools.count(2**32)
        self.makers: dict[tuple[Domain, Node], _Draft] = {}
        self.times = Counter[tuple[Domain, Node]]()
        self.stores: dict[tuple[Domain, Node], FrozenApply] = {}
        self.overwritten = {
            order.memory[step.node.inputs[i]]
            for step in order.steps
            if isinstance(step, Single)
            for i in arrays.overwritten_by(step.node)
        }

    def cells(self, sinks: Sequence[Node], is_loaded: Callable[[Node], bool]) -> list[Node]:
        def inside(node: Node) -> list[Node]:
            given = () if is_loaded(node) else operands_of(node)
            return [own for own in given if own in self.order.varying]

        return postorder(sinks, inside)

    def add(self, group: Group) -> _Draft:
        """What earlier loops have computed is loaded. Cheap arithmetic is done a second time, if
        that takes fewer new arrays."""
        draft, domain = _Draft(group), group.domain

        def is_old(node: Node) -> bool:
            return (domain, node) in self.makers and not _is_read(node)

        def is_dear(node: Node) -> bool:
            is_done = (domain, node) in self.stores or self.times[domain, node] > 1
            return is_old(node) and (is_done or not body.is_cheap(node))

        def new_arrays(is_loaded: Callable[[Node], bool]) -> int:
            loaded = filter(is_loaded, self.cells(group.sinks, is_loaded))
            return sum((domain, node) not in self.stores for node in loaded)

        is_loaded = min(is_old, is_dear, key=new_arrays)
        cells = self.cells(group.sinks, is_loaded)
        draft.loaded = {node: self._store(domain, node) for node in cells if is_loaded(node)}
        for node in cells:
            # A node with several results is no cell. Each of those is stored, or none.
            if node not in draft.loaded and len(getattr(node, "types", "1")) == 1:
                self.makers[domain, node] = draft
                self.times[domain, node] += 1
        for sink in group.sinks:
            op, (cell, array, *_) = op_of(sink), (*sink.inputs, sink)
            if isinstance(op, body.Store) and isinstance(op_of(array), arrays.Empty):
                if array not in self.overwritten:
                    self.stores.setdefault((domain, cell), sink)
        return draft

    def _store(self, domain: Domain, cell: Node) -> FrozenApply:
        if (domain, cell) not in self.stores:
            maker, rank = self.makers[domain, cell], len(domain)
            type_ = array_type(dtype_of(cell), rank)
            array = arrays.Empty()(maker.lengths, type_, occurrence=next(self.occurrences))
            store = body.Store(rank)([cell, array, *body.positions(rank), *maker.lengths])
            maker.new_arrays.append(Single(array))
            maker.sinks.append(store)
            self.stores[domain, cell] = store
        return self.stores[domain, cell]

    def finished(self, draft: _Draft) -> Stage:
        outer, inputs = list(draft.lengths), list[FrozenInput]()
        inputs += [FrozenInput(axis, body.INDEX_TYPE) for axis in range(len(outer))]
        lengths: list[Node] = list(inputs)
        new: dict[Node, Node] = {}
        order: dict[Node, int] = {sink: i for i, sink in enumerate(draft.sinks)}

        def inner(node: Node) -> Node:
            if isinstance(op_of(node), body.Position) or (
                isinstance(node, FrozenConstant) and body.is_number(node)
            ):
                return node
            return new[node] if node in new else new.setdefault(node, passed(node, None))

        def passed(node: Node, ndim: int | None) -> Node:
            outer.append(node)
            dtype = dtype_of(node)
            type_ = number_type(dtype) if ndim is None else array_type(dtype, ndim)
            inputs.append(FrozenInput(len(inputs), type_))
            return inputs[-1]

        def array(node: Node, ndim: int) -> Node:
            return new[node] if node in new else new.setdefault(node, passed(node, ndim))

        for node in self.cells(draft.sinks, draft.loaded.__contains__):
            op, given = op_of(node), operands_of(node)
            if node in draft.loaded:
                op, (_, *given) = body.Load(), operands_of(draft.loaded[node])
            elif isinstance(node, FrozenOutput):
                new[node] = FrozenOutput(new[node.owner], node.index)  # type: ignore[arg-type]
                continue
            assert op is not None
            ranks = body.arrays_among(op, len(given))
            operands = [array(v, ranks[i]) if i in ranks else inner(v) for i, v in enumerate(given)]
            types = node.types if isinstance(node, FrozenApply) else [type_of(node)]
            if isinstance(op, body.Sink):
                new[node] = op([*operands, *lengths], *types, occurrence=order[node])
            else:
                new[node] = op(operands, *types)
        others = map(body.lengths_of, [*draft.sinks, *draft.loaded.values()])
        graph = FrozenFunctionGraph(inputs, [new[sink] for sink in draft.sinks])
        return Stage(graph, outer, draft.sinks, list(dict.fromkeys(others)))


def staged(order: Order) -> Plan:
    stager = _Stager(order)
    drafts = [stager.add(step) if isinstance(step, Group) else step for step in order.steps]
    steps: list[Single | Stage] = []
    for step in drafts:
        steps += [*step.new_arrays, stager.finished(step)] if isinstance(step, _Draft) else [step]
    return Plan(steps, order.outputs)
