"""A Scan in a replay: its step as a plain graph, whose inputs take one row after another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytensor.graph.basic import Apply, Variable
from pytensor.scan.op import Scan

from frozen_graph.traversal import postorder
from pytensor_compat.diagnosis.replay import UNKNOWN, Replay, copied


class _Tap(NamedTuple):
    """An input of the step. At step ``t`` it is row ``t + offset`` of a trace.

    The trace starts with ``rows`` of the outer operand, and grows by the output at ``written``.
    ``rows`` is None for a state that has no axis of steps.
    """

    offset: int
    rows: slice | None
    written: Sequence[int] = ()


def _taps(op: Scan) -> list[_Tap]:
    info, written = op.info, op.get_oinp_iinp_iout_oout_mappings()["inner_out_from_inner_inp"]
    taps = [_Tap(0, slice(None))] * info.n_seqs
    # A gradient's states are added up in place. Their values are left unknown.
    taps += [_Tap(0, slice(0)) for own in info.mit_mot_in_slices for _ in own]
    for own in (*info.mit_sot_in_slices, *info.sit_sot_in_slices):
        taps += [_Tap(tap - min(own), slice(-min(own)), written[len(taps)]) for tap in own]
    untraced = range(len(taps), len(op.inner_inputs) - info.n_non_seqs)
    return taps + [_Tap(0, None, written[position]) for position in untraced]


class Steps:
    """``outputs`` are those of one step, and ``changing`` is what differs from step to step."""

    def __init__(self, replay: Replay, node: Apply[Scan]) -> None:
        op, self._replay, self._n_steps = node.op, replay, replay.value(node.inputs[0])
        positions = op.get_oinp_iinp_iout_oout_mappings()["outer_inp_from_inner_inp"]
        passed = {inner: node.inputs[positions[i]] for i, inner in enumerate(op.inner_inputs)}
        self._taps: dict[Variable, _Tap] = {}
        for inner, tap in zip(op.inner_inputs, _taps(op), strict=False):
            row, shape = inner.type(), replay.shape(passed[inner])
            replay.rows_of[row], passed[inner], self._taps[row] = passed[inner], row, tap
            replay.shapes[row] = shape[1:] if shape and tap.rows else shape
        self.outputs = copied(op.inner_outputs, passed)
        self._conditions = self.outputs[-1:] if op.info.as_while else []
        self.changing = set(self._taps)
        for variable in postorder(self.outputs, replay.operands):
            if not self.changing.isdisjoint(replay.operands(variable)):
                self.changing.add(variable)

    def _written(self, row: Variable) -> list[Variable]:
        return [self.outputs[i] for i in self._taps[row].written] if row in self._taps else []

    def _start(self, row: Variable) -> list[Any]:
        rows, outer = self._taps[row].rows, self._replay.value(self._replay.rows_of[row])
        if rows is None:
            return [outer]
        return [UNKNOWN] * (rows.stop or 0) if outer is UNKNOWN else list(outer[rows])

    def each(self, wanted: Sequence[Variable]) -> Iterator[int]:
        """Put the replay at each step that surely ran, with the states that ``wanted`` need."""
        replay = self._replay
        needed = postorder(
            [*wanted, *self._conditions], lambda v: [*replay.operands(v), *self._written(v)]
        )
        traces = {row: self._start(row) for row in needed if row in self._taps}
        for step in range(0 if self._n_steps is UNKNOWN else int(self._n_steps)):
            for variable in self.changing:
                replay.values.pop(variable, None)
            for row, trace in traces.items():
                at = step + self._taps[row].offset
                replay.values[row] = trace[at] if at < len(trace) else UNKNOWN
            yield step
            for row, trace in traces.items():
                trace += map(replay.value, self._written(row))
            stops = map(replay.value, self._conditions)
            if not wanted or any(stop is UNKNOWN or stop for stop in stops):
                return
