"""A driver that reads the clock around each step that works on arrays."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import attrs
from pytensor.tensor.basic import AllocEmpty

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import Node
from frozen_graph.traversal import ancestry
from pytensor_compat.kernels.dependencies import aliases_of
from pytensor_compat.kernels.llvm.values import Array, Value, as_number
from pytensor_compat.kernels.loops.body import op_of
from pytensor_compat.kernels.lowering import arrays
from pytensor_compat.kernels.lowering.driver import Driver
from pytensor_compat.kernels.lowering.fuse import Single
from pytensor_compat.kernels.lowering.stages import Plan, Stage
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.profiling.words import counts_steps, op_called
from pytensor_compat.upstream import clock

#: The first slots of a sheet: whether to time each step, and how many calls there were.
BY_STEP, CALLS = 0, 1


@attrs.define(eq=False)
class Lap:
    """A part of a call, with the slots of the sheet in which the driver notes it.

    Attributes
    ----------
    step
        None for all the small work between the others.
    shapes
        The slots of a loop's lengths, or of each operand's.
    outputs
        The positions of the results that need the step.
    readings
        How often the time of one reading of the clock is added to it in a call.
    """

    time: int
    step: Single | Stage | None = None
    shapes: Sequence[Sequence[int]] = ()
    outputs: Sequence[int] = ()
    readings: int = 0


def _works_on_arrays(step: Single | Stage) -> bool:
    if isinstance(step, Stage):
        return True
    if isinstance(op := op_of(step.node), arrays.Call):
        is_free = aliases_of(op.node, "view_map") or isinstance(op_called(step), AllocEmpty)
        return bool(step.copied) or not is_free
    return isinstance(op, arrays.Own) and (bool(step.copied) or not op.given_up)


def _needed_by(outputs: Sequence[Node]) -> dict[Node, int]:
    """For each node, a bit for each output that depends on it."""
    bits: dict[Node, int] = defaultdict(int)
    for position, output in enumerate(outputs):
        bits[output] |= 1 << position
    for node in reversed(ancestry(outputs)):
        for operand in node.inputs:
            bits[operand] |= bits[node]
    return bits


class TimingDriver(Driver):
    """For a graph with two more inputs: the addresses of the clock, and of a sheet of integers.

    Attributes
    ----------
    slots
        How many integers the sheet must have.
    idle
        The time between two readings with nothing in between.
    rest
        All that is in no other lap. Unless the slot `BY_STEP` is set, that is the whole call.
    """

    def __init__(
        self,
        library: Library,
        table_words: int,
        outer: Self | None = None,
        returned: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(library, table_words, outer, **options)
        self.slots, self._is_outermost = CALLS + 1, outer is None
        self.idle, self.rest = Lap(self._new_slot()), Lap(self._new_slot())
        self.laps, self._returned = [self.rest], returned
        #: The laps that have begun. The steps of an inlined graph lie within their op's.
        self._running: list[Lap] = []

    def graph(
        self,
        graph: FrozenFunctionGraph,
        inputs: Sequence[Callable[[], Value]],
        thin: Collection[Node] = (),
    ) -> list[Value]:
        if self._running or not self._is_outermost:
            return super().graph(graph, inputs, thin)
        code = self.code
        self._clock, self._sheet = (
            code.let(f"inttoptr {v().argument} to ptr") for v in inputs[-2:]
        )
        self._by_step = code.let(f"icmp ne i64 {code.load('i64', self._sheet, BY_STEP)}, 0")
        self._latest = code.alloca("i64")
        self._add("1", CALLS)
        code.store(f"i64 {self._now()}", self._latest)
        self._end(self.idle)
        self._running.append(self.rest)
        outputs = super().graph(graph, inputs, thin)
        self._end(self._running.pop())
        return outputs

    def plan(self, graph: FrozenFunctionGraph, thin: Collection[Node]) -> Plan:
        plan = super().plan(graph, thin)
        if self._running != [self.rest]:
            return plan
        self._needed_by, outputs = _needed_by(plan.outputs), plan.outputs[: self._returned]

        def is_needed(step: Single | Stage) -> bool:
            first, *_ = *self._outputs(step), 0  # A check is needed by no output.
            return isinstance(step, Stage) or first < len(outputs)

        return Plan(list(filter(is_needed, plan.steps)), outputs)

    def write(self, step: Single | Stage, given: Sequence[Value | None]) -> list[Value]:
        if not (self._is_outermost and _works_on_arrays(step)):
            return super().write(step, given)
        shapes, lap = self._shapes(step, given), Lap(self._new_slot(), step)
        lap.outputs = self._running[-1].outputs if self._running[1:] else self._outputs(step)
        self.laps.append(lap)
        with self.code.when(self._by_step):
            lap.shapes = [list(map(self._noted, shape)) for shape in shapes]
            self._end(self._running[-1])
        self._running.append(lap)
        results = super().write(step, given)
        with self.code.when(self._by_step):
            self._end(self._running.pop())
        return results

    def _outputs(self, step: Single | Stage) -> list[int]:
        nodes = step.sinks if isinstance(step, Stage) else [step.node]
        bits = functools.reduce(operator.or_, map(self._needed_by.__getitem__, nodes))
        return [position for position in range(bits.bit_length()) if bits >> position & 1]

    def _shapes(self, step: Single | Stage, given: Sequence[Value | None]) -> list[Sequence[str]]:
        count = step.rank if isinstance(step, Stage) else int(counts_steps(step))
        if numbers := [as_number(value).as_index(self.code) for value in given[:count] if value]:
            return [numbers]
        return [value.shape for value in given if isinstance(value, Array) and value.kind.ndim]

    def _new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def _noted(self, length: str) -> int:
        self.code.store(f"i64 {length}", self._sheet, slot := self._new_slot())
        return slot

    def _now(self) -> str:
        if not clock.TAKES_ADDRESS:
            return self.code.call(self._clock, returns="i64")
        self.code.call(self._clock, f"ptr {(place := self.code.alloca('i64'))}", returns="i32")
        return self.code.load("i64", place)

    def _add(self, number: str, slot: int) -> None:
        total = self.code.let(f"add i64 {self.code.load('i64', self._sheet, slot)}, {number}")
        self.code.store(f"i64 {total}", self._sheet, slot)

    def _end(self, lap: Lap) -> None:
        """Add the time since the latest reading to a lap."""
        code, now = self.code, self._now()
        self._add(code.let(f"sub i64 {now}, {code.load('i64', self._latest)}"), lap.time)
        code.store(f"i64 {now}", self._latest)
        lap.readings += 1
