"""The fifth pass: a loop writes its result over an array that it is the last to read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from frozen_graph.nodes import FrozenInput, Node
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.body import op_of, operands_of
from pytensor_compat.kernels.lowering import arrays
from pytensor_compat.kernels.lowering.fuse import Single
from pytensor_compat.kernels.lowering.stages import Plan, Stage


def _alike(stage: Stage, memory: Mapping[Node, Node]) -> Iterator[tuple[Node, Node]]:
    """Each array that a loop fills, with each of which it reads only the element that it fills."""
    uses: dict[Node, set[tuple[body.Op | None, Node, tuple[Node, ...]]]] = defaultdict(set)
    for node in stage.body.nodes:
        op, given = op_of(node), operands_of(node)
        for i in body.arrays_among(op, len(given)) if op else ():
            array = stage.inputs[stage.body.inputs.index(given[i])]
            uses[memory.get(array, array)].add((op, array, tuple(given[i + 1 :])))
    only = [use for use, *others in uses.values() if not others]
    for op, target, at in only:
        if op == body.Store(stage.rank) and isinstance(op_of(target), arrays.Empty):
            for other, source, where in only:
                is_whole = [i for i in where if i is not body.index(0)] == body.positions(
                    stage.rank
                )
                if other == body.Load() and where == at and is_whole:
                    if body.dtype_of(source) == body.dtype_of(target):
                        yield target, source


def recycled(plan: Plan, memory: Mapping[Node, Node]) -> Plan:
    """``memory`` has the array that each view lies in."""
    users: dict[Node, list[Single | Stage | None]] = defaultdict(list)
    for step in plan.steps:
        for value in step.inputs if isinstance(step, Stage) else step.node.inputs:
            users[memory.get(value, value)].append(step)
    for output in plan.outputs:
        users[memory[output]].append(None)
    for value, own in users.items():
        if isinstance(value, FrozenInput):  # The graph around an inlined one may still need it.
            own.append(None)
    moved: set[Node] = set()
    before: dict[int, list[Single]] = defaultdict(list)
    for stage in plan.loops:
        for target, source in _alike(stage, memory):
            whole = source
            while isinstance(op_of(whole), arrays.After | arrays.Sized):
                whole = whole.inputs[0]
            is_last = memory.get(whole, whole) is whole and users[whole][-1] is stage
            if is_last and target not in moved and users[target][0] is stage:
                moved.add(target)
                users[whole].append(None)
                before[id(stage)].append(Single(target, offered=[whole]))  # type: ignore[arg-type]
    steps: list[Single | Stage] = []
    for step in plan.steps:
        if isinstance(step, Stage) or step.node not in moved:
            steps += [*before[id(step)], step]
    return plan._replace(steps=steps)
